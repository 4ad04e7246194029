#pragma once

#include "component/ompi/open_mpi.hpp"

namespace godwit::ompi {

// The collectives of one communicator, with one reference. Calls that they do not suit go on to the
// modules that the communicator had before.
mca_coll_base_module_t* new_collectives(ompi_communicator_t* communicator);

// Says nothing unless pml_godwit_report is on.
void report_collectives(const ompi_communicator_t* communicator, const char* choice);

}  // namespace godwit::ompi
