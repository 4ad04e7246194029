#pragma once

#include "transports/ib/connector.hpp"

// How the reliable transports describe themselves.
namespace godwit::ib {

inline constexpr std::size_t rc_max_packet = rail_buffer_bytes - sizeof(PacketHeader);

Capabilities rc_capabilities(const PortInfo& port, std::uint32_t max_inline, bool cached,
                             std::uint32_t latency_ns);

// Rejects a port that lacks something that RC needs, or else fills in its capabilities.
PortCheck rc_port_check(const Parameters& parameters, std::uint32_t latency_ns);

// For Channel::describe.
std::string describe_lanes(const Connection& connection);

}  // namespace godwit::ib
