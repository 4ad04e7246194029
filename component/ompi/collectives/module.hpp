#pragma once

#include "component/ompi/open_mpi.hpp"

namespace godwit::ompi {

// Beyond this, Open MPI runs the calls in which a rank deals with every other.
inline constexpr int most_ranks_to_swap = 16;

// The collectives of one communicator, with one reference. Calls that they do not suit go on to the
// modules that the communicator had before.
mca_coll_base_module_t* new_collectives(ompi_communicator_t* communicator);

// Says nothing unless pml_godwit_report is on.
void report_collectives(const ompi_communicator_t* communicator, const char* choice);

}  // namespace godwit::ompi
