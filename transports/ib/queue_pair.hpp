#pragma once

#include <functional>

#include "transports/ib/device.hpp"

namespace godwit::ib {

// On RoCE the kernel looks up the peer's MAC address, and a lost ARP packet times that out.
inline constexpr int address_lookups = 3;

// A queue pair with the sizes that it was granted.
struct QueuePair {
    QueuePairHandle handle;
    std::uint32_t depth = 0;
    std::uint32_t max_inline = 0;
    std::uint32_t alias = 0;  // stands in for the number of a queue that is borrowed from a pool

    std::uint32_t number() const { return handle ? handle->qp_num : alias; }
};

// The payload that fits a queue pair's inline data.
constexpr std::size_t inline_payload(std::size_t granted, std::size_t header) {
    return granted > header ? granted - header : 0;
}

// Gives null and sets errno, or writes the granted sizes back, as ibv_create_qp does.
using CreateQueuePair = std::function<ibv_qp*(ibv_qp_init_attr&)>;

// Asks for less and less inline data until the device agrees. Requests have one data pointer.
QueuePair create_queue_pair(const Port& port, ibv_qp_init_attr wanted,
                            const CreateQueuePair& create);

// The exponent of the adapter's acknowledgement timer with which `transport_retries` end within
// the timeout, even on an adapter that takes four times as long, as it may.
std::uint8_t ack_timeout_exponent(Milliseconds peer_timeout);
// With 7, Soft-RoCE never gives up.
inline constexpr std::uint8_t transport_retries = 6;
// A peer that computes leaves its receive queue empty for as long as it likes.
inline constexpr std::uint8_t retry_for_ever = 7;
// 0.64 ms between those tries.
inline constexpr std::uint8_t receiver_not_ready_delay = 12;

// How many reads a queue pair of this device can have in flight, in either direction.
std::uint8_t read_depth(const Device& device);

struct RemoteQueuePair {
    Path path;
    std::uint32_t number = 0;
    std::uint8_t reads = 1;       // the smaller read_depth of both ends
    std::uint32_t first_psn = 0;  // the same in both directions
};

// The steps from one state to the next. `mask` names the attributes given.
void move_to(ibv_qp_state state, ibv_qp& queue, const Port& port, ibv_qp_attr attributes, int mask);
void bind_to_port(ibv_qp& queue, const Port& port, ibv_qp_attr attributes, int mask);
void open_to_peers(ibv_qp& queue, const Port& port);
void start_sending(ibv_qp& queue, const Port& port, std::uint32_t first_psn, std::uint8_t reads);

// Both take a new queue pair all the way to ready-to-send.
void connect_reliable(ibv_qp& queue, const Port& port, const RemoteQueuePair& remote);
void start_datagram(ibv_qp& queue, const Port& port, std::uint32_t key);

}  // namespace godwit::ib
