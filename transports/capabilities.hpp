#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>

namespace godwit {

// Every transport carries packets at least this long, so the engine's headers are never split.
inline constexpr std::size_t min_packet = 128;
inline constexpr std::size_t unlimited = std::numeric_limits<std::size_t>::max();

// The engine derives protocols and thresholds from these, never from a transport's name.
struct Capabilities {
    std::size_t max_packet = min_packet;  // the longest packet that Channel::send takes
    std::size_t inline_bytes = 0;         // the longest that travels inside a work request
    std::size_t eager_bytes = 0;          // above this, a handshake costs less than buffering

    bool get = false;
    bool put = false;
    std::string rma_obstacle;          // why get or put is missing
    std::size_t max_rma = unlimited;   // the longest single get or put
    std::size_t max_put = unlimited;   // a further bound on puts
    bool rma_uses_cpu = false;         // the caller's core copies, so two sides beat one
    std::uint32_t key_format = 0;      // transports with equal values can use each other's keys
    bool registration_cached = false;  // registering a buffer again is almost free

    // Nominal figures. Of the transports that reach a peer, the lowest latency wins.
    std::uint32_t latency_ns = 0;
    std::uint32_t megabytes_per_second = 0;

    std::size_t longest_rma(bool puts) const { return puts ? std::min(max_rma, max_put) : max_rma; }
};

}  // namespace godwit
