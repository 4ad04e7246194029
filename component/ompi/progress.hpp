#pragma once

#include "component/ompi/pml.hpp"

namespace godwit::ompi {

// Gives the number of events. A thread that finds another one at it does not queue up behind it.
[[gnu::always_inline]] inline unsigned poll_engine(Caller caller) {
    Pml& state = pml();
    if (!state.lock.try_lock_politely()) return 0;
    unsigned events = 0;
    {
        const std::lock_guard lock(state.lock, std::adopt_lock);
        // A failure keeps the lock, as in `start_awaited`.
        events = guarded([&] { return state.engine.progress(caller); });
        if (state.engine.commons().settings.stall_seconds != 0) [[unlikely]]
            state.stall_watch.note_poll(state.engine);
        if (state.deferred.empty()) [[likely]]
            return events;
    }
    settle_deferred();
    return events + 1;
}

// One poll for a caller that does its own waiting.
[[gnu::always_inline]] inline unsigned poll_once(Caller caller) {
    const unsigned events = poll_engine(caller);
    if (events != 0) {
        pml().idler.note_progress();
    } else if (!opal_progress_yield_when_idle && pml().idler.note_idle()) [[unlikely]] {
        pml().idler.rest();
    }
    return events;
}

// What opal_progress calls.
int progress() noexcept;
void progress_others_while_waiting();

[[gnu::always_inline]] inline unsigned count_poll() {
    const unsigned polls = pml().polls.load(std::memory_order_relaxed) + 1;
    pml().polls.store(polls, std::memory_order_relaxed);
    return polls;
}

// Polls the engine directly, which is quicker than going through opal_progress. Nonblocking
// collectives, windows and the launcher's events still need that now and then.
template <class Done>
[[gnu::always_inline]] inline void wait_until(Done done) {
    constexpr unsigned polls_per_opal_progress = 128;
    Pml& state = pml();
    while (!done()) {
        if (poll_engine(Caller::waits) != 0) {
            state.idler.note_progress();
            if (done()) return;
        } else if (opal_progress_yield_when_idle) [[unlikely]] {
            opal_progress();
        } else if (state.idler.note_idle()) [[unlikely]] {
            state.idler.rest();
        }
        if (count_poll() % polls_per_opal_progress == 0) [[unlikely]]
            progress_others_while_waiting();
    }
}

// One poll for a call that must not wait; true if `done` holds after it. Such calls may be far
// apart, so opal_progress runs more often than above, and whenever an event was for someone else.
template <class Done>
[[gnu::always_inline]] inline bool poll_for(Done done) {
    constexpr unsigned polls_per_opal_progress = 16;
    const bool others_are_due =
        count_poll() % polls_per_opal_progress == 0 || opal_progress_yield_when_idle;
    if (!others_are_due) {
        if (poll_once(Caller::leaves) == 0) return false;
        if (done()) return true;
    }
    opal_progress();
    return done();
}

// Keeps a blocking call's communicator alive, since another thread may free it meanwhile.
class HeldCommunicator : Pinned {
public:
    explicit HeldCommunicator(ompi_communicator_t* handle)
        : handle_(opal_using_threads() && !OMPI_COMM_IS_INTRINSIC(handle) ? handle : nullptr) {
        if (handle_ != nullptr) [[unlikely]]
            retain(handle_);
    }
    ~HeldCommunicator() {
        if (handle_ != nullptr) [[unlikely]]
            release(handle_);
    }

private:
    ompi_communicator_t* handle_;
};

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

// The lock must be held. A failure keeps it, or other threads could reach an unwound operation
// before the job has ended.
[[gnu::always_inline]] inline void start_awaited(auto&&... arguments) {
    guarded([&] { pml().engine.start(arguments...); });
}

}  // namespace godwit::ompi
