#include "component/ompi/variables.hpp"

#include "component/engine/diagnostics.hpp"
#include "component/ompi/pml.hpp"

namespace godwit::ompi {
namespace {

// Open MPI keeps pointers into the table for as long as the component is loaded.
std::vector<Gauge>& gauges() {
    static auto table = all_gauges(registered_transports());
    return table;
}

int read_gauge(const mca_base_pvar_t* variable, void* value, void* /*object*/) noexcept {
    return guarded([&] {
        unsigned long long reading = 0;
        if (pml_is_running) {
            const Locked locked;
            reading = static_cast<const Gauge*>(variable->ctx)->read(pml().engine);
        }
        std::memcpy(value, &reading, sizeof reading);
        return OMPI_SUCCESS;
    });
}

}  // namespace

void register_gauges() {
    const mca_base_component_t* const component = &mca_pml_godwit_component.pmlm_version;
    const auto flags = static_cast<mca_base_pvar_flag_t>(MCA_BASE_PVAR_FLAG_READONLY |
                                                         MCA_BASE_PVAR_FLAG_CONTINUOUS);
    for (Gauge& gauge : gauges()) {
        mca_base_component_pvar_register(
            component, gauge.name.c_str(), gauge.help.c_str(), OPAL_INFO_LVL_5,
            gauge.is_level ? MCA_BASE_PVAR_CLASS_LEVEL : MCA_BASE_PVAR_CLASS_COUNTER,
            MCA_BASE_VAR_TYPE_UNSIGNED_LONG_LONG, nullptr, MCA_BASE_VAR_BIND_NO_OBJECT, flags,
            read_gauge, nullptr, nullptr, &gauge);
    }
}

}  // namespace godwit::ompi
