#pragma once

#include <mpi.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <fstream>
#include <string>
#include <vector>

#include "tests/mpi/buffer.hpp"

#include "base/error.hpp"

namespace mpi_tests {

// Most cases treat the ranks as a ring: each sends to its right and receives from its left. That
// works for any number of ranks, and with one it tests sends to self.
struct Job {
    int rank = 0;
    int size = 1;
    int left = 0;
    int right = 0;
    MPI_Comm comm = MPI_COMM_NULL;     // the case's own; it must leave no message there
    MPI_Comm control = MPI_COMM_NULL;  // for signals between ranks

    bool light = false;
    bool threads = false;
    std::uint64_t seed = 1;
    unsigned timeout_seconds = 60;
    unsigned soak_seconds = 0;
    std::size_t unexpected_limit = std::size_t{64} << 20;
};

extern Job job;

using godwit::concat;

// Calls MPI_Init_thread and fills in the ranks and the control communicator.
void start_job();

// Ends the process, naming `activity` and the last note, unless called again within the timeout.
void watch(const std::string& activity);

// What the case is doing, for the report of a failure or a hang. Main thread only.
void set_note(const std::string& text);
std::string current_note();
template <class... Parts>
void note(const Parts&... parts) {
    set_note(concat(parts...));
}

template <class Amount>
Amount scaled(Amount light, Amount full) {
    return job.light ? light : full;
}

// A few sizes that take different paths: empty, inline, eager, fragmented and rendezvous.
std::vector<std::size_t> typical_sizes();

// Returns once the right neighbour has got here: what it posted before is then waiting.
void await_receiver();
// Returns once the left neighbour has got here: what it sent before is then unexpected.
void await_sender();

// The seed of the message that `sender` sends as its `serial`th in a case.
inline std::uint64_t seed_of(int sender, std::uint64_t serial = 0) {
    return serial * 65536 + static_cast<unsigned>(sender);
}

// A barrier without MPI. Each party appends one byte to a file that starts empty or missing.
class Meeting {
public:
    Meeting(const std::string& path, int parties) : file_(path, std::ios::app), parties_(parties) {}
    void attend();

private:
    std::ofstream file_;
    int parties_;
    int arrivals_due_ = 0;
};

// Keeps calling into MPI.
void progress_for(std::chrono::steady_clock::duration duration);

}  // namespace mpi_tests
