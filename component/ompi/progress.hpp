#pragma once

#include "component/ompi/pml.hpp"

namespace godwit::ompi {

// Gives the number of events. A thread that finds another one at it does not queue up behind it.
[[gnu::always_inline]] inline unsigned poll_engine() {
    Pml& state = pml();
    if (!state.lock.try_lock_politely()) return 0;
    std::unique_lock lock(state.lock, std::adopt_lock);
    const unsigned events = state.engine.progress();
    if (state.engine.commons().settings.stall_seconds != 0) [[unlikely]] {
        state.stall_watch.note_poll(state.engine);
    }
    if (state.deferred.empty()) [[likely]]
        return events;
    lock.unlock();
    settle_deferred();
    return events + 1;
}

// What opal_progress calls.
int progress() noexcept;

// Polls the engine directly, which is quicker than going through opal_progress. Nonblocking
// collectives, windows and the launcher's events still need that now and then.
template <class Done>
[[gnu::always_inline]] inline void wait_until(Done done) {
    constexpr unsigned polls_per_opal_progress = 128;
    Pml& state = pml();
    while (!done()) {
        if (poll_engine() != 0) {
            state.idler.note_progress();
            if (done()) return;
        } else if (opal_progress_yield_when_idle) [[unlikely]] {
            opal_progress();
        } else if (state.idler.note_idle()) [[unlikely]] {
            state.idler.rest();
        }
        const unsigned polls = state.polls.load(std::memory_order_relaxed) + 1;
        state.polls.store(polls, std::memory_order_relaxed);
        if (polls % polls_per_opal_progress == 0) [[unlikely]]
            opal_progress();
    }
}

// An operation on the stack of a blocking call.
template <class Operation>
class Awaited : public Operation {
public:
    Awaited() {
        this->attended = true;
        this->on_done = [](Operation& self) {
            static_cast<Awaited&>(self).done_.store(true, std::memory_order_release);
        };
    }

    [[gnu::always_inline]] void wait() {
        wait_until([this] { return done_.load(std::memory_order_acquire); });
    }

private:
    std::atomic<bool> done_{false};
};

// Makes MPI_Wait and MPI_Waitall use wait_until for Godwit's requests, and undoes that.
void take_over_waits();
void give_back_waits();

}  // namespace godwit::ompi
