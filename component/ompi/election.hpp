#pragma once

#include <string>

namespace godwit::ompi {

// True for one of the job's ranks that ask about a topic, and for it only once. Where the launcher
// has no name service, each rank is elected once. For Open MPI 4.1 only.
bool is_elected(const std::string& topic);

}  // namespace godwit::ompi
