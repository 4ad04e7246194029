#pragma once

#include <array>
#include <cstdint>
#include <stdexcept>

#include "tests/mpi/job.hpp"

namespace mpi_tests {

struct TrafficPlan {
    std::uint64_t seed;
    int messages_per_rank;
    int largest_power_of_two;
};

// Sends seeded random messages between all ranks, and receives them by every means that MPI has.
// Throws std::runtime_error if a byte, an envelope or the order is wrong. Collective; nothing else
// may use the communicators meanwhile.
void run_random_traffic(const TrafficPlan& plan, const std::array<MPI_Comm, 2>& comms);

}  // namespace mpi_tests
