#pragma once

#include <mpi.h>

#include <chrono>
#include <cstddef>
#include <string_view>
#include <vector>

#include "contrib/benchmark/payload.hpp"

namespace godwit::benchmark {

inline void send(const void* data, int bytes, int peer, int tag) {
    MPI_Send(data, bytes, MPI_BYTE, peer, tag, MPI_COMM_WORLD);
}

inline void receive(void* data, int bytes, int peer, int tag) {
    MPI_Recv(data, bytes, MPI_BYTE, peer, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

// One timed run of a pattern, as one rank sees it.
struct Trial {
    int rank;
    int ranks;
    std::size_t size;
    std::size_t rounds;
    // What the rounds should add up to, for a pattern whose rounds vary too much to be counted out.
    double seconds;
    // Kept from run to run, so that page faults fall into the warm-up.
    std::vector<Stamp>& send_memory;
    std::vector<Stamp>& receive_memory;

    int peer() const { return rank ^ 1; }
    int count() const { return static_cast<int>(size); }
    Stamp* outgoing(std::size_t bytes) const { return at_least(send_memory, bytes); }
    Stamp* incoming(std::size_t bytes) const { return at_least(receive_memory, bytes); }

    // The seconds that `work` takes when all ranks start it together.
    template <class Work>
    static double time(Work work) {
        MPI_Barrier(MPI_COMM_WORLD);
        const auto start = std::chrono::steady_clock::now();
        work();
        return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    }

    // The mean seconds of one operation, when each `round(index)` makes that many.
    template <class Round>
    double time_per(std::size_t operations, Round round) const {
        const double total = time([&] {
            for (std::size_t index = 0; index < rounds; ++index) round(index);
        });
        return total / static_cast<double>(rounds * operations);
    }

private:
    static Stamp* at_least(std::vector<Stamp>& memory, std::size_t bytes) {
        if (memory.size() <= bytes) memory.resize(bytes + 1);
        return memory.data();
    }
};

// The kind of MPI job that a pattern needs.
struct Job {
    std::string_view name;
    int thread_level = MPI_THREAD_SINGLE;
    bool any_rank_count = false;
    // Where the scheduler takes part, a sample must span several of its time slices.
    double sample_stretch = 1;
};

inline constexpr Job pair_job{.name = "pair"};
inline constexpr Job limits_job{.name = "limits"};
inline constexpr Job threads_job{
    .name = "threads", .thread_level = MPI_THREAD_MULTIPLE, .sample_stretch = 8};
inline constexpr Job crowd_job{.name = "crowd", .any_rank_count = true, .sample_stretch = 5};

struct Pattern {
    std::string_view name;
    const Job* job;
    // Seconds per message, or per exchange or collective call.
    double (*run)(const Trial&);
    std::vector<std::size_t> sizes;  // with none, it runs only under --sizes
    // Otherwise they are queue depths or thread counts, which --sizes leaves alone.
    bool sizes_are_bytes = true;
};

std::vector<Pattern> point_to_point_patterns();
std::vector<Pattern> collective_patterns();
std::vector<Pattern> call_patterns();
std::vector<Pattern> thread_patterns();

}  // namespace godwit::benchmark
