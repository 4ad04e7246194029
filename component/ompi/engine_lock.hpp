#pragma once

#include <atomic>
#include <thread>

namespace godwit::ompi {

// Serialises the engine under MPI_THREAD_MULTIPLE, and costs one branch otherwise. It is never held
// across a call that can come back into the PML.
class EngineLock {
public:
    explicit EngineLock(bool threads) : threads_(threads) {}

    // A later session can ask for threads. The first call comes before they use the engine.
    void expect_threads() {
        if (!threads_) threads_ = true;
    }

    bool try_lock() {
        return !threads_ || (!held_.load(std::memory_order_relaxed) &&
                             !held_.exchange(true, std::memory_order_acquire));
    }
    // For polling. A poller takes the lock back at once and would starve a thread that has work, so
    // it stands back a moment; but no longer, or threads that keep probing would stop all polling.
    bool try_lock_politely() {
        if (waiters_.load(std::memory_order_relaxed) != 0) [[unlikely]]
            stand_back();
        return try_lock();
    }
    void lock() {
        if (!try_lock()) [[unlikely]]
            wait();
    }
    void unlock() { held_.store(false, std::memory_order_release); }

private:
    static constexpr unsigned spins = 200;

    [[gnu::noinline]] void stand_back() const {
        for (unsigned looks = 0; looks < spins && waiters_.load(std::memory_order_relaxed) != 0;)
            ++looks;
    }

    // The holder may have lost its core to this very thread.
    [[gnu::noinline]] void wait() {
        waiters_.fetch_add(1, std::memory_order_relaxed);
        for (unsigned tries = 0; !try_lock(); ++tries) {
            if (tries >= spins) std::this_thread::yield();
        }
        waiters_.fetch_sub(1, std::memory_order_relaxed);
    }

    bool threads_;
    std::atomic<bool> held_{false};
    std::atomic<unsigned> waiters_{0};
};

}  // namespace godwit::ompi
