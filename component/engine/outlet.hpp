#pragma once

#include "base/fifo.hpp"
#include "base/recycler.hpp"
#include "component/engine/communicator.hpp"
#include "component/engine/rendezvous/backlog.hpp"
#include "component/engine/route.hpp"

namespace godwit {

class Outlet;

// The start of a message that a probe is waiting for. It stays in the transport until the next
// poll or send, by when the receive has usually come, and so is copied only once.
struct Loan {
    Message* message = nullptr;
    Bytes bytes;
};

// A packet of a stream that stays in the transport until the polls are over, so that one of the
// opposite stream can take its place. Its receive is not complete without a later packet.
struct Trade {
    Outlet* outlet = nullptr;
    Bytes arrived;
    std::byte* target = nullptr;

    // Where nothing takes its place.
    void give_up() {
        if (std::exchange(outlet, nullptr) != nullptr)
            copy_bytes(target, arrived.data(), arrived.size());
    }
};

// What all the peers of one engine share.
struct Commons {
    Runtime& runtime;
    const Settings settings;
    Budget budget;
    CommunicatorTable communicators;
    IntrusiveList<Outlet> awake;  // of the peers that have work to do outside of delivery
    unsigned events = 0;          // so far; it wraps
    PayloadStore payloads{std::min(settings.unexpected_limit / 8, 8 * MiB)};
    Loan loan;
    Trade trade;
    Backlog backlog;
    std::size_t open_sends = 0;  // that wait for their receivers
    Recycler<Message, 4096> messages;
};

struct Traffic {
    std::uint64_t messages = 0;
    std::uint64_t bytes = 0;

    void count(std::size_t size) {
        ++messages;
        bytes += size;
    }
};

// The way out to one peer. Delivery must not call a transport, so answers wait here until the peer
// is next advanced. They overtake messages, which may be waiting for credit.
class Outlet : public Link<> {
public:
    explicit Outlet(Commons& shared) : commons(shared) {}

    Commons& commons;
    Route route;               // chosen before the first advance or send
    bool is_crossing = false;  // streams were taking turns at the last advance

    void wake() {
        if (!std::exchange(awake_, true)) commons.awake.push_back(*this);
    }
    void sleep() {
        if (std::exchange(awake_, false)) unlink();
    }
    bool is_awake() const { return awake_; }

    void queue(Label label);
    template <WirePacket Packet>
    void queue(Kind kind, const Packet& packet) {
        static_assert(sizeof packet <= sizeof(Control::bytes));
        queue(label_of(kind));
        controls_.back().length = sizeof packet;
        std::memcpy(controls_.back().bytes.data(), &packet, sizeof packet);
    }
    // True when nothing is left.
    bool flush();

    // Sends one packet: `prefix`, then the buffer from `offset` on, but not past `end`. Moves
    // `offset` on, or gives false if the channel is busy. `crossing` chooses
    // Channel::send_crossing for a contiguous buffer, and allows no prefix.
    bool push(Label label, Bytes prefix, const Buffer& buffer, std::size_t& offset, std::size_t end,
              bool crossing = false);

private:
    struct Control {
        Label label;
        std::size_t length = 0;
        std::array<std::byte, sizeof(RangeRequest)> bytes{};
    };

    bool awake_ = false;
    Fifo<Control> controls_;
};

}  // namespace godwit
