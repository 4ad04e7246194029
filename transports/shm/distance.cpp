#include "transports/shm/distance.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <utility>

#include "base/bytes.hpp"
#include "base/copy.hpp"

namespace godwit::shm {
namespace {

using std::chrono::nanoseconds;

constexpr unsigned packets_between_samples = 64;
constexpr unsigned packets_while_unsure = 2;
constexpr int surest = 3;

// The fence keeps earlier misses out of the time.
nanoseconds time_load(const std::atomic<std::uint64_t>& word, std::uint64_t& value) {
    std::atomic_thread_fence(std::memory_order_seq_cst);
    const auto start = std::chrono::steady_clock::now();
    value = word.load(std::memory_order_acquire);
    return std::chrono::steady_clock::now() - start;
}

// Three quarters of the way from a load that hits the cache to one from memory. Where streaming
// stores stay in the cache, they gain nothing, and no core counts as far.
nanoseconds measure_threshold() {
    constexpr std::size_t samples = 15;
    constexpr nanoseconds quickest_memory{30};
    constexpr nanoseconds slowest_memory{110};
    struct alignas(cache_line) Lines {
        std::array<std::atomic<std::uint64_t>, 2 * cache_line / 8> words{};
    };
    Lines target;
    const Lines source;
    std::array<nanoseconds, samples> cached{};
    std::array<nanoseconds, samples> uncached{};
    for (std::size_t sample = 0; sample < samples; ++sample) {
        std::uint64_t value = 0;
        copy_streaming(reinterpret_cast<std::byte*>(&target),
                       reinterpret_cast<const std::byte*>(&source), sizeof target);
        uncached[sample] = time_load(target.words[0], value);
        cached[sample] = time_load(target.words[0], value);
    }
    // The quickest counts: other traffic makes memory look several times slower than it is.
    const nanoseconds hit = std::ranges::min(cached);
    const nanoseconds memory = std::min(std::ranges::min(uncached) - hit, slowest_memory);
    return memory < quickest_memory ? nanoseconds::max() : hit + memory * 3 / 4;
}

}  // namespace

void Distance::sample() {
    static const nanoseconds threshold = measure_threshold();
    std::uint64_t beat = 0;
    const nanoseconds time = time_load(heartbeat_, beat);
    // An unchanged word was still in our own cache.
    if (std::exchange(last_beat_, beat) != beat) {
        score_ = std::clamp(score_ + (time > threshold ? 1 : -1), 1 - surest, surest);
    }
    const bool sure = score_ == surest || score_ == 1 - surest;
    until_sample_ = sure ? packets_between_samples : packets_while_unsure;
}

}  // namespace godwit::shm
