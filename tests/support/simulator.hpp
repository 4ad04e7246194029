#pragma once

#include <cstdint>

namespace godwit::test {

struct SimulationResult {
    std::uint64_t trace = 0;  // a hash of every packet's route, label and length, in order
    std::uint64_t received = 0;
    std::uint64_t cancelled = 0;
    std::uint64_t rma_bytes = 0;
    std::uint64_t denials = 0;
    std::uint64_t trades = 0;
};

// Runs a random MPI program on several engines, with settings, transports, faults and a schedule
// that follow from the seed alone. Throws unless every message arrives once, whole and in MPI's
// order, every operation ends, and nothing is left behind.
SimulationResult simulate(std::uint64_t seed);

}  // namespace godwit::test
