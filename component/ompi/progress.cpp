#include "component/ompi/progress.hpp"

namespace godwit::ompi {

int progress() noexcept {
    if (!pml_is_running) return 0;
    return guarded([] {
        const unsigned events = poll_engine();
        if (events != 0) {
            pml().idler.note_progress();
        } else if (!opal_progress_yield_when_idle && pml().idler.note_idle()) {
            pml().idler.rest();
        }
        return static_cast<int>(events);
    });
}

}  // namespace godwit::ompi
