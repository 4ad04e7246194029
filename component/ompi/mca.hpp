#pragma once

#include "component/engine/advice.hpp"

// Open MPI's parameter system, as the component and godwit-info both use it. It needs no MPI job.

namespace godwit::ompi {

// The Open MPI that this code was compiled against: "5.0.7".
std::string built_for();
// Empty if the text starts with that release. Otherwise says what is wrong, and the cure.
std::string explain_mismatch(std::string_view release);

// For a program that never calls MPI_Init. Reads the environment and the parameter files.
void start_without_mpi();

void register_parameters();
Parameters read_parameters();

// All that the environment and the parameter files set, whether or not anything knows the name:
// MCA parameters, and UCX's variables. Where several places set a name, the one that wins.
std::vector<Setting> settings_in_force();

}  // namespace godwit::ompi
