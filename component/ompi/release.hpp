#pragma once

#include <string>

#include "component/engine/envelope.hpp"
#include "component/ompi/open_mpi.hpp"
#include "transports/transport.hpp"

// All that differs between Open MPI's release series, apart from the headers in open_mpi.hpp.

namespace godwit::ompi {

ContextId context_of(ompi_communicator_t& communicator);
Job this_job();

void publish_address(Bytes address);
Blob fetch_address(ProcessId peer);
std::string host_of(ProcessId process);

// Through the launcher, which shows only the first text on each topic.
void show_once(const std::string& topic, const std::string& text);
[[noreturn]] void abort_job();

}  // namespace godwit::ompi
