#include "component/ompi/idler.hpp"

#include <sys/resource.h>

#include <thread>
#include <utility>

namespace godwit::ompi {
namespace {

// A yield that comes back sooner ran nobody else. A longer one may be just a slow system call.
constexpr std::chrono::nanoseconds shortest_switch{1200};
// One that takes longer lost a time slice to a process that does not yield in turn.
constexpr std::chrono::microseconds longest_turn{700};
// The scheduler sometimes keeps a yielding thread on although others wait.
constexpr unsigned lone_yields_to_be_alone = 8;

// Since this thread last asked.
bool has_lost_core() {
    thread_local long switches = 0;
    rusage usage{};
    getrusage(RUSAGE_THREAD, &usage);
    return std::exchange(switches, usage.ru_nivcsw) != usage.ru_nivcsw;
}

}  // namespace

void Idler::rest() {
    const Clock::time_point start = Clock::now();
    std::this_thread::yield();
    const Clock::duration away = Clock::now() - start;
    note_progress();
    if (away < shortest_switch || !has_lost_core()) {
        const unsigned lone = lone_yields_.load(std::memory_order_relaxed) + 1;
        set(lone_yields_, lone);
        if (lone < lone_yields_to_be_alone) return;
        set(patience_, patience_alone);
        return set(short_switches_, 0);
    }
    set(lone_yields_, 0);
    const bool was_short = away < longest_turn;
    set(patience_, was_short ? patience_among_waiters : patience_beside_a_worker);
    set(short_switches_, was_short ? short_switches_.load(std::memory_order_relaxed) + 1 : 0);
}

}  // namespace godwit::ompi
