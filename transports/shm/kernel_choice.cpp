#include "transports/shm/kernel_choice.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <utility>

namespace godwit::shm {
namespace {

constexpr unsigned copies_between_trials = 128;
constexpr unsigned copies_while_unsure = 8;
// The receiver then reads from memory, not from a cache, which the sender's clock does not show.
constexpr double streaming_handicap = 1.25;

// The fences keep the store buffer from hiding the end of the copy, or adding earlier work to it.
double ns_per_byte(CopyKernel kernel, std::byte* to, Bytes from) {
    std::atomic_thread_fence(std::memory_order_seq_cst);
    const auto start = std::chrono::steady_clock::now();
    kernel(to, from.data(), from.size());
    std::atomic_thread_fence(std::memory_order_seq_cst);
    const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
    return time.count() / static_cast<double>(from.size());
}

}  // namespace

// A trial times two copies in a row, one with each kernel.
void KernelChoice::trial(std::byte* to, Bytes from) {
    if (ordinary_ns_per_byte_ == 0) {
        ordinary_ns_per_byte_ = ns_per_byte(copy_long, to, from);
        return;
    }
    const bool streaming_won = ns_per_byte(copy_streaming, to, from) * streaming_handicap <
                               std::exchange(ordinary_ns_per_byte_, 0);
    const int before = score_;
    score_ = std::clamp(score_ + (streaming_won ? 1 : -1), -1, 2);
    until_trial_ = score_ == before ? copies_between_trials : copies_while_unsure;
}

}  // namespace godwit::shm
