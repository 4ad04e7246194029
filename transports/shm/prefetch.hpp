#pragma once

#include "base/bytes.hpp"

namespace godwit::shm {

enum class Intent : std::uint8_t { read, write };

// The range need not be mapped.
template <Intent intent>
[[gnu::always_inline]] inline void prefetch(const void* start, std::size_t bytes) {
#pragma GCC unroll 8
    for (std::size_t at = 0; at < bytes; at += cache_line) {
        __builtin_prefetch(pointer_at(reinterpret_cast<std::uintptr_t>(start) + at),
                           intent == Intent::write);
        asm volatile("");  // GCC deletes a loop that only prefetches
    }
}

}  // namespace godwit::shm
