#include "contrib/benchmark/pattern.hpp"

namespace godwit::benchmark {
namespace {

double barrier(const Trial& trial) {
    return trial.time_per(1, [](std::size_t) { MPI_Barrier(MPI_COMM_WORLD); });
}

// The root moves on each round, so that one broadcast cannot run ahead into the next.
double broadcast(const Trial& trial) {
    Stamp* data = trial.outgoing(trial.size);
    return trial.time_per(1, [&](std::size_t round) {
        const int root = static_cast<int>(round % trial.ranks);
        if (trial.rank == root) write_payload(data, trial.size, round);
        MPI_Bcast(data, trial.count(), MPI_BYTE, root, MPI_COMM_WORLD);
        if (trial.rank != root) check_payload(data, trial.size, round);
    });
}

double all_reduce(const Trial& trial) {
    const std::size_t words = trial.size / sizeof(std::uint64_t);
    const std::size_t bytes = words * sizeof(std::uint64_t);
    Stamp* out = trial.outgoing(bytes);
    Stamp* in = trial.incoming(bytes);
    return trial.time_per(1, [&](std::size_t round) {
        write_payload(out, bytes, round % 2 + 1);
        MPI_Allreduce(out, in, static_cast<int>(words), MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
        // No byte carries into the next while there are fewer than 128 ranks.
        check_payload(in, bytes, (round % 2 + 1) * trial.ranks);
    });
}

double all_to_all(const Trial& trial) {
    const std::size_t bytes = trial.size * trial.ranks;
    Stamp* out = trial.outgoing(bytes);
    Stamp* in = trial.incoming(bytes);
    return trial.time_per(1, [&](std::size_t round) {
        write_payload(out, bytes, round);
        MPI_Alltoall(out, trial.count(), MPI_BYTE, in, trial.count(), MPI_BYTE, MPI_COMM_WORLD);
        check_payload(in, bytes, round);
    });
}

double gather(const Trial& trial) {
    Stamp* out = trial.outgoing(trial.size);
    Stamp* in = trial.incoming(trial.size * trial.ranks);
    return trial.time_per(1, [&](std::size_t round) {
        const int root = static_cast<int>(round % trial.ranks);
        write_payload(out, trial.size, round);
        MPI_Gather(out, trial.count(), MPI_BYTE, in, trial.count(), MPI_BYTE, root, MPI_COMM_WORLD);
        if (trial.rank == root) check_payload(in, trial.size * trial.ranks, round);
    });
}

double scatter(const Trial& trial) {
    Stamp* out = trial.outgoing(trial.size * trial.ranks);
    Stamp* in = trial.incoming(trial.size);
    return trial.time_per(1, [&](std::size_t round) {
        const int root = static_cast<int>(round % trial.ranks);
        if (trial.rank == root) write_payload(out, trial.size * trial.ranks, round);
        MPI_Scatter(out, trial.count(), MPI_BYTE, in, trial.count(), MPI_BYTE, root,
                    MPI_COMM_WORLD);
        check_payload(in, trial.size, round);
    });
}

double reduce_scatter(const Trial& trial) {
    const std::vector shares(trial.ranks, trial.count());
    Stamp* out = trial.outgoing(trial.size * trial.ranks);
    Stamp* in = trial.incoming(trial.size);
    return trial.time_per(1, [&](std::size_t round) {
        write_payload(out, trial.size * trial.ranks, round);
        MPI_Reduce_scatter(out, in, shares.data(), MPI_BYTE, MPI_BOR, MPI_COMM_WORLD);
        check_payload(in, trial.size, round);
    });
}

}  // namespace

std::vector<Pattern> collective_patterns() {
    return {
        {"barrier", &pair_job, barrier, {0}, false},
        {"bcast", &pair_job, broadcast, {8, 100000}},
        {"allreduce", &pair_job, all_reduce, {8, 8192, 1 << 20}},
        {"alltoall", &pair_job, all_to_all, {256, 65536}},
        {"crowd-barrier", &crowd_job, barrier, {0}, false},
        {"crowd-allreduce", &crowd_job, all_reduce, {8, 65536}},
        {"crowd-alltoall", &crowd_job, all_to_all, {1000}},
        {"gather", &pair_job, gather, {}},
        {"scatter", &pair_job, scatter, {}},
        {"reduce-scatter", &pair_job, reduce_scatter, {}},
        {"crowd-gather", &crowd_job, gather, {}},
        {"crowd-scatter", &crowd_job, scatter, {}},
        {"crowd-reduce-scatter", &crowd_job, reduce_scatter, {}},
    };
}

}  // namespace godwit::benchmark
