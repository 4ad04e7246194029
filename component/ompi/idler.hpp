#pragma once

#include <atomic>

#include "component/engine/runtime.hpp"

namespace godwit::ompi {

// Decides when a rank that polls in vain gives up its core. How long a yield takes tells who else
// wants the core, so no setting is needed. Threads share the counts; a lost update does no harm.
class Idler {
public:
    void note_progress() { set(idle_polls_, 0); }

    // True when it is time to `rest`.
    bool note_idle() {
        const unsigned polls = idle_polls_.load(std::memory_order_relaxed) + 1;
        set(idle_polls_, polls);
        return polls > patience_.load(std::memory_order_relaxed);
    }

    void rest();
    // A short switch or two may have been to the launcher, or to a thread of the kernel.
    bool is_among_waiters() const { return short_switches_.load(std::memory_order_relaxed) > 2; }

private:
    // In polls, of a few nanoseconds each.
    static constexpr unsigned patience_alone = 2048;
    // About what a switch costs: a peer that is running now answers sooner than that.
    static constexpr unsigned patience_among_waiters = 256;
    static constexpr unsigned patience_beside_a_worker = 8192;

    static void set(std::atomic<unsigned>& count, unsigned value) {
        count.store(value, std::memory_order_relaxed);
    }

    std::atomic<unsigned> idle_polls_{0};
    std::atomic<unsigned> patience_{patience_alone};
    std::atomic<unsigned> lone_yields_{0};     // in a row
    std::atomic<unsigned> short_switches_{0};  // since it last was alone, or beside a worker
};

}  // namespace godwit::ompi
