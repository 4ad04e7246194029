#include "component/ompi/progress.hpp"

namespace godwit::ompi {

int progress() noexcept {
    if (!pml_is_running) return 0;
    return guarded([] { return static_cast<int>(poll_once()); });
}

}  // namespace godwit::ompi
