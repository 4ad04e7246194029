#include "tests/mpi/job.hpp"

#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <stdexcept>
#include <thread>

namespace mpi_tests {

Job job;

namespace {

// Ready-made, since the signal handler can format nothing.
std::array<char, 256> hang_report{};
std::array<char, 256> last_note{};

void report_hang(int /*signal*/) {
    for (const char* text : {static_cast<const char*>(hang_report.data()),
                             static_cast<const char*>(last_note.data()), "\n"}) {
        if (write(STDERR_FILENO, text, std::strlen(text)) < 0) break;
    }
    _exit(3);
}

void signal_ring(int to, int from, int tag) {
    MPI_Sendrecv(nullptr, 0, MPI_BYTE, to, tag, nullptr, 0, MPI_BYTE, from, tag, job.control,
                 MPI_STATUS_IGNORE);
}

}  // namespace

void start_job() {
    int provided = 0;
    MPI_Init_thread(nullptr, nullptr, job.threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE,
                    &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &job.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &job.size);
    job.left = (job.rank + job.size - 1) % job.size;
    job.right = (job.rank + 1) % job.size;
    job.comm = MPI_COMM_WORLD;
    if (job.threads && provided != MPI_THREAD_MULTIPLE) {
        std::fputs("this MPI does not provide MPI_THREAD_MULTIPLE\n", stderr);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    MPI_Comm_dup(MPI_COMM_WORLD, &job.control);
}

void watch(const std::string& activity) {
    std::snprintf(hang_report.data(), hang_report.size(), "HUNG for %u s on rank %d: %s ",
                  job.timeout_seconds, job.rank, activity.c_str());
    set_note("");
    std::signal(SIGALRM, report_hang);
    alarm(job.timeout_seconds);
}

void set_note(const std::string& text) {
    std::snprintf(last_note.data(), last_note.size(), "%s", text.c_str());
}

std::string current_note() { return last_note.data(); }

std::vector<std::size_t> typical_sizes() {
    if (job.light) return {0, 700, 70'001};
    return {0, 1, 24, 700, 5'003, 20'011, 70'001, 300'007, 2'200'013};
}

void await_receiver() { signal_ring(job.left, job.right, 1); }

void await_sender() { signal_ring(job.right, job.left, 2); }

void Meeting::attend() {
    if (!file_.put('.').flush()) throw std::runtime_error("cannot write to the meeting's file");
    arrivals_due_ += parties_;
    while (file_.seekp(0, std::ios::end).tellp() < arrivals_due_) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
}

void progress_for(std::chrono::steady_clock::duration duration) {
    constexpr int unused_tag = 3;
    const auto end = std::chrono::steady_clock::now() + duration;
    int found = 0;
    do {
        MPI_Iprobe(MPI_ANY_SOURCE, unused_tag, job.control, &found, MPI_STATUS_IGNORE);
    } while (std::chrono::steady_clock::now() < end);
}

}  // namespace mpi_tests
