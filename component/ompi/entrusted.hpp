#pragma once

namespace godwit::ompi {

// Open MPI's functions finish a complete request without the lock. After this, those for lists put
// off another thread's cancel of a complete persistent send until they return. Those for one
// request are never given a send that a cancel could still reach.
void guard_waits_from_cancels();
// Undoes that, and any later change to the table of functions.
void restore_original_waits();

}  // namespace godwit::ompi
