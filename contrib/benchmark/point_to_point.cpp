#include <algorithm>
#include <array>

#include "contrib/benchmark/pattern.hpp"

namespace godwit::benchmark {
namespace {

constexpr std::size_t kib = 1024;
constexpr std::size_t mib = 1024 * kib;
constexpr std::size_t widest_window = 64;
constexpr int signal_tag = 30000;

// An empty message that holds the other rank back until `from` is ready.
void signal(const Trial& trial, int from) {
    if (trial.rank == from) return send(nullptr, 0, trial.peer(), signal_tag);
    receive(nullptr, 0, from, signal_tag);
}

void wait_all(MPI_Request* requests, std::size_t count) {
    MPI_Waitall(static_cast<int>(count), requests, MPI_STATUSES_IGNORE);
}

template <bool touch>
double ping_pong(const Trial& trial) {
    Stamp* out = trial.outgoing(trial.size);
    Stamp* in = trial.incoming(trial.size);
    return trial.time_per(2, [&](std::size_t round) {
        for (int turn = 0; turn < 2; ++turn) {
            if (turn == trial.rank) {
                if (touch) write_payload(out, trial.size, round);
                send(out, trial.count(), trial.peer(), 0);
            } else {
                receive(in, trial.count(), trial.peer(), 0);
                if (touch) check_payload(in, trial.size, round);
            }
        }
    });
}

std::size_t window_for(std::size_t size) {
    return std::clamp<std::size_t>(4 * mib / std::max<std::size_t>(size, 1), 2, widest_window);
}

// Untouched, every message uses the same buffer, as in the OSU benchmarks.
template <bool touch>
double stream(const Trial& trial) {
    const std::size_t size = trial.size;
    const std::size_t window = window_for(size);
    const std::size_t step = touch ? size : 0;
    Stamp* memory = trial.outgoing((window - 1) * step + size);
    std::array<MPI_Request, widest_window> requests;
    return trial.time_per(window, [&](std::size_t round) {
        for (std::size_t i = 0; i < window; ++i) {
            Stamp* data = memory + i * step;
            if (trial.rank == 0) {
                if (touch) write_payload(data, size, round + i);
                MPI_Isend(data, trial.count(), MPI_BYTE, 1, 0, MPI_COMM_WORLD, &requests[i]);
            } else {
                MPI_Irecv(data, trial.count(), MPI_BYTE, 0, 0, MPI_COMM_WORLD, &requests[i]);
            }
        }
        wait_all(requests.data(), window);
        signal(trial, 1);
        if (!touch || trial.rank == 0) return;
        for (std::size_t i = 0; i < window; ++i) check_payload(memory + i * step, size, round + i);
    });
}

// No MPI: each core copies half of every message of a stream, within its own memory.
double copy_on_both_cores(const Trial& trial) {
    const std::size_t window = window_for(trial.size);
    const std::size_t half = trial.size / 2;
    const Stamp* from = trial.outgoing(window * half);
    Stamp* to = trial.incoming(window * half);
    return trial.time_per(window, [&](std::size_t) {
        for (std::size_t i = 0; i < window; ++i) std::memcpy(to + i * half, from + i * half, half);
    });
}

// Each rank of a ring swaps a face with both its neighbours.
template <bool touch>
double halo(const Trial& trial) {
    const std::size_t size = trial.size;
    Stamp* out = trial.outgoing(2 * size);
    Stamp* in = trial.incoming(2 * size);
    const std::array neighbours{(trial.rank + trial.ranks - 1) % trial.ranks,
                                (trial.rank + 1) % trial.ranks};
    return trial.time_per(1, [&](std::size_t round) {
        std::array<MPI_Request, 4> requests;
        for (int side = 0; side < 2; ++side) {
            MPI_Irecv(in + side * size, trial.count(), MPI_BYTE, neighbours[1 - side], side,
                      MPI_COMM_WORLD, &requests[side]);
        }
        for (int side = 0; side < 2; ++side) {
            if (touch) write_payload(out + side * size, size, round + side);
            MPI_Isend(out + side * size, trial.count(), MPI_BYTE, neighbours[side], side,
                      MPI_COMM_WORLD, &requests[2 + side]);
        }
        wait_all(requests.data(), requests.size());
        if (!touch) return;
        for (int side = 0; side < 2; ++side) check_payload(in + side * size, size, round + side);
    });
}

// Eight messages each way, started together.
double persistent(const Trial& trial) {
    constexpr int messages = 8;
    const std::size_t size = trial.size;
    Stamp* out = trial.outgoing(messages * size);
    Stamp* in = trial.incoming(messages * size);
    std::array<MPI_Request, std::size_t{2} * messages> requests;
    for (int i = 0; i < messages; ++i) {
        MPI_Recv_init(in + i * size, trial.count(), MPI_BYTE, trial.peer(), i, MPI_COMM_WORLD,
                      &requests[i]);
        MPI_Send_init(out + i * size, trial.count(), MPI_BYTE, trial.peer(), i, MPI_COMM_WORLD,
                      &requests[messages + i]);
    }
    const double seconds = trial.time_per(1, [&](std::size_t round) {
        write_payload(out, messages * size, round);
        MPI_Startall(requests.size(), requests.data());
        wait_all(requests.data(), requests.size());
        check_payload(in, messages * size, round);
    });
    for (MPI_Request& request : requests) MPI_Request_free(&request);
    return seconds;
}

enum class Queue : std::uint8_t { posted, unexpected };

// One side fills a queue with tags 0 to size-1, and the other then asks for them last first.
template <Queue queue, int source>
double deep_queue(const Trial& trial) {
    constexpr int bytes = 8;
    constexpr int filler = queue == Queue::posted ? 1 : 0;
    const std::size_t depth = trial.size;
    Stamp* memory = trial.outgoing(depth * bytes);
    std::vector<MPI_Request> requests(depth);
    return trial.time_per(depth, [&](std::size_t round) {
        if (trial.rank == 0) write_payload(memory, depth * bytes, round);
        if (trial.rank != filler) signal(trial, filler);
        for (std::size_t i = 0; i < depth; ++i) {
            const std::size_t slot = trial.rank == filler ? i : depth - 1 - i;
            const int tag = static_cast<int>(slot);
            if (trial.rank == 0) {
                MPI_Isend(memory + slot * bytes, bytes, MPI_BYTE, 1, tag, MPI_COMM_WORLD,
                          &requests[i]);
            } else {
                MPI_Irecv(memory + slot * bytes, bytes, MPI_BYTE, source, tag, MPI_COMM_WORLD,
                          &requests[i]);
            }
        }
        if (trial.rank == filler) signal(trial, filler);
        wait_all(requests.data(), depth);
        if (trial.rank == 1) check_payload(memory, depth * bytes, round);
        if (queue == Queue::unexpected) signal(trial, 1);
    });
}

// Ping-pong of every other block of doubles; the size counts the bytes that travel.
template <std::size_t block_bytes>
double strided(const Trial& trial) {
    constexpr int block_doubles = block_bytes / sizeof(double);
    const std::size_t blocks = std::max<std::size_t>(trial.size / block_bytes, 1);
    const std::size_t extent = 2 * blocks * block_bytes;
    Stamp* out = trial.outgoing(extent);
    Stamp* in = trial.incoming(extent);
    MPI_Datatype type = MPI_DATATYPE_NULL;
    MPI_Type_vector(static_cast<int>(blocks), block_doubles, 2 * block_doubles, MPI_DOUBLE, &type);
    MPI_Type_commit(&type);
    const double seconds = trial.time_per(2, [&](std::size_t round) {
        for (int turn = 0; turn < 2; ++turn) {
            if (turn == trial.rank) {
                write_payload(out, extent, round);
                MPI_Send(out, 1, type, trial.peer(), 0, MPI_COMM_WORLD);
                continue;
            }
            MPI_Recv(in, 1, type, trial.peer(), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            // One block in each cache line is enough to pull all of them in.
            constexpr std::size_t step = std::max<std::size_t>(2 * block_bytes, 64);
            for (std::size_t at = 0; at < extent; at += step)
                check_payload(in + at, block_bytes, round);
        }
    });
    MPI_Type_free(&type);
    return seconds;
}

}  // namespace

std::vector<Pattern> point_to_point_patterns() {
    const std::vector<std::size_t> all_sizes{0,    8,       33,       200,      1000,   2 * kib,
                                             3000, 8 * kib, 20001,    64 * kib, 150000, 256 * kib,
                                             mib,  3000001, 16 * mib, 64 * mib};
    const std::vector<std::size_t> few_sizes{8, 256, 4 * kib, 32 * kib, 512 * kib, 4 * mib};
    const std::vector<std::size_t> depths{100, 2000};
    return {
        {"pingpong", &pair_job, ping_pong<true>, all_sizes},
        {"stream", &pair_job, stream<true>, all_sizes},
        {"untouched-pingpong", &pair_job, ping_pong<false>, few_sizes},
        {"untouched-stream", &pair_job, stream<false>, few_sizes},
        {"halo", &pair_job, halo<true>, {64, 2 * kib, 20001, 256 * kib}},
        {"untouched-halo", &pair_job, halo<false>, {32 * kib, 2 * mib}},
        {"persistent", &pair_job, persistent, {8, 200}},
        {"queue-posted", &pair_job, deep_queue<Queue::posted, 0>, depths, false},
        {"queue-unexpected", &pair_job, deep_queue<Queue::unexpected, 0>, depths, false},
        {"wildcard-posted", &pair_job, deep_queue<Queue::posted, MPI_ANY_SOURCE>, depths, false},
        {"wildcard-unexpected", &pair_job, deep_queue<Queue::unexpected, MPI_ANY_SOURCE>, depths,
         false},
        {"strided-doubles", &pair_job, strided<8>, {4 * kib, 384000}},
        {"strided-blocks", &pair_job, strided<320>, {16000, 1280000}},
        {"crowd-halo", &crowd_job, halo<true>, {64, 20001}},
        {"limit-memcpy",
         &limits_job,
         copy_on_both_cores,
         {2 * kib, 20001, 256 * kib, mib, 3000001, 16 * mib, 64 * mib}},
    };
}

}  // namespace godwit::benchmark
