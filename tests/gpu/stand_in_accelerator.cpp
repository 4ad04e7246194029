// An accelerator component that stands in for CUDA's or ROCm's, as far as the convertor uses one.

#include "component/ompi/open_mpi.hpp"
#include "tests/gpu/stand_in.hpp"

#if OMPI_MAJOR_VERSION >= 5

namespace {

opal_accelerator_base_module_t* start_stand_in() {
    static opal_accelerator_base_module_t module{};
    module.check_addr = [](const void* address, int* device, std::uint64_t* flags) {
        *device = 0;
        *flags = 0;
        return is_on_device(address) ? 1 : 0;
    };
    module.mem_copy = module.mem_move = [](int, int, void* to, const void* from, std::size_t size,
                                           opal_accelerator_transfer_type_t) -> int {
        std::memmove(seen_from(false, to), seen_from(false, from), size);
        return OPAL_SUCCESS;
    };
    return &module;
}

}  // namespace

[[gnu::visibility("default")]] opal_accelerator_base_component_t mca_accelerator_standin_component{
    .base_version = {OPAL_ACCELERATOR_BASE_VERSION_1_0_0, .mca_component_name = "standin"},
    .accelerator_init = start_stand_in,
    .accelerator_finalize = [](opal_accelerator_base_module_t*) {},
};

#endif
