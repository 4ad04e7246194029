// The MPI side of the Soft-RoCE cases that the MPI suite cannot hold, because they need faults,
// limits or long pauses.
#include <mpi.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <iostream>
#include <map>
#include <optional>
#include <thread>

#include "tests/mpi/buffer.hpp"
#include "tests/mpi/variables.hpp"

namespace {

using namespace std::chrono_literals;
using mpi_tests::Buffer;

constexpr const char* usage = "usage: godwit-lab-job [--counters] [CASE ARGUMENT]...";
constexpr std::size_t mebibyte = std::size_t{1} << 20;

int own_rank = 0;
int ranks = 0;

void require(bool holds, const std::string& problem) {
    if (holds) return;
    std::cerr << "WRONG on rank " << own_rank << ": " << problem << '\n';
    MPI_Abort(MPI_COMM_WORLD, 99);
}

// A guest has one CPU, which the other jobs of a case need too.
void wait_gently(MPI_Request& request) {
    for (int done = 0; MPI_Test(&request, &done, MPI_STATUS_IGNORE), done == 0;) {
        std::this_thread::sleep_for(1ms);
    }
}

// A message to a peer and one from it, under way from construction.
class Swap {
public:
    Swap(std::size_t size, int to, int from, std::uint64_t serial)
        : expected_(serial * 1024 + static_cast<unsigned>(from)),
          out_(Buffer::filled(size, serial * 1024 + static_cast<unsigned>(own_rank))),
          in_(size),
          receive_(in_.post(MPI_Irecv, from, 0, MPI_COMM_WORLD)),
          send_(out_.post(MPI_Isend, to, 0, MPI_COMM_WORLD)) {}

    void finish() {
        wait_gently(receive_);
        wait_gently(send_);
        const std::string fault = in_.fault(expected_);
        require(fault.empty(), fault);
    }

private:
    std::uint64_t expected_;
    Buffer out_;
    Buffer in_;
    MPI_Request receive_;
    MPI_Request send_;
};

Swap swap_with_peer(std::size_t size, std::uint64_t serial) {
    return {size, 1 - own_rank, 1 - own_rank, serial};
}

// Every pair swaps messages of many sizes. Buffers are kept, so that each has an address of its
// own.
void exchange(const std::string& largest_mebibytes) {
    const std::size_t largest = std::stoul(largest_mebibytes) * mebibyte;
    std::vector<Swap> kept;
    for (int step = 1; step < ranks; ++step) {
        for (const std::size_t size : {0UL, 8UL, 5000UL, largest / 8, largest / 8, largest / 8,
                                       largest / 8, largest, largest / 8}) {
            const int from = (own_rank + ranks - step) % ranks;
            kept.emplace_back(size, (own_rank + step) % ranks, from, kept.size()).finish();
        }
    }
}

// The same two buffers, over and over. The argument is "ROUNDSxBYTES".
void ping_pong(const std::string& rounds_and_size) {
    std::size_t used = 0;
    const unsigned long rounds = std::stoul(rounds_and_size, &used);
    const std::size_t size = std::stoul(rounds_and_size.substr(used + 1));
    Buffer out = Buffer::filled(size, 1);
    Buffer in(size);
    for (unsigned long round = 0; round < rounds; ++round) {
        if (own_rank == 0) out.call(MPI_Send, 1, 0, MPI_COMM_WORLD);
        in.call(MPI_Recv, 1 - own_rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (own_rank == 1) out.call(MPI_Send, 0, 0, MPI_COMM_WORLD);
    }
    require(in.fault(1).empty(), "the last message differs");
}

// Writes rank 1's process id to `ready_file` once traffic flows, and goes on until the job is
// ended.
void endless(const std::string& ready_file) {
    int pid = getpid();
    MPI_Bcast(&pid, 1, MPI_INT, 1, MPI_COMM_WORLD);
    for (std::uint64_t serial = 0;; ++serial) {
        swap_with_peer(serial % 2 == 0 ? 8 : 70'000, serial).finish();
        if (serial == 2 && own_rank == 0) std::ofstream(ready_file) << pid << '\n';
        std::this_thread::sleep_for(50ms);
    }
}

// Rank 1 makes no MPI call while rank 0 connects and sends more than any window holds.
void peer_computes(const std::string& seconds) {
    if (own_rank == 1) std::this_thread::sleep_for(std::chrono::seconds(std::stoul(seconds)));
    constexpr std::uint64_t count = 600;
    std::vector<Swap> swaps;
    swaps.reserve(count);
    for (std::uint64_t serial = 0; serial < count; ++serial) {
        swaps.push_back(swap_with_peer(serial % 300 == 0 ? 70'000 : 100, serial));
    }
    for (Swap& swap : swaps) swap.finish();
}

// `outage` makes rank 0's link drop what it sends, for a while. Rank 0 is in MPI_Finalize by then,
// and from there must repeat both its message and its acknowledgement.
void finalize_in_outage(const std::string& outage) {
    swap_with_peer(8, 0).finish();
    // NOLINTNEXTLINE(cert-env33-c,concurrency-mt-unsafe): the command is the case's own
    if (own_rank == 0) require(std::system(outage.c_str()) == 0, "the outage did not start");
    if (own_rank == 1) std::this_thread::sleep_for(500ms);
    swap_with_peer(8, 1).finish();
}

}  // namespace

int main(int argc, char** argv) {
    const std::map<std::string, void (*)(const std::string&)> cases{
        {"exchange", exchange},
        {"ping-pong", ping_pong},
        {"endless", endless},
        {"peer-computes", peer_computes},
        {"finalize-in-outage", finalize_in_outage}};
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &own_rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    std::optional<mpi_tests::PerformanceVariables> variables;
    for (int i = 1; i < argc; i += 2) {
        if (argv[i] == std::string("--counters")) {
            variables.emplace();
            ++i;
        }
        require(i + 1 < argc && cases.contains(argv[i]), usage);
        cases.at(argv[i])(argv[i + 1]);
    }
    if (variables && own_rank == 0) {
        for (const auto& [name, value] : variables->read()) {
            if (value != 0) std::cout << name << ' ' << value << '\n';
        }
    }
    variables.reset();
    MPI_Finalize();
}
