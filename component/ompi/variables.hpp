#pragma once

#include "transports/parameters.hpp"

namespace godwit::ompi {

// Registers every MCA parameter and MPI_T variable.
void register_variables();

Parameters read_parameters();

}  // namespace godwit::ompi
