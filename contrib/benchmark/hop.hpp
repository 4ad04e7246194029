#pragma once

#include <fcntl.h>
#include <mpi.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>

#include "base/error.hpp"
#include "base/handles.hpp"

namespace godwit::benchmark {

// Times one cache line's trip between the cores of ranks 0 and 1, without MPI. The time tells which
// placement a sample had, since a hypervisor may move the cores at any moment.
class HopTimer {
public:
    // Collective. An MPI window would start components that slow every later call.
    explicit HopTimer(int rank) : rank_(rank) {
        FileDescriptor file(rank == 0 ? ::memfd_create("hop", 0) : -1);
        if (rank == 0)
            check_system(file && ::ftruncate(file.get(), sizeof(Lines)) == 0,
                         "create shared memory");
        std::array<int, 2> owner{::getpid(), file.get()};
        MPI_Bcast(owner.data(), owner.size(), MPI_INT, 0, MPI_COMM_WORLD);
        if (rank == 1)
            file = FileDescriptor(
                ::open(concat("/proc/", owner[0], "/fd/", owner[1]).c_str(), O_RDWR));
        if (rank < 2) {
            void* start =
                ::mmap(nullptr, sizeof(Lines), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
            check_system(start != MAP_FAILED, "share memory between ranks 0 and 1");
            memory_ = Mapping(static_cast<std::byte*>(start), Unmap{sizeof(Lines)});
        }
        MPI_Barrier(MPI_COMM_WORLD);
    }

    // Collective, and meaningful on rank 0. Lines differ by their home in the last-level cache, and
    // an interrupt may hit one of them, hence the median.
    double nanoseconds() {
        std::array<double, line_count> times{};
        if (memory_) {
            Lines& lines = *reinterpret_cast<Lines*>(memory_.get());
            for (std::size_t i = 0; i < line_count; ++i) times[i] = bounce(lines[i].turn);
            hops_done_ += hops_per_line;
        }
        MPI_Barrier(MPI_COMM_WORLD);
        std::ranges::sort(times);
        return times[line_count / 2];
    }

private:
    static constexpr std::size_t line_count = 15;
    static constexpr std::uint64_t hops_per_line = 64;

    // Spaced so that no prefetcher drags one line along with another.
    struct alignas(256) Line {
        std::atomic<std::uint64_t> turn;
    };
    using Lines = std::array<Line, line_count>;

    double bounce(std::atomic<std::uint64_t>& turn) const {
        const auto await = [&](std::uint64_t hop) {
            while (turn.load(std::memory_order_acquire) < hops_done_ + hop) {
            }
        };
        const auto start = std::chrono::steady_clock::now();
        for (std::uint64_t hop = rank_; hop < hops_per_line; hop += 2) {
            await(hop);
            turn.store(hops_done_ + hop + 1, std::memory_order_release);
        }
        await(hops_per_line);
        const std::chrono::duration<double, std::nano> elapsed =
            std::chrono::steady_clock::now() - start;
        return elapsed.count() / hops_per_line;
    }

    int rank_;
    Mapping memory_;
    std::uint64_t hops_done_ = 0;
};

}  // namespace godwit::benchmark
