#pragma once

#include "transports/ib/connector.hpp"

// How the reliable transports describe themselves.
namespace godwit::ib {

inline constexpr std::size_t rc_max_packet = rail_buffer_bytes - sizeof(PacketHeader);

Capabilities rc_capabilities(const PortInfo& port, std::uint32_t max_inline, bool cached,
                             std::uint32_t latency_ns);

// Rejects a port that lacks something that RC needs, or else fills in its capabilities.
PortCheck rc_port_check(const Parameters& parameters, std::uint32_t latency_ns);

// Everything but `probe` and `open`.
TransportInfo rdma_transport_info(std::string name, std::vector<std::string> groups);

// "mlx5_0:1 to LID 7, striping over mlx5_1:1 to LID 8"
std::string describe_lanes(const Connection& connection);

}  // namespace godwit::ib
