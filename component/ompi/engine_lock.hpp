#pragma once

#include <atomic>
#include <thread>

namespace godwit::ompi {

// Serialises the engine under MPI_THREAD_MULTIPLE, and costs one branch otherwise. It is never held
// across a call that can come back into the PML.
class EngineLock {
public:
    explicit EngineLock(bool threads) : threads_(threads) {}

    bool try_lock() {
        return !threads_ || (!held_.load(std::memory_order_relaxed) &&
                             !held_.exchange(true, std::memory_order_acquire));
    }
    void lock() {
        if (!try_lock()) [[unlikely]]
            wait();
    }
    void unlock() { held_.store(false, std::memory_order_release); }

private:
    // The holder may have lost its core to this very thread.
    [[gnu::noinline]] void wait() {
        constexpr unsigned spins = 200;
        for (unsigned tries = 0; !try_lock(); ++tries) {
            if (tries >= spins) std::this_thread::yield();
        }
    }

    const bool threads_;
    std::atomic<bool> held_{false};
};

}  // namespace godwit::ompi
