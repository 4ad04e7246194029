// What a job asks of the kernel. This program's sched_yield and prctl take the place of libc's.
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdarg>
#include <fstream>
#include <iostream>

#include "tests/mpi/scenarios/scenario.hpp"

namespace mpi_tests {
namespace {

thread_local long yields = 0;
std::atomic<double> extra_seconds_a_yield = 0;
std::atomic<bool> prints_tracers = false;

void print_tracer(unsigned long process) {
    std::string name = process == 0 ? "nobody" : "anybody";
    std::ifstream(concat("/proc/", process, "/comm")) >> name;
    std::cout << "tracer: " + name + '\n' << std::flush;
}

void run_tracers(const Arguments& arguments) {
    prints_tracers = true;
    start_job();
    exchange_traffic();
    MPI_Comm other_job = MPI_COMM_NULL;
    MPI_Comm_get_parent(&other_job);
    if (!arguments.empty()) other_job = spawn_one("tracers");
    if (other_job == MPI_COMM_NULL) return;
    MPI_Barrier(other_job);
    MPI_Comm_disconnect(&other_job);
}

// The times that this thread lost its core although it could have run on. A yield may be one.
long involuntary_switches() {
    rusage usage{};
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nivcsw;
}

// Gives the number of MPI calls that found nothing.
long receive_by(const std::string& way, int& value) {
    MPI_Request request = MPI_REQUEST_NULL;
    int done = 0;
    long polls = 0;
    for (; way == "MPI_Iprobe" && done == 0; polls += 1 - done) {
        MPI_Iprobe(job.left, 0, job.comm, &done, MPI_STATUS_IGNORE);
    }
    if (way == "MPI_Recv" || way == "MPI_Iprobe") {
        MPI_Recv(&value, 1, MPI_INT, job.left, 0, job.comm, MPI_STATUS_IGNORE);
    } else {
        MPI_Irecv(&value, 1, MPI_INT, job.left, 0, job.comm, &request);
    }
    if (way == "MPI_Waitall") wait_all({&request, 1});
    for (; request != MPI_REQUEST_NULL; polls += 1 - done) {
        MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    }
    return polls;
}

template <class Number>
Number median(std::vector<Number> numbers) {
    std::ranges::nth_element(numbers, numbers.begin() + numbers.size() / 2);
    return numbers[numbers.size() / 2];
}

// A ping-pong that spans several time slices and periods of a quota. The times are only shown.
void play_ping_pong(const std::string& way, bool own_cores) {
    constexpr double least_seconds = 0.1;
    constexpr std::size_t least_rounds = 300;
    constexpr long most_polls = 2000;  // of some 25 ns each
    std::vector<double> microseconds;
    std::vector<long> polls;
    std::vector<long> yields_per_round;
    long preemptions = -involuntary_switches();
    const auto start = std::chrono::steady_clock::now();
    for (int more = 1; more != 0;) {
        const double before = seconds_since(start);
        const long yields_before = yields;
        more = before < least_seconds || polls.size() < least_rounds ? 1 : 0;
        if (job.rank == 0) MPI_Send(&more, 1, MPI_INT, 1, 0, job.comm);
        polls.push_back(receive_by(way, more));
        if (job.rank == 1) MPI_Send(&more, 1, MPI_INT, 0, 0, job.comm);
        microseconds.push_back((seconds_since(start) - before) / 2 * 1e6);
        preemptions -= yields_per_round.emplace_back(yields - yields_before);
    }
    preemptions += involuntary_switches();
    const auto rounds = static_cast<long>(polls.size());
    const double mean = seconds_since(start) / static_cast<double>(2 * rounds) * 1e6;
    if (job.rank == 0) {
        std::cout << way << ": median " << median(microseconds) << " us and mean " << mean
                  << " us a message\n";
    }
    require(preemptions < rounds / 10, way, " spun to the end of its time slice in ", preemptions,
            " of ", rounds, " waits");
    require(median(polls) < most_polls, way, " was called ", median(polls), " times a message");
    require(!own_cores || median(yields_per_round) == 0, way, " gives up a core that is its own");
}

// Where system calls are slow, a yield that runs nobody else takes as long as a switch elsewhere.
void wait_with_slow_yields() {
    extra_seconds_a_yield = 5e-6;
    std::vector<long> polls(200);
    for (long& count : polls) {
        int found = 0;
        for (const long before = yields; yields == before; ++count) {
            MPI_Iprobe(job.left, 1, job.comm, &found, MPI_STATUS_IGNORE);
        }
    }
    require(median(polls) > 1000, "yields a core that is its own every ", median(polls), " polls");
}

void run_crowded(const Arguments& arguments) {
    start_job();
    require(job.size == 2, "needs 2 ranks");
    if (arguments.at(0) == "move") {
        int core = sched_getcpu();
        MPI_Bcast(&core, 1, MPI_INT, 0, job.control);
        cpu_set_t only{};
        CPU_SET(core, &only);
        require(sched_setaffinity(0, sizeof only, &only) == 0, "cannot move to core ", core);
    }
    for (const char* way : {"MPI_Recv", "MPI_Waitall", "MPI_Test", "MPI_Iprobe"}) {
        play_ping_pong(way, arguments[0] == "alone");
    }
    if (arguments[0] == "alone") wait_with_slow_yields();
}

}  // namespace

std::vector<Scenario> kernel_call_scenarios() {
    return {
        {"tracers", "[spawn]: prints whom each rank allows to trace it", run_tracers},
        {"crowded", "move|stay|alone: two ranks yield a shared core, and keep their own",
         run_crowded},
    };
}

}  // namespace mpi_tests

extern "C" [[gnu::visibility("default")]] int sched_yield() noexcept {
    ++mpi_tests::yields;
    const auto start = std::chrono::steady_clock::now();
    while (mpi_tests::seconds_since(start) < mpi_tests::extra_seconds_a_yield) {
    }
    return static_cast<int>(syscall(SYS_sched_yield));
}

extern "C" [[gnu::visibility("default")]] int prctl(int option, ...) noexcept {
    std::array<unsigned long, 4> words{};
    std::va_list list;
    va_start(list, option);
    for (unsigned long& word : words) word = va_arg(list, unsigned long);
    va_end(list);
    if (option == PR_SET_PTRACER && mpi_tests::prints_tracers) mpi_tests::print_tracer(words[0]);
    return static_cast<int>(syscall(SYS_prctl, option, words[0], words[1], words[2], words[3]));
}
