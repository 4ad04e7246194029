// Runs every case on every rank of one job. Rank 0 prints the verdicts; any rank prints its own
// failures.
#include <getopt.h>

#include <atomic>
#include <iostream>
#include <thread>

#include "tests/mpi/checks.hpp"

namespace mpi_tests {

void expect_envelope(const MPI_Status& status, int source, int tag, std::size_t size) {
    EXPECT_EQ(status.MPI_SOURCE, source);
    EXPECT_EQ(status.MPI_TAG, tag);
    EXPECT_EQ(bytes_in(status), size);
    EXPECT_FALSE(was_cancelled(status));
}

namespace {

// All ranks make their ring messages in the same order, so they agree on the serial numbers.
std::uint64_t next_serial = 0;

}  // namespace

RingMessage::RingMessage(std::size_t size, int message_tag, Layout sent, Layout received)
    : tag(message_tag),
      serial(next_serial++),
      out(Buffer::filled(size, seed_of(job.rank, serial), sent)),
      in(size, received) {}

void RingMessage::renew() {
    serial = next_serial++;
    out.fill(seed_of(job.rank, serial));
    in.blank();
}

void RingMessage::expect_arrived(const MPI_Status& status) const {
    expect_envelope(status, job.left, tag, out.size());
    EXPECT_EQ(in.fault(seed_of(job.left, serial), out.size()), "");
}

void RingMessage::finish() {
    expect_arrived(wait(receive));
    EXPECT_FALSE(was_cancelled(wait(send)));
}

void RingMessage::exchange() {
    post_receive();
    post_send();
    finish();
}

namespace {

constexpr const char* usage =
    R"(usage: mpirun -np N godwit-mpi-tests [OPTION]... [--gtest_filter=...]
  --light           few and small messages, for slow transports; leaves out the Heavy* suites
  --threads         ask for MPI_THREAD_MULTIPLE, which the Threads suite needs
  --soak SECONDS    run only random traffic, for that long
  --seed N          the seed of all random cases (default 1)
  --timeout SECONDS when a case counts as hung (default 60)
  --unexpected-limit BYTES  the budget that HeavyFlood holds the receiver to (default 64 MiB)
  --verbose         name each case that passes, with its time
)";

bool verbose = false;

bool read_options(int argc, char** argv) try {
    const std::array<option, 8> options{{{"light", no_argument, nullptr, 'l'},
                                         {"threads", no_argument, nullptr, 't'},
                                         {"verbose", no_argument, nullptr, 'v'},
                                         {"soak", required_argument, nullptr, 'k'},
                                         {"seed", required_argument, nullptr, 's'},
                                         {"timeout", required_argument, nullptr, 'w'},
                                         {"unexpected-limit", required_argument, nullptr, 'u'}}};
    for (;;) {
        switch (getopt_long(argc, argv, "", options.data(), nullptr)) {
            case 'l': job.light = true; break;
            case 't': job.threads = true; break;
            case 'v': verbose = true; break;
            case 'k': job.soak_seconds = std::stoul(optarg); break;
            case 's': job.seed = std::stoull(optarg); break;
            case 'w': job.timeout_seconds = std::stoul(optarg); break;
            case 'u': job.unexpected_limit = std::stoull(optarg); break;
            case -1: return optind == argc;
            default: return false;
        }
    }
} catch (const std::logic_error&) {
    return false;
}

class FailurePrinter : public testing::EmptyTestEventListener {
public:
    static inline std::atomic<int> failures = 0;

private:
    void OnTestStart(const testing::TestInfo& test) override {
        name_ = std::string(test.test_suite_name()) + '.' + test.name();
    }

    void OnTestPartResult(const testing::TestPartResult& result) override {
        if (!result.failed()) return;
        std::ostringstream text;
        text << "FAIL on rank " << job.rank << ": " << name_ << ' ' << current_note() << " (seed "
             << job.seed << ")\n"
             << result << '\n';
        std::cerr << text.str();
        // After a fatal failure this rank is out of step with the others.
        if (++failures == 10 || result.fatally_failed()) MPI_Abort(MPI_COMM_WORLD, 1);
    }

    std::string name_ = "outside the cases";
};

// Keeps the ranks in step from case to case, and counts the verdicts.
class Referee : public testing::EmptyTestEventListener {
public:
    Referee() { MPI_Comm_dup(MPI_COMM_WORLD, &spare_comm_); }

    int passed = 0;
    int failed = 0;
    int skipped = 0;

private:
    void OnTestStart(const testing::TestInfo& test) override {
        name_ = std::string(test.test_suite_name()) + '.' + test.name();
        next_serial = 0;
        watch(name_);
    }

    void OnTestEnd(const testing::TestInfo& test) override {
        note("(waiting for the other ranks)");
        int bad = test.result()->Failed() ? 1 : 0;
        MPI_Allreduce(MPI_IN_PLACE, &bad, 1, MPI_INT, MPI_MAX, job.control);
        const bool skip = test.result()->Skipped();
        ++(bad != 0 ? failed : skip ? skipped : passed);
        if (job.rank == 0 && (bad != 0 || verbose)) {
            std::cout << (bad != 0 ? "FAIL "
                          : skip   ? "skip "
                                   : "ok   ")
                      << name_ << " (" << test.result()->elapsed_time() << " ms)\n"
                      << std::flush;
        }
        refuse_stray_messages();
    }

    // Cases take turns on two communicators, so nothing found here is from the next case.
    void refuse_stray_messages() {
        int found = 0;
        MPI_Status stray{};
        MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, job.comm, &found, &stray);
        if (found != 0) {
            std::cerr << "FAIL on rank " << job.rank << ": " << name_ << " left a message from "
                      << stray.MPI_SOURCE << " with tag " << stray.MPI_TAG << '\n';
            MPI_Abort(MPI_COMM_WORLD, 1);
        }
        std::swap(job.comm, spare_comm_);
    }

    std::string name_;
    MPI_Comm spare_comm_ = MPI_COMM_NULL;
};

// Rank 0 frees its requests, datatypes and communicator and enters MPI_Finalize, all before the
// last rank posts a receive.
void finalize_with_sends_in_flight() {
    watch("MPI_Finalize with sends in flight");
    MPI_Comm comm = MPI_COMM_NULL;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    const int last = job.size - 1;
    std::vector<Buffer> in_flight;
    if (job.rank == last) std::this_thread::sleep_for(std::chrono::milliseconds(30));
    for (const std::size_t size : typical_sizes()) {
        for (const Layout layout : layouts) {
            if (job.rank == 0) {
                Buffer& out = in_flight.emplace_back(Buffer::filled(size, size, layout));
                MPI_Request request = out.post(MPI_Isend, last, 0, comm);
                MPI_Request_free(&request);
                out.free_type();
            }
            if (job.rank == last) {
                Buffer in(size, layout);
                in.call(MPI_Recv, 0, 0, comm, MPI_STATUS_IGNORE);
                EXPECT_EQ(in.fault(size), "");
            }
        }
    }
    MPI_Comm_free(&comm);
    MPI_Finalize();
}

std::string default_filter() {
    if (job.soak_seconds > 0) return "Soak.*";
    return job.light ? "-Heavy*:Soak.*" : "-Soak.*";
}

int run_cases() {
    if (GTEST_FLAG_GET(filter) == "*") GTEST_FLAG_SET(filter, default_filter());
    Referee referee;
    auto& listeners = testing::UnitTest::GetInstance()->listeners();
    listeners.Append(&referee);
    const bool all_passed = RUN_ALL_TESTS() == 0;
    listeners.Release(&referee);
    finalize_with_sends_in_flight();
    if (job.rank == 0) {
        std::cout << referee.passed << " passed, " << referee.failed << " failed, "
                  << referee.skipped << " skipped\n";
    }
    return all_passed && referee.passed > 0 && referee.failed == 0 ? 0 : 1;
}

}  // namespace
}  // namespace mpi_tests

int main(int argc, char** argv) {
    using namespace mpi_tests;
    testing::InitGoogleTest(&argc, argv);
    if (!read_options(argc, argv)) {
        std::cerr << usage;
        return 2;
    }
    if (GTEST_FLAG_GET(list_tests)) return RUN_ALL_TESTS();
    auto& listeners = testing::UnitTest::GetInstance()->listeners();
    delete listeners.Release(listeners.default_result_printer());
    listeners.Append(new FailurePrinter);

    watch("MPI_Init");
    start_job();
    MPI_Comm parent = MPI_COMM_NULL;
    MPI_Comm_get_parent(&parent);
    int status = 0;
    if (parent == MPI_COMM_NULL) {
        status = run_cases();
    } else {
        watch("a spawned child");
        run_spawned_child(parent);
        MPI_Finalize();
    }
    return FailurePrinter::failures > 0 ? 1 : status;
}
