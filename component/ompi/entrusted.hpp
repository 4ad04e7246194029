#pragma once

#include "component/ompi/open_mpi.hpp"

namespace godwit::ompi {

// Open MPI's functions finish a complete request without the lock. This gives them again, with
// those for lists keeping a cancel in another thread from making a persistent send pending
// meanwhile. Its functions for one request are never given a send that a cancel could still reach.
ompi_request_fns_t safe_from_cancels(const ompi_request_fns_t& open_mpi_functions);

}  // namespace godwit::ompi
