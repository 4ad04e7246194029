// What a job shows of itself.
#include <algorithm>
#include <functional>
#include <map>

#include "tests/mpi/scenarios/scenario.hpp"
#include "tests/mpi/variables.hpp"

namespace mpi_tests {
namespace {

// Rank 0 keeps every other rank waiting, each in another MPI call.
void run_stalled(const Arguments& arguments) {
    start_job();
    constexpr int tag = 42;
    constexpr int crowd = 500;
    MPI_Comm_set_name(job.comm, "the solver");
    Buffer buffer(1234);
    const auto with_receive = [&](auto complete) {
        MPI_Request request = buffer.post(MPI_Irecv, 0, tag, job.comm);
        int index = 0;
        complete(request, index);
    };
    const auto receive = [&] { buffer.call(MPI_Recv, 0, tag, job.comm, MPI_STATUS_IGNORE); };
    const std::vector<std::function<void()>> waits{
        [&] {
            OpenTransfers transfers;
            for (int i = 0; i < crowd; ++i) transfers.receive(99, 0);
            receive();
            transfers.finish();
        },
        [&] { with_receive([](auto& request, int&) { wait(request); }); },
        [&] { with_receive([](auto& request, int&) { wait_all({&request, 1}); }); },
        [&] {
            with_receive([](auto& request, int& index) {
                MPI_Waitany(1, &request, &index, MPI_STATUS_IGNORE);
            });
        },
        [&] {
            MPI_Probe(0, tag, job.comm, MPI_STATUS_IGNORE);
            receive();
        },
        [&] {
            buffer.call(MPI_Ssend, 0, tag, job.comm);
            receive();
        },
    };
    require(job.size == static_cast<int>(waits.size()) + 2, "needs ", waits.size() + 2, " ranks");
    const int synchronous_sender = static_cast<int>(waits.size());

    Buffer early(56);
    if (job.rank == 0) {
        early.call(MPI_Send, 2, tag + 1, job.comm);
        Meeting(arguments.at(0), 2).attend();
        buffer.call(MPI_Recv, synchronous_sender, tag, job.comm, MPI_STATUS_IGNORE);
        for (int rank = 1; rank < job.size - 1; ++rank) buffer.call(MPI_Send, rank, tag, job.comm);
        OpenTransfers transfers;
        for (int i = 0; i < crowd; ++i) transfers.send(99, 1);
        transfers.finish();
    } else if (job.rank < job.size - 1) {
        waits.at(job.rank - 1)();
    }
    if (job.rank == 2) early.call(MPI_Recv, 0, tag + 1, job.comm, MPI_STATUS_IGNORE);
    MPI_Barrier(job.comm);
}

using Values = std::map<std::string, std::uint64_t>;

// Variables that are not listed must be 0, except those that start with one of `ignored`.
void require_values(Values found, const Values& wanted, const std::vector<std::string>& ignored) {
    for (const auto& [name, value] : wanted) {
        require(found.contains(name), "there is no variable ", name);
        require(found[name] == value, name, " is ", found[name], " and not ", value);
        found.erase(name);
    }
    for (const auto& variable : found) {
        const auto covers = [&](const std::string& start) {
            return variable.first.starts_with(start);
        };
        require(variable.second == 0 || std::ranges::any_of(ignored, covers), variable.first,
                " is ", variable.second);
    }
}

// Needs two ranks, and a forced scheme that the argument names.
void run_variables(const Arguments& arguments) {
    start_job();
    const std::string scheme = "shm_" + arguments.at(0);
    constexpr std::size_t small = 100;
    constexpr std::size_t large = 1'000'000;
    const PerformanceVariables variables;
    OpenTransfers transfers;
    for (const std::size_t size : {small, small, large}) transfers.send(size, job.right);
    transfers.send(small, job.rank);
    for (const std::size_t size : {small, small, large}) transfers.receive(size, job.left);
    transfers.receive(small, job.rank);
    transfers.finish();
    require_values(variables.read(),
                   {{"shm_eager_messages", 2},
                    {"shm_eager_bytes", 2 * small},
                    {"shm_rendezvous_messages", 1},
                    {"shm_rendezvous_bytes", large},
                    {scheme + "_messages", 1},
                    {scheme + "_bytes", large},
                    {"self_eager_messages", 1},
                    {"self_eager_bytes", small}},
                   {"unexpected"});

    // The peer's next message could otherwise arrive at any time.
    MPI_Barrier(job.control);
    if (job.rank == 0) {
        transfers.receive(small, job.left);
        for (int i = 0; i < 2; ++i) transfers.send(large, job.rank);
        progress_for({});
        require_values(variables.read(), {{"posted_receives", 1}, {"unexpected_messages", 2}},
                       {"self", "shm", "unexpected_bytes"});
        for (int i = 0; i < 2; ++i) transfers.receive(large, job.rank);
        MPI_Send(nullptr, 0, MPI_BYTE, 1, 0, job.control);
    } else {
        MPI_Recv(nullptr, 0, MPI_BYTE, 0, 0, job.control, MPI_STATUS_IGNORE);
        transfers.send(small, job.right);
    }
    transfers.finish();
}

void run_counting(const Arguments& arguments) {
    start_job();
    const PerformanceVariables variables;
    exchange_traffic();
    require(variables.read().at(arguments.at(0)) > 0, arguments[0], " is 0");
}

}  // namespace

std::vector<Scenario> insight_scenarios() {
    return {
        {"stalled", "FILE: eight ranks wait in different calls until a byte is appended to FILE",
         run_stalled},
        {"variables", "SCHEME: MPI_T variables count known traffic on two ranks", run_variables},
        {"counting", "NAME: traffic makes this MPI_T variable grow", run_counting},
    };
}

}  // namespace mpi_tests
