#pragma once

namespace godwit::ompi {

// Registers the engine's gauges as MPI_T performance variables.
void register_gauges();

}  // namespace godwit::ompi
