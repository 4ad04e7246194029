#pragma once

#include <cstdint>

#include "component/ompi/open_mpi.hpp"

// A GPU's memory is never touched here: such a buffer always gets a convertor, whose copies go
// through Open MPI's accelerator.

namespace godwit::ompi {

// The datatype flag that lets a buffer be used in place without a further look. None does in a job
// with an accelerator, so other jobs pay nothing for the test.
extern std::uint16_t in_place_flag [[gnu::visibility("hidden")]];

void detect_accelerator();

// The flag that a convertor needs for a buffer whose first byte lies here: 0 for the host's memory.
std::int32_t device_flag(const void* address);

}  // namespace godwit::ompi
