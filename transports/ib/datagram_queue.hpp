#pragma once

#include <array>
#include <optional>
#include <vector>

#include "transports/ib/counters.hpp"
#include "transports/ib/credits.hpp"
#include "transports/ib/errors.hpp"
#include "transports/ib/queue_pair.hpp"
#include "transports/ib/receive_chain.hpp"

namespace godwit::ib {

struct Destination {
    ibv_ah* handle = nullptr;
    std::uint32_t queue = 0;
    std::uint32_t key = 0;
};

// A UD queue pair with its buffers. Each slot of the send queue has a registered buffer of its own,
// so whatever has a slot can be sent, with or without inline data. Calls must not overlap.
class DatagramQueue : Pinned {
public:
    struct Sizes {
        std::size_t packet;  // at most the port's MTU
        std::uint32_t first_receives;
        std::uint32_t most_receives;
    };
    struct Failure {
        Fault fault;
        std::optional<std::uint64_t> tag;  // of the send that failed
    };

    DatagramQueue(Port& port, std::uint32_t key, Sizes sizes, Counters& counters);

    Port& port() const { return port_; }
    std::uint32_t number() const { return queue_.number(); }
    std::uint32_t max_inline() const { return queue_.max_inline; }
    // The first error. From then on nothing is sent or received.
    const std::optional<Failure>& failure() const { return failure_; }

    // How many packets can be sent now.
    std::uint32_t room();
    // Needs room. The packet leaves at the next ring, or earlier.
    void send(const Destination& to, Bytes head, Bytes body, std::uint64_t tag = 0);
    void ring();
    // Looks for finished and failed sends.
    void reap();
    // While set, every send is signalled, so that drain can vouch for it.
    void signal_all() { signal_all_ = true; }
    // Waits, for a moment at most, until the adapter has room, or until it has sent everything.
    bool await_room();
    void drain();

    // Gives a bounded number of packets to `deliver`, and counts them.
    unsigned receive(auto&& deliver) {
        std::array<ibv_wc, batch> entries;
        const auto taken = take(*received_, entries);
        for (const ibv_wc& entry : taken) {
            Buffer& buffer = *buffer_of(entry);
            if (entry.status != IBV_WC_SUCCESS) [[unlikely]] {
                note_failure(entry, std::nullopt);
            } else if (entry.byte_len >= sizeof(ibv_grh)) {
                deliver(Bytes(buffer.data, entry.byte_len).subspan(sizeof(ibv_grh)));
            }
            receives_.push(buffer);
        }
        unposted_ += taken.size();
        if (unposted_ * 4 >= std::min(receives_.size(), 4 * batch)) repost();
        return static_cast<unsigned>(taken.size());
    }
    // The next packet to arrive wakes the service thread. Those that came earlier do not.
    void arm();
    // As far as the queue and locked memory allow.
    void grow_receives_to(std::size_t total);

private:
    static constexpr std::size_t batch = 16;

    struct Slot {
        ibv_send_wr request;
        ibv_sge data;
    };

    std::span<const ibv_wc> take(ibv_cq& queue, std::span<ibv_wc> entries);
    void note_failure(const ibv_wc& entry, std::optional<std::uint64_t> tag);
    void repost();
    bool await(const std::function<bool()>& done);

    Port& port_;
    Counters& counters_;
    Sizes sizes_;
    PinnedMemory slot_memory_;
    BufferPool receives_;
    CompletionQueueHandle sent_;
    CompletionQueueHandle received_;
    QueuePair queue_;
    SendCredits credits_;
    std::vector<Slot> slots_;
    std::size_t next_slot_ = 0;
    ibv_send_wr* first_held_ = nullptr;
    ibv_send_wr* last_held_ = nullptr;
    std::size_t unposted_ = 0;
    bool signal_all_ = false;
    std::optional<Failure> failure_;
};

}  // namespace godwit::ib
