#include "component/ompi/accelerator.hpp"

#include "component/ompi/release.hpp"

namespace godwit::ompi {

std::uint16_t in_place_flag = 0;

void detect_accelerator() { in_place_flag = has_accelerator() ? 0 : OPAL_DATATYPE_FLAG_NO_GAPS; }

// Preparing a convertor is the one way to ask that both series have.
std::int32_t device_flag(const void* address) {
    if (in_place_flag != 0) return 0;
    opal_convertor_t convertor;
    OBJ_CONSTRUCT(&convertor, opal_convertor_t);
    opal_convertor_copy_and_prepare_for_send(ompi_mpi_local_convertor, &ompi_mpi_byte.dt.super, 1,
                                             address, 0, &convertor);
    const std::uint32_t flag = convertor.flags & device_memory_flag;
    OBJ_DESTRUCT(&convertor);
    return static_cast<std::int32_t>(flag);
}

}  // namespace godwit::ompi
