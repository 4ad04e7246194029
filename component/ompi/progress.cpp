#include "component/ompi/progress.hpp"

namespace godwit::ompi {
namespace {

// Of opal_progress. Threads share it; a wrong value only costs speed.
std::atomic<Caller> caller_of_opal{Caller::leaves};

}  // namespace

int progress() noexcept {
    if (!pml_is_running) return 0;
    return guarded(
        [] { return static_cast<int>(poll_once(caller_of_opal.load(std::memory_order_relaxed))); });
}

void progress_others_while_waiting() {
    caller_of_opal.store(Caller::waits, std::memory_order_relaxed);
    opal_progress();
    caller_of_opal.store(Caller::leaves, std::memory_order_relaxed);
}

}  // namespace godwit::ompi
