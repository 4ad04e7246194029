#pragma once

#include <cstddef>
#include <cstring>

namespace godwit {

// The source and the target never overlap.
using CopyKernel = void (*)(std::byte* to, const std::byte* from, std::size_t count);

// Picked for this CPU at load time. Both need a count above 64.
// memcpy would do, but its `rep movsb` runs at a tenth of the speed on some CPUs at some
// alignments.
extern const CopyKernel copy_long;
// Writes around the caches, which spares taking each line away from a distant core.
extern const CopyKernel copy_streaming;

// Copies from Width to 2 * Width bytes as two moves that may overlap.
template <std::size_t Width>
[[gnu::always_inline]] inline void copy_ends(std::byte* to, const std::byte* from,
                                             std::size_t count) {
    std::memcpy(to, from, Width);
    std::memcpy(to + count - Width, from + count - Width, Width);
}

// False, having done nothing, if `count` is above 64.
[[gnu::always_inline]] inline bool copy_short(std::byte* to, const std::byte* from,
                                              std::size_t count) {
    if (count <= 16) {
        if (count >= 8) {
            copy_ends<8>(to, from, count);
        } else if (count >= 4) {
            copy_ends<4>(to, from, count);
        } else if (count >= 2) {
            copy_ends<2>(to, from, count);
        } else if (count == 1) {
            *to = *from;
        }
    } else if (count <= 32) {
        copy_ends<16>(to, from, count);
    } else if (count <= 64) {
        copy_ends<32>(to, from, count);
    } else {
        return false;
    }
    return true;
}

[[gnu::always_inline]] inline void copy_bytes(std::byte* to, const std::byte* from,
                                              std::size_t count) {
    if (!copy_short(to, from, count)) copy_long(to, from, count);
}

}  // namespace godwit
