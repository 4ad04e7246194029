#pragma once

#include <string>

#include "component/ompi/open_mpi.hpp"

namespace godwit::ompi {

// The collectives of one communicator, with one reference. Calls that they do not suit go on to the
// modules that the communicator had before.
mca_coll_base_module_t* new_collectives();

// For pml_godwit_report.
void report_collectives(const std::string& choice);

}  // namespace godwit::ompi
