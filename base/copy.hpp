#pragma once

#include <array>
#include <cstddef>
#include <cstring>

#include "base/bytes.hpp"

namespace godwit {

// The source and the target never overlap.
using CopyKernel = void (*)(std::byte* to, const std::byte* from, std::size_t count);

// Picked for this CPU at load time. The count must be above longest_short_copy.
// memcpy would do, but its `rep movsb` runs at a tenth of the speed on some CPUs at some
// alignments.
extern const CopyKernel copy_long;

// Writes around the caches, which spares taking each line away from a distant core. The count must
// be above longest_short_copy.
void copy_streaming(std::byte* to, const std::byte* from, std::size_t count);

// The same for a payload at the start of a line, with a prefix just before it. Zeros fill up the
// first and last lines, because one cached store would make the copy wait for the distant core.
void stream_padded(std::byte* start, Bytes prefix, Bytes payload);
inline constexpr std::size_t longest_streamed_prefix = 2 * cache_line;

// For memory that no other core holds; any count.
void copy_within(std::byte* to, const std::byte* from, std::size_t count);

// Copies `middle` to `to` and `from` to `middle`, in one pass; any count. While some lines of
// `middle` are on their way from another core, those that have come are filled again.
void copy_through(std::byte* to, std::byte* middle, const std::byte* from, std::size_t count);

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
