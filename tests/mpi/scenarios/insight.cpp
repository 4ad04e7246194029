// What a job shows of itself.
#include <functional>
#include <iostream>
#include <map>
#include <thread>

#include "tests/mpi/scenarios/scenario.hpp"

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
        [&] { with_receive([](auto& request, int&) {
                  wait_all({&request, 1});
              }); },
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
        std::this_thread::sleep_for(std::chrono::duration<double>(std::stod(arguments.at(0))));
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

using Variables = std::map<std::string, std::uint64_t>;

Variables read_variables() {
    const std::string prefix = "pml_godwit_";
    Variables values;
    MPI_T_pvar_session session = MPI_T_PVAR_SESSION_NULL;
    MPI_T_pvar_session_create(&session);
    int count = 0;
    MPI_T_pvar_get_num(&count);
    for (int index = 0; index < count; ++index) {
        std::array<char, 256> text{};
        int length = text.size();
        int continuous = 0;
        const int found =
            MPI_T_pvar_get_info(index, text.data(), &length, nullptr, nullptr, nullptr, nullptr,
                                nullptr, nullptr, nullptr, nullptr, &continuous, nullptr);
        const std::string name = text.data();
        if (found != MPI_SUCCESS || !name.starts_with(prefix)) continue;
        MPI_T_pvar_handle handle = MPI_T_PVAR_HANDLE_NULL;
        require(MPI_T_pvar_handle_alloc(session, index, nullptr, &handle, &length) == MPI_SUCCESS &&
                    continuous != 0 &&
                    MPI_T_pvar_read(session, handle, &values[name.substr(prefix.size())]) ==
                        MPI_SUCCESS,
                "cannot read ", name);
        MPI_T_pvar_handle_free(session, &handle);
    }
    MPI_T_pvar_session_free(&session);
    return values;
}

// Needs two ranks, and a forced scheme that the argument names.
void run_variables(const Arguments& arguments) {
    int provided = 0;
    MPI_T_init_thread(MPI_THREAD_SINGLE, &provided);
    start_job();
    const std::string scheme = "shm_" + arguments.at(0);
    constexpr std::size_t small = 100;
    constexpr std::size_t large = 1'000'000;
    const auto expect = [](const Variables& wanted, const Variables& since = {}) {
        for (const auto& [name, value] : read_variables()) {
            const std::uint64_t growth = value - (since.empty() ? 0 : since.at(name));
            if (wanted.contains(name)) require(growth == wanted.at(name), name, " is ", growth);
            // Queue depths come and go; all other variables count traffic.
            if (since.empty() || name.starts_with("unexpected") || name.starts_with("posted"))
                continue;
            require(wanted.contains(name) || growth == 0, name, " grew by ", growth);
        }
        for (const auto& [name, value] : wanted)
            require(read_variables().contains(name), "no ", name);
    };
    const Variables before = read_variables();
    OpenTransfers transfers;
    for (const std::size_t size : {small, small, large}) transfers.send(size, job.right);
    transfers.send(small, job.rank);
    await_sender();
    for (int i = 0; i < 2; ++i) transfers.receive(small, job.left);
    transfers.receive(large, job.left);
    transfers.receive(small, job.rank);
    transfers.finish();
    expect({{"shm_eager_messages", 3},
            {"shm_eager_bytes", 2 * small},
            {"shm_rendezvous_messages", 1},
            {"shm_rendezvous_bytes", large},
            {scheme + "_messages", 1},
            {scheme + "_bytes", large},
            {"self_eager_messages", 1},
            {"self_eager_bytes", small}},
           before);

    // Messages to self, because one from the peer could arrive at any time.
    MPI_Barrier(job.control);
    transfers.receive(small, job.left);
    for (int i = 0; i < 2; ++i) transfers.send(large, job.rank);
    progress_for({});
    if (job.rank == 0) expect({{"posted_receives", 1}, {"unexpected_messages", 2}});
    for (int i = 0; i < 2; ++i) transfers.receive(large, job.rank);
    if (job.rank == 1) MPI_Probe(0, MPI_ANY_TAG, job.control, MPI_STATUS_IGNORE);
    await_sender();
    transfers.send(small, job.right);
    transfers.finish();
    MPI_T_finalize();
}

}  // namespace

std::vector<Scenario> insight_scenarios() {
    return {
        {"stalled", "SECONDS: eight ranks wait that long in different calls", run_stalled},
        {"variables", "SCHEME: MPI_T variables count known traffic on two ranks", run_variables},
    };
}

}  // namespace mpi_tests
