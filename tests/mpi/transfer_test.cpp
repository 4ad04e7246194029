// Sizes, send modes, persistent requests and their completion.
#include <set>

#include "tests/mpi/checks.hpp"

namespace mpi_tests {
namespace {

std::set<std::size_t> around_powers_of_two(std::size_t largest, std::size_t below,
                                           std::size_t above) {
    std::set<std::size_t> sizes;
    for (std::size_t power = 1; power <= largest; power *= 2) {
        for (std::size_t size = power - std::min(power, below); size <= power + above; ++size) {
            sizes.insert(size);
        }
    }
    return sizes;
}

// The signals are shared by a group of sizes, which keeps the light scale light.
void transfer_together(const std::set<std::size_t>& sizes, Order order) {
    std::vector<RingMessage> messages;
    messages.reserve(sizes.size());
    for (const std::size_t size : sizes) messages.emplace_back(size, 0);
    const bool send_first = order == Order::send_first;
    for (auto& message : messages) send_first ? message.post_send() : message.post_receive();
    send_first ? await_sender() : await_receiver();
    for (auto& message : messages) send_first ? message.post_receive() : message.post_send();
    for (auto& message : messages) {
        note(message.out.size(), " bytes");
        message.finish();
    }
}

TEST(Sizes, AroundEveryPowerOfTwoIntoPostedReceives) {
    transfer_together(around_powers_of_two(scaled(1 << 18, 1 << 22), 1, 1), Order::receive_first);
}

TEST(Sizes, AroundEveryPowerOfTwoUnexpected) {
    transfer_together(around_powers_of_two(scaled(1 << 17, 1 << 22), 1, 1), Order::send_first);
}

// A limit is often a power of two less some header.
TEST(Sizes, EverySizeJustBelowAPowerOfTwo) {
    if (job.light) GTEST_SKIP();
    for (const Order order : orders)
        transfer_together(around_powers_of_two(1 << 16, 130, 9), order);
}

TEST(Sizes, ShorterThanTheReceiveBuffer) {
    for (const std::size_t size : typical_sizes()) {
        for (const Layout layout : layouts) {
            note(size, " bytes");
            RingMessage message(size, 0);
            message.in = Buffer(size + 100'000, layout);
            message.exchange();
        }
    }
}

TEST(Sizes, EveryPairOfLayouts) {
    for (const std::size_t size : typical_sizes()) {
        for (const Layout sent : layouts) {
            for (const Layout received : layouts) {
                for (const Order order : orders) {
                    RingMessage message(size, 0, sent, received);
                    post_in_order(message, order, MPI_Isend);
                    message.finish();
                }
            }
        }
    }
}

TEST(Sizes, EmptyMessagesNeedNoBuffer) {
    MPI_Status status{};
    MPI_Sendrecv(nullptr, 0, MPI_DOUBLE, job.right, 4, nullptr, 0, MPI_INT, job.left, 4, job.comm,
                 &status);
    expect_envelope(status, job.left, 4, 0);
}

TEST(Modes, BlockingSendsOfEveryMode) {
    for (const std::size_t size : typical_sizes()) {
        const AttachedBuffer attached(size, 1);
        for (const auto send : {MPI_Send, MPI_Ssend, MPI_Bsend, MPI_Rsend}) {
            note(size, " bytes");
            RingMessage message(size, 1);
            message.post_receive();
            await_receiver();
            message.out.call(send, job.right, message.tag, job.comm);
            message.out.blank();
            message.finish();
        }
    }
}

TEST(Modes, NonblockingSendsOfEveryMode) {
    for (const std::size_t size : typical_sizes()) {
        const AttachedBuffer attached(size, 1);
        for (const auto send : {MPI_Issend, MPI_Ibsend, MPI_Irsend}) {
            RingMessage message(size, 1, Layout::strided);
            post_in_order(message, Order::receive_first, send);
            wait(message.send);
            message.out.blank();
            message.finish();
        }
    }
}

TEST(Modes, BlockingSendMeetsBlockingReceive) {
    if (job.size == 1) GTEST_SKIP();
    for (const std::size_t size : typical_sizes()) {
        for (const auto send : {MPI_Send, MPI_Ssend}) {
            note(size, " bytes");
            RingMessage message(size, 2, Layout::contiguous, layouts.at(size % 2));
            MPI_Status status{};
            if (job.rank == 0) message.out.call(send, job.right, message.tag, job.comm);
            message.in.call(MPI_Recv, job.left, message.tag, job.comm, &status);
            message.expect_arrived(status);
            if (job.rank != 0) message.out.call(send, job.right, message.tag, job.comm);
        }
    }
}

// MPI does not promise this, but many programs rely on it.
TEST(Modes, SmallStandardSendsAreBuffered) {
    if (job.unexpected_limit < 65536) GTEST_SKIP();
    RingMessage message(8, 0);
    message.out.call(MPI_Send, job.right, message.tag, job.comm);
    message.post_receive();
    message.finish();
}

TEST(Modes, SynchronousSendWaitsForItsReceive) {
    for (const std::size_t size : typical_sizes()) {
        note(size, " bytes");
        RingMessage message(size, 0);
        message.post_send(MPI_Issend);
        MPI_Probe(job.left, message.tag, job.comm, MPI_STATUS_IGNORE);
        await_receiver();
        int complete = 0;
        MPI_Test(&message.send, &complete, MPI_STATUS_IGNORE);
        EXPECT_EQ(complete, 0);
        await_sender();
        message.post_receive();
        message.finish();
    }
}

TEST(Modes, BufferedSendNeedsNoReceive) {
    for (const std::size_t size : typical_sizes()) {
        note(size, " bytes");
        const AttachedBuffer attached(2 * size, 2);
        RingMessage blocking(size, 0, Layout::strided);
        RingMessage nonblocking(size, 0);
        blocking.out.call(MPI_Bsend, job.right, 0, job.comm);
        nonblocking.post_send(MPI_Ibsend);
        wait(nonblocking.send);
        blocking.out.blank();
        nonblocking.out.blank();
        await_sender();
        for (RingMessage* message : {&blocking, &nonblocking}) {
            message->post_receive();
            message->finish();
        }
    }
}

TEST(Modes, SendrecvReplace) {
    for (const std::size_t size : typical_sizes()) {
        note(size, " bytes");
        Buffer buffer = Buffer::filled(size, seed_of(job.rank), Layout::strided);
        buffer.call(MPI_Sendrecv_replace, job.right, 0, job.left, 0, job.comm, MPI_STATUS_IGNORE);
        EXPECT_EQ(buffer.fault(seed_of(job.left)), "");
    }
}

TEST(Modes, OneBufferFeedsSeveralSends) {
    RingMessage message(scaled(70'001, 1'000'003), 0);
    std::array<MPI_Request, 3> sends{};
    for (auto& send : sends) send = message.out.post(MPI_Isend, job.right, 0, job.comm);
    for (std::size_t received = 0; received < sends.size(); ++received) {
        message.in.blank();
        message.post_receive();
        message.finish();
    }
    wait_all(sends);
    EXPECT_EQ(message.out.fault(seed_of(job.rank, message.serial)), "");
}

TEST(Persistent, EveryModeRestartsWithNewContents) {
    for (const std::size_t size : typical_sizes()) {
        const AttachedBuffer attached(4 * size, 4);
        int turn = 0;
        for (const auto init : {MPI_Send_init, MPI_Ssend_init, MPI_Bsend_init, MPI_Rsend_init}) {
            note(size, " bytes, mode ", turn);
            RingMessage message(size, 7, layouts.at(turn % 2), layouts.at(turn / 2));
            ++turn;
            message.post_send(init);
            message.post_receive(MPI_Recv_init);
            for (int round = 0; round < scaled(2, 4); ++round) {
                message.renew();
                MPI_Start(&message.receive);
                if (init == MPI_Rsend_init) await_receiver();
                MPI_Start(&message.send);
                message.finish();
            }
            MPI_Request_free(&message.send);
            MPI_Request_free(&message.receive);
        }
    }
}

TEST(Persistent, WildcardsStayWildAcrossRestarts) {
    RingMessage message(300, 0);
    message.receive = message.in.post(MPI_Recv_init, MPI_ANY_SOURCE, MPI_ANY_TAG, job.comm);
    for (message.tag = 1; message.tag < 4; ++message.tag) {
        message.renew();
        MPI_Start(&message.receive);
        message.post_send();
        message.finish();
    }
    MPI_Request_free(&message.receive);
}

TEST(Persistent, BufferedSendRestartsWhileItsDataWaits) {
    constexpr int rounds = 3;
    for (const std::size_t size : typical_sizes()) {
        note(size, " bytes");
        const AttachedBuffer attached(rounds * size, rounds);
        Buffer buffer(size);
        MPI_Request send = buffer.post(MPI_Bsend_init, job.right, 0, job.comm);
        for (int round = 0; round < rounds; ++round) {
            buffer.fill(seed_of(job.rank, round));
            MPI_Start(&send);
            wait(send);
        }
        MPI_Request_free(&send);
        for (int round = 0; round < rounds; ++round) {
            buffer.call(MPI_Recv, job.left, 0, job.comm, MPI_STATUS_IGNORE);
            EXPECT_EQ(buffer.fault(seed_of(job.left, round)), "");
        }
    }
}

TEST(Persistent, StartallAndEveryWayToComplete) {
    std::vector<RingMessage> messages;
    for (const std::size_t size : typical_sizes()) messages.emplace_back(size, messages.size());
    std::vector<MPI_Request> requests;
    for (auto& message : messages) {
        requests.push_back(message.in.post(MPI_Recv_init, job.left, message.tag, job.comm));
        requests.push_back(message.out.post(MPI_Send_init, job.right, message.tag, job.comm));
    }
    const int count = static_cast<int>(requests.size());
    std::vector<int> which(count);
    std::vector<MPI_Status> statuses(count);
    // Each gives the number of requests that it completed.
    const auto wait_any = [&] {
        MPI_Waitany(count, requests.data(), which.data(), statuses.data());
        return 1;
    };
    const auto test_any = [&] {
        int done = 0;
        MPI_Testany(count, requests.data(), which.data(), &done, statuses.data());
        return done;
    };
    const auto some = [&](auto function) {
        int done = 0;
        function(count, requests.data(), &done, which.data(), statuses.data());
        return done;
    };
    const std::array<std::function<int()>, 4> ways{
        wait_any, test_any, [&] { return some(MPI_Waitsome); }, [&] { return some(MPI_Testsome); }};

    wait_all(requests);  // inactive requests count as complete
    for (const auto& complete : ways) {
        for (auto& message : messages) message.renew();
        MPI_Startall(count, requests.data());
        for (int pending = count; pending > 0;) {
            const int done = complete();
            ASSERT_GE(done, 0);
            for (int i = 0; i < done; ++i) {
                if (which[i] % 2 == 0) messages.at(which[i] / 2).expect_arrived(statuses[i]);
            }
            pending -= done;
        }
    }
    for (auto& request : requests) MPI_Request_free(&request);
}

// The list is long, and the two that complete stand at its end. One of them is Open MPI's own.
TEST(Completion, WaitanyFindsAnyKindAmongPendingAndNullRequests) {
    constexpr int pending = 70;
    std::vector<MPI_Request> requests(pending + 2, MPI_REQUEST_NULL);
    for (int at = 1; at < pending; ++at)
        MPI_Irecv(nullptr, 0, MPI_INT, job.left, 1, job.comm, &requests[at]);
    const auto wait_any = [&](MPI_Status* status = MPI_STATUS_IGNORE) {
        int index = 0;
        MPI_Waitany(pending + 2, requests.data(), &index, status);
        return index;
    };

    RingMessage message(typical_sizes().back(), 0);
    requests[pending] = message.in.post(MPI_Irecv, job.left, 0, job.comm);
    message.post_send();
    MPI_Status status{};
    EXPECT_EQ(wait_any(&status), pending);
    message.expect_arrived(status);
    wait(message.send);

    std::vector ones(10'000, 1);
    MPI_Iallreduce(MPI_IN_PLACE, ones.data(), 10'000, MPI_INT, MPI_SUM, job.comm,
                   &requests[pending + 1]);
    EXPECT_EQ(wait_any(), pending + 1);
    EXPECT_EQ(ones.back(), job.size);

    for (int at = 1; at < pending; ++at) MPI_Cancel(&requests[at]);
    for (int at = 1; at < pending; ++at) EXPECT_EQ(wait_any(), at);
    EXPECT_EQ(wait_any(), MPI_UNDEFINED);
}

TEST(Completion, TestallChangesNothingUntilAllAreComplete) {
    for (const bool with_a_collective : {false, true}) {
        RingMessage early(10, 0);
        RingMessage late(10, 1);
        for (RingMessage* message : {&early, &late}) message->post_receive();
        early.post_send();
        await_sender();
        std::array requests{early.receive, late.receive, early.send, MPI_REQUEST_NULL};
        if (with_a_collective) MPI_Ibarrier(job.comm, &requests[3]);
        const std::array before = requests;
        std::array<MPI_Status, 4> statuses{};
        int done = 1;
        MPI_Testall(4, requests.data(), &done, statuses.data());
        EXPECT_EQ(done, 0);
        EXPECT_EQ(requests, before);

        await_receiver();
        late.post_send();
        while (done == 0) MPI_Testall(4, requests.data(), &done, statuses.data());
        EXPECT_EQ(std::ranges::count(requests, MPI_REQUEST_NULL), 4);
        early.expect_arrived(statuses[0]);
        late.expect_arrived(statuses[1]);
        wait(late.send);
    }
}

}  // namespace
}  // namespace mpi_tests
