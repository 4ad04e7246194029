#pragma once

#include "transports/ib/datagram_queue.hpp"
#include "transports/transport.hpp"

// What UD puts on the wire, and what it needs from below.
namespace godwit::verbs {

// Sequence numbers start just before they wrap, so that every job crosses that point.
inline constexpr std::uint32_t first_sequence = 0xffffff00;

struct DatagramHeader {
    enum Flag : std::uint8_t {
        data = 1,
        wants_ack = 2,
        hello = 4,    // a Hello follows
        goodbye = 8,  // the sender has shut down in good order
    };

    std::uint32_t word = 0;  // without data: how many packets from `ack` on seem lost
    std::uint32_t sequence = 0;
    std::uint32_t ack = 0;  // the first packet that has not arrived
    ProcessId source;
    std::uint16_t check = 0;  // check_of the receiver's token; the Q_Key is another part of it
    std::uint8_t kind = 0;
    std::uint8_t flags = 0;
};

constexpr std::uint16_t check_of(std::uint64_t token) { return token >> 48; }

// Tells a peer how to answer. Packets from a source that has not said hello are ignored.
struct Hello {
    std::uint64_t receiver_token = 0;
    std::uint64_t sender_token = 0;
    std::uint32_t queue = 0;
    std::uint32_t unused = 0;
    ib::Path path;  // as the receiver sees it
};

static_assert(std::has_unique_object_representations_v<DatagramHeader>);
static_assert(std::has_unique_object_representations_v<Hello>);

constexpr std::size_t datagram_payload(std::uint8_t mtu) {
    return ib::mtu_bytes(mtu) - sizeof(DatagramHeader);
}

constexpr std::uint64_t pack(ProcessId process) {
    return std::uint64_t{process.job} << 32 | process.rank;
}

constexpr ProcessId unpack(std::uint64_t packed) {
    return {static_cast<std::uint32_t>(packed >> 32), static_cast<std::uint32_t>(packed)};
}

// Datagram queues, by port. They may lose, repeat and reorder.
class Wire {
public:
    virtual std::size_t ports() const = 0;
    virtual std::uint32_t queue_number(std::uint8_t port) const = 0;
    // Null if the path cannot be used now.
    virtual ibv_ah* resolve(const ib::Path& path) = 0;
    virtual std::uint32_t room(std::uint8_t port) = 0;
    virtual void send(std::uint8_t port, const ib::Destination& to, const DatagramHeader& header,
                      Bytes body, ProcessId peer) = 0;

protected:
    ~Wire() = default;
};

}  // namespace godwit::verbs
