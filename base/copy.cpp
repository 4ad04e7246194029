#include "base/copy.hpp"

#include <algorithm>
#include <cstdint>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace godwit {
namespace {

std::size_t bytes_to_line(const std::byte* at) {
    return -reinterpret_cast<std::uintptr_t>(at) % cache_line;
}

void copy_portably(std::byte* to, const std::byte* from, std::size_t count) {
    std::memcpy(to, from, count);
}

using ThroughKernel = void (*)(std::byte*, std::byte*, const std::byte*, std::size_t);

void copy_in_two_passes(std::byte* to, std::byte* middle, const std::byte* from,
                        std::size_t count) {
    copy_bytes(to, middle, count);
    copy_bytes(middle, from, count);
}

// Two lines in each half.
constexpr std::size_t step_of_halves = 4 * cache_line;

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
[[gnu::target("avx2"), gnu::always_inline]] inline void copy_in_order(std::byte* to,
                                                                      const std::byte* from,
                                                                      std::size_t count) {
    std::size_t done = bytes_to_line(to);
    if (done != 0) copy_line<false>(to, from);
    for (; done + cache_line <= count; done += cache_line) copy_line<false>(to + done, from + done);
    if (done != count) copy_line<false>(to + count - cache_line, from + count - cache_line);
}

// The CPU reads ahead in each half, so more lines are on their way from memory or a distant core.
constexpr std::array<std::size_t, 4> lines_of_halves(std::size_t at, std::size_t half) {
    return {at, at + cache_line, half + at, half + at + cache_line};
}

[[gnu::target("avx2"), gnu::noinline]] void copy_in_halves(std::byte* to, const std::byte* from,
                                                           std::size_t count) {
    const std::size_t start = bytes_to_line(to);
    const std::size_t half = (count - start - cache_line) / step_of_halves * (step_of_halves / 2);
    copy_line<false>(to, from);
    for (std::size_t at = start; at < start + half; at += step_of_halves / 2) {
#pragma GCC unroll 4
        for (const std::size_t line : lines_of_halves(at, half))
            copy_line<false>(to + line, from + line);
    }
    const std::size_t done = start + 2 * half;
    copy_in_order(to + done, from + done, count - done);
}

[[gnu::target("avx2")]] void copy_avx2(std::byte* to, const std::byte* from, std::size_t count) {
    constexpr std::size_t shortest_in_halves = 6 * KiB;
    count < shortest_in_halves ? copy_in_order(to, from, count) : copy_in_halves(to, from, count);
}

[[gnu::target("avx2")]] void through_avx2(std::byte* to, std::byte* middle, const std::byte* from,
                                          std::size_t count) {
    for (std::size_t at = 0; at < count / 2; at += step_of_halves / 2) {
#pragma GCC unroll 4
        for (const std::size_t line : lines_of_halves(at, count / 2)) {
            copy_line<false>(to + line, middle + line);
            copy_line<false>(middle + line, from + line);
        }
    }
}

[[gnu::target("avx2")]] void stream_avx2(std::byte* to, const std::byte* from, std::size_t count) {
    for (std::size_t done = 0; done < count; done += cache_line)
        copy_line<true>(to + done, from + done);
}

bool has_avx2() {
    __builtin_cpu_init();
    return __builtin_cpu_supports("avx2");
}

const CopyKernel stream_lines = has_avx2() ? stream_avx2 : copy_portably;
const ThroughKernel through_steps = has_avx2() ? through_avx2 : copy_in_two_passes;

// A release store does not order streaming stores.
void finish_streams() { _mm_sfence(); }

}  // namespace

const CopyKernel copy_long = has_avx2() ? copy_avx2 : copy_portably;

#else

const CopyKernel stream_lines = copy_portably;
const ThroughKernel through_steps = copy_in_two_passes;

void finish_streams() {}

}  // namespace

const CopyKernel copy_long = copy_portably;

#endif

// memcpy need not read the lines that it overwrites, and is slow only between unequal alignments.
void copy_within(std::byte* to, const std::byte* from, std::size_t count) {
    const auto apart =
        reinterpret_cast<std::uintptr_t>(to) - reinterpret_cast<std::uintptr_t>(from);
    if (apart % cache_line != 0 || count <= longest_short_copy) return copy_bytes(to, from, count);
    std::memcpy(to, from, count);
}

void copy_through(std::byte* to, std::byte* middle, const std::byte* from, std::size_t count) {
    const std::size_t head = std::min(bytes_to_line(middle), count);
    const std::size_t tail = (count - head) % step_of_halves;
    const std::size_t end = count - tail;
    copy_in_two_passes(to, middle, from, head);
    through_steps(to + head, middle + head, from + head, end - head);
    copy_in_two_passes(to + end, middle + end, from + end, tail);
}

void copy_streaming(std::byte* to, const std::byte* from, std::size_t count) {
    const std::size_t head = bytes_to_line(to);
    const std::size_t tail = (count - head) % cache_line;
    copy_short(to, from, head);
    stream_lines(to + head, from + head, count - head - tail);
    copy_short(to + count - tail, from + count - tail, tail);
    finish_streams();
}

void stream_padded(std::byte* start, Bytes prefix, Bytes payload) {
    std::array<std::byte, longest_streamed_prefix> head{};
    std::array<std::byte, cache_line> tail{};
    const std::size_t head_bytes = round_up(prefix.size(), cache_line);
    const std::size_t whole = payload.size() - payload.size() % cache_line;
    copy_bytes(head.data() + head_bytes - prefix.size(), prefix.data(), prefix.size());
    copy_short(tail.data(), payload.data() + whole, payload.size() - whole);
    stream_lines(start - head_bytes, head.data(), head_bytes);
    stream_lines(start, payload.data(), whole);
    stream_lines(start + whole, tail.data(), round_up(payload.size() - whole, cache_line));
    finish_streams();
}

}  // namespace godwit
