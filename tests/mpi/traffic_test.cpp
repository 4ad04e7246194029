// Random traffic, threads, and the cases that need much time or memory.
#include <sys/mman.h>

#include <atomic>
#include <latch>
#include <thread>

#include "tests/mpi/checks.hpp"
#include "tests/mpi/traffic.hpp"
#include "tests/support/process_memory.hpp"

namespace mpi_tests {
namespace {

using godwit::test::process_memory;

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr int thread_count = 3;

void in_threads(int count, const std::function<void(int)>& work) {
    const auto guarded = [&](int index) { ASSERT_NO_THROW(work(index)); };
    std::vector<std::jthread> threads;
    for (int index = 1; index < count; ++index) threads.emplace_back(guarded, index);
    guarded(0);
}

// Independent streams of random traffic, one for each thread.
class Streams {
public:
    explicit Streams(int count) : comms_(count) {
        for (auto& pair : comms_) {
            for (MPI_Comm& comm : pair) MPI_Comm_dup(job.comm, &comm);
        }
    }
    Streams(const Streams&) = delete;
    Streams& operator=(const Streams&) = delete;
    ~Streams() {
        for (auto& pair : comms_) {
            for (MPI_Comm& comm : pair) MPI_Comm_free(&comm);
        }
    }

    void run(std::uint64_t round, int messages_per_rank, int largest_power_of_two) {
        note("round ", round);
        in_threads(static_cast<int>(comms_.size()), [&](int index) {
            const std::uint64_t seed = (job.seed << 32) + round * thread_count + index;
            run_random_traffic({seed, messages_per_rank, largest_power_of_two}, comms_[index]);
        });
    }

private:
    std::vector<std::array<MPI_Comm, 2>> comms_;
};

TEST(RandomTraffic, SmallMessages) {
    Streams streams(1);
    for (int round = 0; round < scaled(1, 10); ++round) streams.run(round, scaled(100, 300), 11);
}

TEST(RandomTraffic, AllSizes) {
    Streams streams(1);
    for (int round = 0; round < scaled(1, 4); ++round) streams.run(round, 100, scaled(17, 20));
}

TEST(Soak, RandomTraffic) {
    Streams streams(job.threads ? thread_count : 1);
    const auto end = Clock::now() + std::chrono::seconds(job.soak_seconds);
    constexpr int messages = 100;
    std::uint64_t round = 0;
    for (int more = 1; more != 0; ++round) {
        watch("Soak.RandomTraffic");
        streams.run(round, messages, 6 + static_cast<int>(round % scaled(13, 17)));
        more = Clock::now() < end ? 1 : 0;
        MPI_Bcast(&more, 1, MPI_INT, 0, job.control);
    }
    if (job.rank != 0) return;
    std::cout << "soak: " << round * messages * job.size * (job.threads ? thread_count : 1)
              << " messages checked\n";
}

class Threads : public testing::Test {
protected:
    void SetUp() override {
        if (!job.threads) GTEST_SKIP();
    }

    static std::size_t size_of(int serial) { return serial % 5 == 0 ? 70'001 : 30 + serial % 900; }
};

TEST_F(Threads, RandomTraffic) { Streams(thread_count).run(0, scaled(20, 200), 17); }

TEST_F(Threads, ShareACommunicatorByTag) {
    in_threads(thread_count, [](int tag) {
        for (int serial = 0; serial < scaled(6, 100); ++serial) {
            const int key = serial * thread_count + tag;
            Buffer buffer = Buffer::filled(size_of(serial), seed_of(job.rank, key));
            buffer.call(MPI_Sendrecv_replace, job.right, tag, job.left, tag, job.comm,
                        MPI_STATUS_IGNORE);
            EXPECT_EQ(buffer.fault(seed_of(job.left, key)), "");
        }
    });
}

TEST_F(Threads, MatchedProbesDeliverEachMessageOnce) {
    const int count = scaled(12, 200);
    std::vector<std::atomic<int>> deliveries(count);
    std::atomic<int> claimed = 0;
    in_threads(thread_count, [&](int index) {
        for (int serial = 0; index == 0 && serial < count; ++serial) {
            Buffer::filled(size_of(serial), serial).call(MPI_Send, job.right, serial, job.comm);
        }
        while (claimed++ < count) {
            MPI_Message matched = MPI_MESSAGE_NULL;
            MPI_Status status{};
            MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, job.comm, &matched, &status);
            Buffer in(size_of(status.MPI_TAG));
            in.call(MPI_Mrecv, &matched, MPI_STATUS_IGNORE);
            EXPECT_EQ(in.fault(status.MPI_TAG), "");
            ++deliveries.at(status.MPI_TAG);
        }
    });
    for (const auto& times : deliveries) EXPECT_EQ(times, 1);
}

TEST_F(Threads, BlockedCallsLetOtherThreadsReachThem) {
    for (const std::size_t size : typical_sizes()) {
        note(size, " bytes");
        in_threads(3, [&](int index) {
            Buffer buffer(size);
            if (index == 0) {
                buffer.fill(size);
                for (const int tag : {2, 1}) buffer.call(MPI_Ssend, job.rank, tag, job.comm);
                return;
            }
            if (index == 2) MPI_Probe(job.rank, index, job.comm, MPI_STATUS_IGNORE);
            buffer.call(MPI_Recv, job.rank, index, job.comm, MPI_STATUS_IGNORE);
            EXPECT_EQ(buffer.fault(size), "");
        });
    }
}

TEST_F(Threads, CancelWakesAThreadThatWaits) {
    Buffer never(8);
    MPI_Request request = never.post(MPI_Recv_init, job.left, 0, job.comm);
    MPI_Request same_request = request;
    MPI_Start(&request);
    in_threads(2, [&](int index) {
        if (index == 0) {
            std::this_thread::sleep_for(5ms);
            MPI_Cancel(&same_request);
        } else {
            EXPECT_TRUE(was_cancelled(wait(request)));
        }
    });
    MPI_Request_free(&request);
}

TEST_F(Threads, ACancelThatMeetsTheWaitLosesNoMessage) {
    int serial = 0;
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Send_init(&serial, 1, MPI_INT, job.rank, 0, job.comm, &request);
    {
        const std::jthread canceller([same = request](const std::stop_token& token) mutable {
            while (!token.stop_requested()) MPI_Cancel(&same);
        });
        for (const auto end = Clock::now() + 100ms; Clock::now() < end; ++serial) {
            MPI_Start(&request);
            MPI_Status status{};
            int count = 0;
            int index = 0;
            // Godwit runs the one call itself, and leaves the other to Open MPI.
            serial % 2 == 0 ? MPI_Wait(&request, &status)
                            : MPI_Waitsome(1, &request, &count, &index, &status);
            if (was_cancelled(status)) continue;
            int received = -1;
            MPI_Recv(&received, 1, MPI_INT, job.rank, 0, job.comm, MPI_STATUS_IGNORE);
            ASSERT_EQ(received, serial);
        }
    }
    MPI_Request_free(&request);
}

TEST_F(Threads, ACancelOutlastsATestThatLeavesItsSendUnfinished) {
    MPI_Request send = MPI_REQUEST_NULL;
    // Open MPI calls this within MPI_Testany.
    const auto cancel_send = [](void* state, MPI_Status* /*status*/) {
        std::jthread([state] { MPI_Cancel(static_cast<MPI_Request*>(state)); }).join();
        return MPI_SUCCESS;
    };
    const int value = 1;
    MPI_Send_init(&value, 1, MPI_INT, job.rank, 0, job.comm, &send);
    MPI_Start(&send);
    std::array requests{MPI_REQUEST_NULL, send};
    MPI_Grequest_start(
        cancel_send, [](void*) { return MPI_SUCCESS; }, [](void*, int) { return MPI_SUCCESS; },
        &send, requests.data());
    MPI_Grequest_complete(requests[0]);
    int index = 0;
    int done = 0;
    MPI_Status status{};
    MPI_Testany(2, requests.data(), &index, &done, &status);
    EXPECT_EQ(index, 0);
    EXPECT_TRUE(was_cancelled(wait(send)));
    MPI_Request_free(&send);
}

// Gives up after a while, since a thread that only yields may take very long to run that much.
void await_cpu_time(std::jthread& thread, std::chrono::nanoseconds amount) {
    clockid_t clock{};
    pthread_getcpuclockid(thread.native_handle(), &clock);
    const auto used = [&] {
        timespec time{};
        clock_gettime(clock, &time);
        return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
    };
    const auto enough = used() + amount;
    const auto deadline = Clock::now() + 3s;
    while (used() < enough && Clock::now() < deadline) std::this_thread::sleep_for(10ms);
}

TEST_F(Threads, ABlockedReceiveOutlastsItsCommunicator) {
    if (job.size == 1) GTEST_SKIP();
    MPI_Comm comm = MPI_COMM_NULL;
    MPI_Comm_dup(job.comm, &comm);
    Buffer buffer(8);
    if (job.rank == 0) {
        std::atomic<bool> started = false;
        std::jthread receiver([&, same_comm = comm] {
            started = true;
            buffer.call(MPI_Recv, job.left, 0, same_comm, MPI_STATUS_IGNORE);
            EXPECT_EQ(buffer.fault(1), "");
        });
        // MPI cannot show that the call has begun, but the time that the thread spins in it can.
        while (!started) std::this_thread::yield();
        await_cpu_time(receiver, 2ms);
        MPI_Comm_free(&comm);
        MPI_Send(nullptr, 0, MPI_BYTE, job.left, 0, job.comm);
        return;
    }
    if (job.right == 0) {
        MPI_Recv(nullptr, 0, MPI_BYTE, 0, 0, job.comm, MPI_STATUS_IGNORE);
        Buffer::filled(8, 1).call(MPI_Send, 0, 0, comm);
    }
    MPI_Comm_free(&comm);
}

TEST_F(Threads, CreateCommunicatorsAtOnce) {
    std::array<MPI_Comm, thread_count> parents{};
    for (MPI_Comm& parent : parents) MPI_Comm_dup(job.comm, &parent);
    in_threads(thread_count, [&](int index) {
        for (int round = 0; round < scaled(1, 5); ++round) {
            MPI_Comm comm = MPI_COMM_NULL;
            MPI_Comm_dup(parents.at(index), &comm);
            int sum = index + round;
            MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, comm);
            EXPECT_EQ(sum, (index + round) * job.size);
            MPI_Comm_free(&comm);
        }
    });
    for (MPI_Comm& parent : parents) MPI_Comm_free(&parent);
}

// Open MPI sets a communicator up in whichever thread makes progress at the time. These tests are
// not instrumented, so ThreadSanitizer sees their latch no more than Open MPI's own hand-over.
void use_a_communicator_set_up_by_another_thread(const std::function<void(MPI_Comm)>& use) {
    MPI_Comm comm = MPI_COMM_NULL;
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Comm_idup(job.comm, &comm, &request);
    std::latch ready(1);
    const std::jthread other([&] {
        wait(request);
        ready.count_down();
    });
    ready.wait();
    use(comm);
    MPI_Comm_free(&comm);
}

TEST_F(Threads, UseACommunicatorSetUpByAnotherThread) {
    use_a_communicator_set_up_by_another_thread([](MPI_Comm comm) {
        int sum = 1;
        MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, comm);
        EXPECT_EQ(sum, job.size);
    });
    use_a_communicator_set_up_by_another_thread([](MPI_Comm comm) {
        Buffer buffer = job.rank == 0 ? Buffer::filled(8, 1) : Buffer(8);
        if (job.rank != 0) buffer.call(MPI_Recv, job.left, 0, comm, MPI_STATUS_IGNORE);
        if (job.right != 0) buffer.call(MPI_Send, job.right, 0, comm);
        EXPECT_EQ(buffer.fault(1), "");
    });
    use_a_communicator_set_up_by_another_thread([](MPI_Comm /*only freed*/) {});
}

TEST(HeavyHuge, MessageAboveFourGibibytes) {
    if (job.size == 1) GTEST_SKIP();
    if (job.rank > 1) return;
    constexpr int block = (1 << 20) + 1;
    constexpr int blocks = 4097;
    constexpr std::size_t size = std::size_t{block} * blocks;
    const auto type = Datatype::make(MPI_Type_contiguous, block, MPI_BYTE);
    void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ASSERT_NE(memory, MAP_FAILED);
    madvise(memory, size, MADV_HUGEPAGE);
    const std::span bytes(static_cast<std::byte*>(memory), size);
    if (job.rank == 0) {
        write_pattern(bytes, 1);
        MPI_Send(memory, blocks, type.get(), 1, 0, job.comm);
    } else {
        MPI_Status status{};
        MPI_Probe(0, 0, job.comm, &status);
        expect_envelope(status, 0, 0, size);
        MPI_Recv(memory, blocks, type.get(), 0, 0, job.comm, &status);
        expect_envelope(status, 0, 0, size);
        EXPECT_EQ(pattern_length(bytes, 1), size);
    }
    munmap(memory, size);
}

// Rank 0 makes progress but receives nothing until its memory has stopped growing.
void flood_rank_zero(std::size_t size, std::size_t count) {
    constexpr std::size_t allowance = 1 << 20;  // for pools that grow in steps
    Buffer buffer(size);
    const std::size_t before = process_memory("RssAnon");
    MPI_Barrier(job.control);
    if (job.rank != 0) {
        for (std::size_t serial = 0; serial < count; ++serial) {
            buffer.fill(serial);
            buffer.call(MPI_Send, 0, static_cast<int>(serial), job.comm);
        }
        return;
    }
    std::size_t now = 0;
    while (std::exchange(now, process_memory("RssAnon")) != now) progress_for(100ms);
    EXPECT_LE(now, before + job.unexpected_limit + allowance);
    for (std::size_t serial = 0; serial < count; ++serial) {
        for (int source = 1; source < job.size; ++source) {
            MPI_Status status{};
            buffer.call(MPI_Recv, source, MPI_ANY_TAG, job.comm, &status);
            ASSERT_EQ(status.MPI_TAG, serial);
            ASSERT_EQ(buffer.fault(serial), "");
        }
    }
}

// Memory that earlier cases have freed hides growth, so each of these two is best run alone.
TEST(HeavyFlood, PayloadStaysWithinTheLimit) {
    flood_rank_zero(1'000, 3 * job.unexpected_limit / 1'000);
}

TEST(HeavyFlood, BookkeepingStaysWithinTheLimit) { flood_rank_zero(0, job.unexpected_limit / 24); }

TEST(HeavyQueue, HundredThousandSendsReceivedLastFirst) {
    std::vector<RingMessage> messages;
    for (int tag = 0; tag < 100'000; ++tag) messages.emplace_back(tag % 1'500, tag).post_send();
    for (auto message = messages.rbegin(); message != messages.rend(); ++message) {
        message->post_receive();
        message->expect_arrived(wait(message->receive));
    }
    for (auto& message : messages) wait(message.send);
}

TEST(HeavyCommunicators, HundredThousandAliveAtOnce) {
    std::vector<MPI_Comm> comms(100'000);
    for (MPI_Comm& comm : comms) MPI_Comm_dup(job.comm, &comm);
    std::vector<RingMessage> messages;
    for (MPI_Comm comm : comms) {
        messages.emplace_back(8, 0).comm = comm;
        messages.back().post_receive();
    }
    for (auto message = messages.rbegin(); message != messages.rend(); ++message) {
        message->post_send();
    }
    for (auto& message : messages) message.finish();
    for (MPI_Comm& comm : comms) MPI_Comm_free(&comm);
}

}  // namespace
}  // namespace mpi_tests
