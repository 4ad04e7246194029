#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "base/error.hpp"

namespace godwit::benchmark {

// A message is one repeated byte that changes every round. Writing it before the send and checking
// it after the receive moves it through the caches as an application would.
using Stamp = unsigned char;

// Below this, the C library's wide loads would stall on the narrow stores that delivered the data.
inline constexpr std::size_t short_payload = 32;

inline void write_payload(Stamp* data, std::size_t size, std::size_t stamp) {
    std::memset(data, static_cast<Stamp>(stamp), size);
}

inline bool is_filled(const Stamp* data, std::size_t size, Stamp stamp) {
    if (size > short_payload) return *data == stamp && std::memcmp(data, data + 1, size - 1) == 0;
    std::uint64_t differences = 0;
    std::size_t at = 0;
    for (std::uint64_t word = 0; at + sizeof word <= size; at += sizeof word) {
        std::memcpy(&word, data + at, sizeof word);
        differences |= word ^ (stamp * 0x0101010101010101ULL);
    }
    for (; at < size; ++at) differences |= data[at] ^ stamp;
    return differences == 0;
}

[[noreturn]] inline void report_damage() { fail("a message arrived damaged"); }

inline void check_payload(const Stamp* data, std::size_t size, std::size_t stamp) {
    if (!is_filled(data, size, static_cast<Stamp>(stamp))) report_damage();
}

}  // namespace godwit::benchmark
