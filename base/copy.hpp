#pragma once

#include <array>
#include <cstddef>
#include <cstring>

namespace godwit {

// The source and the target never overlap.
using CopyKernel = void (*)(std::byte* to, const std::byte* from, std::size_t count);

// Picked for this CPU at load time. The count must be above longest_short_copy.
// memcpy would do, but its `rep movsb` runs at a tenth of the speed on some CPUs at some
// alignments.
extern const CopyKernel copy_long;

// Writes whole lines around the caches, which spares taking each away from a distant core.
// A release store does not order these writes; `finish_streams` does.
extern const CopyKernel stream_lines;
void finish_streams();
// Both of those, for any range longer than a line.
void copy_streaming(std::byte* to, const std::byte* from, std::size_t count);

// For memory that no other core holds; any count.
void copy_within(std::byte* to, const std::byte* from, std::size_t count);

// Copies from Width to 2 * Width bytes as two moves that may overlap.
template <std::size_t Width>
[[gnu::always_inline]] inline void copy_ends(std::byte* to, const std::byte* from,
                                             std::size_t count) {
    std::array<std::byte, Width> head;
    std::array<std::byte, Width> tail;
    std::memcpy(head.data(), from, Width);
    std::memcpy(tail.data(), from + count - Width, Width);
    std::memcpy(to, head.data(), Width);
    std::memcpy(to + count - Width, tail.data(), Width);
}

inline constexpr std::size_t longest_short_copy = 64;

[[gnu::always_inline]] inline void copy_short(std::byte* to, const std::byte* from,
                                              std::size_t count) {
    if (count <= 8) {
        if (count == 8) [[likely]] {
            std::memcpy(to, from, 8);
        } else if (count >= 4) {
            copy_ends<4>(to, from, count);
        } else if (count >= 2) {
            copy_ends<2>(to, from, count);
        } else if (count == 1) {
            *to = *from;
        }
    } else if (count <= 16) {
        copy_ends<8>(to, from, count);
    } else if (count <= 32) {
        copy_ends<16>(to, from, count);
    } else {
        copy_ends<16>(to, from, 32);
        copy_ends<16>(to + count - 32, from + count - 32, 32);
    }
}

[[gnu::always_inline]] inline void copy_bytes(std::byte* to, const std::byte* from,
                                              std::size_t count) {
    count <= longest_short_copy ? copy_short(to, from, count) : copy_long(to, from, count);
}

}  // namespace godwit
