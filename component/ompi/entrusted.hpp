#pragma once

#include "component/ompi/open_mpi.hpp"

namespace godwit::ompi {

// Open MPI's functions finish a complete request without the lock. In the result, those for lists
// put off another thread's cancel of a complete persistent send until they return. Those for one
// request are never given a send that a cancel could still reach.
ompi_request_fns_t safe_from_cancels(const ompi_request_fns_t& open_mpi_functions);

}  // namespace godwit::ompi
