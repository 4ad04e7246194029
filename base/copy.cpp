#include "base/copy.hpp"

#include <cstdint>

#include "base/bytes.hpp"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace godwit {
namespace {

void copy_portably(std::byte* to, const std::byte* from, std::size_t count) {
    std::memcpy(to, from, count);
}

#ifdef __x86_64__

template <bool Streaming>
[[gnu::target("avx2"), gnu::always_inline]] inline void copy_line(std::byte* to,
                                                                  const std::byte* from) {
    const auto* source = reinterpret_cast<const __m256i_u*>(from);
    const __m256i low = _mm256_loadu_si256(source);
    const __m256i high = _mm256_loadu_si256(source + 1);
    if constexpr (Streaming) {
        _mm256_stream_si256(reinterpret_cast<__m256i*>(to), low);
        _mm256_stream_si256(reinterpret_cast<__m256i*>(to) + 1, high);
    } else {
        _mm256_storeu_si256(reinterpret_cast<__m256i_u*>(to), low);
        _mm256_storeu_si256(reinterpret_cast<__m256i_u*>(to) + 1, high);
    }
}

// Whole lines of the target, with an overlapping move for a ragged start or end.
template <bool Streaming>
[[gnu::target("avx2")]] void copy_avx2(std::byte* to, const std::byte* from, std::size_t count) {
    std::size_t done = -reinterpret_cast<std::uintptr_t>(to) % cache_line;
    if (done != 0) copy_line<false>(to, from);
    for (; done + cache_line <= count; done += cache_line) {
        copy_line<Streaming>(to + done, from + done);
    }
    if (done != count) {
        // A cached store into a line that was just streamed would fetch it back.
        if constexpr (Streaming) {
            copy_short(to + done, from + done, count - done);
        } else {
            copy_line<false>(to + count - cache_line, from + count - cache_line);
        }
    }
    // A release store does not order streaming stores.
    if constexpr (Streaming) _mm_sfence();
}

template <bool Streaming>
CopyKernel pick_kernel() {
    __builtin_cpu_init();
    return __builtin_cpu_supports("avx2") ? copy_avx2<Streaming> : copy_portably;
}

#else

template <bool Streaming>
CopyKernel pick_kernel() {
    return copy_portably;
}

#endif

}  // namespace

const CopyKernel copy_long = pick_kernel<false>();
const CopyKernel copy_streaming = pick_kernel<true>();

}  // namespace godwit
