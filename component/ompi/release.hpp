#pragma once

#include <string>

#include "component/engine/envelope.hpp"
#include "component/ompi/open_mpi.hpp"
#include "transports/transport.hpp"

// All that differs between Open MPI's release series, apart from the headers in open_mpi.hpp.

namespace godwit::ompi {

// Open MPI's internal structures change even within a series. While this is not empty, nothing else
// in the component may run but `show_in_any_release`.
std::string release_mismatch();
void show_in_any_release(const std::string& text);

// Fails if the job needs what Godwit cannot give, and starts what Open MPI expects a PML to start.
void prepare_open_mpi(bool progress_threads, bool mpi_threads);
// Fills in the parts of the module that not every series has.
void install_extensions(mca_pml_base_module_t& module);

ContextId context_of(ompi_communicator_t& communicator);
Job this_job();

void publish_address(Bytes address);
Blob fetch_address(ProcessId peer);
std::string host_of(ProcessId process);

// Whether a buffer can lie in a GPU's memory, and the flag by which a convertor tells that it does.
bool has_accelerator();
extern const std::uint32_t device_memory_flag;

// Shows only one of the job's texts on each topic. False if that is left to another rank.
bool show_once(const std::string& topic, const std::string& text);
// For a failure at start-up: mpirun can hang if it kills a rank that is just connecting to it.
void let_other_ranks_connect();
[[noreturn]] void abort_job();

}  // namespace godwit::ompi
