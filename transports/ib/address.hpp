#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/bytes.hpp"

// Addresses and the routes between them. These structures cross the network as they are, so they
// have no padding.
namespace godwit::ib {

// A rank opens at most this many ports, and so this many devices.
inline constexpr std::size_t max_ports = 4;

using RawGid = std::array<std::uint8_t, 16>;

struct Gid {
    // Only GIDs of one kind reach each other. The earlier kind is preferred.
    enum class Kind : std::uint8_t { infiniband, roce2_ipv4, roce2_ipv6, roce2_link_local, roce1 };

    RawGid raw{};  // all zero on an InfiniBand port that has only a LID
    std::uint8_t index = 0;
    Kind kind = Kind::infiniband;

    // "RoCE v2 10.0.0.1"
    std::string describe() const;
};

struct PortAddress {
    std::uint32_t control_queue = 0;  // the service thread's queue pair
    std::uint32_t data_queue = 0;     // a connectionless transport's queue pair or DC target
    std::uint16_t lid = 0;
    std::uint16_t manager_lid = 0;  // tells apart fabrics that both kept the default subnet prefix
    std::uint16_t pkey = 0;
    std::uint16_t gigabits = 0;
    std::uint8_t port = 0;    // index among the owner's ports
    std::uint8_t device = 0;  // index among the owner's devices, and so in a RemoteKey
    std::uint8_t mtu = 0;     // an ibv_mtu
    std::uint8_t needs_grh = 0;
    std::uint16_t distance = 0;      // from the owner's cores
    std::uint8_t fragile_reads = 0;  // see with_read_lanes
    std::uint8_t gid_count = 0;
    std::array<Gid, 4> gid_table{};

    std::span<const Gid> gids() const { return std::span(gid_table).first(gid_count); }
    // "InfiniBand LID 7, P_Key 0xffff", or the GIDs.
    std::string describe() const;
};

// What one transport of one process publishes.
struct Address {
    std::uint64_t token = 0;         // random; a packet without it is meant for another process
    std::uint8_t service = 0;        // which of the process's transports
    std::vector<PortAddress> ports;  // nearest first

    Blob encode() const;
    // Fails if the bytes are no address.
    static Address decode(Bytes bytes);
};

// How to address a remote port from a local one.
struct Path {
    RawGid gid{};
    std::uint16_t lid = 0;
    std::uint8_t port = 0;       // local
    std::uint8_t gid_index = 0;  // local
    std::uint8_t global = 0;     // packets carry a GRH
    std::uint8_t mtu = 0;        // an ibv_mtu that both ports support
    std::uint8_t peer_device = 0;
    std::uint8_t only_reads = 0;  // see with_read_lanes

    auto operator<=>(const Path&) const = default;
    // For a path that came from a peer, to a process with this many ports.
    bool valid(std::size_t ports) const;
};

struct Route {
    Path there;
    Path back;  // as the peer sees it
    std::uint32_t control_queue = 0;
    std::uint32_t data_queue = 0;
    std::uint16_t gigabits = 0;  // of the slower end
    std::uint16_t distance = 0;  // from each rank to its port, added up
    bool fragile_reads = false;  // at either end
};

constexpr std::size_t mtu_bytes(std::uint8_t mtu) { return std::size_t{128} << mtu; }

// The top bit of a Q_Key is for privileged processes.
constexpr std::uint32_t queue_key(std::uint64_t token) { return token & 0x7fffffff; }

// The ways in which packets might get from `own` to `peer`, likeliest and nearest first.
std::vector<Route> possible_routes(const Address& own, const Address& peer);
// Why there are none, and the cure.
std::string explain_no_route(const Address& own, const Address& peer);
// The first route, and up to `most` - 1 others that are as good and share no port.
std::vector<Route> parallel_routes(std::span<const Route> routes, std::size_t most);

// One route for each queue pair of a connection over these parallel routes.
//
// On a link that repeats or reorders packets, Soft-RoCE's RDMA read fails in three ways: a late
// acknowledgement of a send or write makes it report success with part of the data, and a repeated
// request breaks the queue pair if an empty write came in between, or if the memory has been
// deregistered. So there, reads get queue pairs of their own, which come last and hold one read at
// a time. A read of the peer's scratch follows each get, and makes the peer forget the get.
std::vector<Route> with_read_lanes(std::vector<Route> routes);

}  // namespace godwit::ib
