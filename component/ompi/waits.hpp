#pragma once

namespace godwit::ompi {

// Makes MPI_Wait, MPI_Waitall, MPI_Test and MPI_Testany poll the engine directly for Godwit's
// requests, and undoes that.
void take_over_waits();
void give_back_waits();

}  // namespace godwit::ompi
