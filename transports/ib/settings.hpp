#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <vector>

#include "transports/parameters.hpp"

namespace godwit::ib {

using Milliseconds = std::chrono::milliseconds;

// The most inline data ever asked for. With it an mlx5 work request fills 256 bytes.
inline constexpr std::uint32_t largest_inline = 220;

// The parameters that all RDMA transports share.
struct Settings {
    NameList devices;
    std::uint32_t max_inline = largest_inline;
    std::optional<std::uint8_t> gid_index;
    std::optional<std::uint16_t> partition;  // a P_Key without its membership bit
    std::uint8_t service_level = 0;
    std::uint8_t traffic_class = 0;
    std::uint32_t rc_peers = 0;
    Milliseconds peer_timeout{};  // Milliseconds::max() for none

    // Fails on a bad value.
    static Settings read(const Parameters& parameters);
    // For TransportInfo::parameters.
    static std::vector<Parameter> parameters();
};

}  // namespace godwit::ib
