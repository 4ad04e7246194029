#pragma once

#include <sys/types.h>

#include <chrono>
#include <string>
#include <vector>

#include "tests/mpi/job.hpp"
#include "tests/support/require.hpp"

namespace mpi_tests {

using Arguments = std::vector<std::string>;

// A whole MPI job, for what one case among many cannot test. It calls start_job itself; the
// program calls MPI_Finalize afterwards. An exception fails the job.
struct Scenario {
    const char* name;
    const char* synopsis;
    void (*run)(const Arguments&);
};

std::vector<Scenario> fault_scenarios();
std::vector<Scenario> load_scenarios();
std::vector<Scenario> insight_scenarios();
std::vector<Scenario> kernel_call_scenarios();

using godwit::test::require;

// Makes these system calls fail with EPERM from now on, as a container's filter would. `names` is
// a comma list.
void deny_system_calls(const std::string& names);

// Checked random traffic of all sizes between all ranks.
void exchange_traffic(std::uint64_t seed = 1);

// Starts a job of one rank that runs a scenario, and gives the intercommunicator.
MPI_Comm spawn_one(std::string scenario);

// A set of sends or receives that stay open until `finish`, which checks the received bytes.
class OpenTransfers {
public:
    void send(std::size_t size, int peer, Layout layout = Layout::contiguous);
    void receive(std::size_t size, int peer, Layout layout = Layout::contiguous);
    void finish();
    void overwrite_buffers();

private:
    std::vector<Buffer> sent_;
    std::vector<Buffer> received_;
    std::vector<MPI_Request> requests_;
};

// Lets one rank stay outside MPI until another wakes it. The constructor is collective.
class Sleeper {
public:
    explicit Sleeper(int rank);
    static void sleep();
    void wake() const;

private:
    pid_t pid_;
};

double seconds_since(std::chrono::steady_clock::time_point start);

}  // namespace mpi_tests
