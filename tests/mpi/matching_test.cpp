// Order, wildcards, probes, cancellation, and objects freed while in use.
#include <climits>
#include <random>

#include "tests/mpi/checks.hpp"

namespace mpi_tests {
namespace {

using Messages = std::vector<RingMessage>;

// Large and small in turn, so that a small one has the chance to overtake.
Messages mixed_messages(std::size_t count, int distinct_tags) {
    const auto sizes = typical_sizes();
    Messages messages;
    for (std::size_t i = 0; i < count; ++i) {
        messages.emplace_back(i % 2 == 0 ? sizes.at(sizes.size() - 1 - i / 2 % sizes.size()) : i,
                              static_cast<int>(i) % distinct_tags);
    }
    return messages;
}

// Takes the four kinds of receive in turn.
void post_with_wildcards(Messages& messages) {
    for (std::size_t i = 0; i < messages.size(); ++i) {
        RingMessage& message = messages[i];
        message.receive = message.in.post(MPI_Irecv, (i & 1) != 0 ? MPI_ANY_SOURCE : job.left,
                                          (i & 2) != 0 ? MPI_ANY_TAG : message.tag, job.comm);
    }
}

bool is_waiting(int source, int tag, MPI_Comm comm = job.comm) {
    int found = 0;
    MPI_Iprobe(source, tag, comm, &found, MPI_STATUS_IGNORE);
    return found != 0;
}

bool cancel(MPI_Request& request) {
    MPI_Cancel(&request);
    return was_cancelled(wait(request));
}

TEST(Order, PostedReceivesOfAllKindsMatchInTurn) {
    Messages messages = mixed_messages(scaled(12, 36), 3);
    post_with_wildcards(messages);
    await_receiver();
    for (auto& message : messages) message.post_send();
    for (auto& message : messages) message.finish();
}

TEST(Order, UnexpectedMessagesMatchInTurn) {
    Messages messages = mixed_messages(scaled(12, 36), 3);
    for (auto& message : messages) message.post_send(message.tag == 1 ? MPI_Issend : MPI_Isend);
    await_sender();
    post_with_wildcards(messages);
    for (auto& message : messages) message.finish();
}

TEST(Order, TagsSelectAmongUnexpectedMessages) {
    Messages messages = mixed_messages(scaled(8, 18), INT_MAX);
    for (auto& message : messages) message.post_send();
    for (auto message = messages.rbegin(); message != messages.rend(); ++message) {
        message->post_receive();
        message->expect_arrived(wait(message->receive));
    }
    for (auto& message : messages) wait(message.send);
}

// More than a transport's rings hold, so that sends queue up and a later one could slip past.
TEST(Order, HoldsUnderBackPressure) {
    Messages messages;
    for (int i = 0; i < scaled(100, 20'000); ++i) messages.emplace_back(i % 7 * (i % 293), 0);
    for (auto& message : messages) message.post_send();
    for (auto& message : messages) {
        message.post_receive();
        message.expect_arrived(wait(message.receive));
    }
    for (auto& message : messages) wait(message.send);
}

TEST(Order, AnySourceKeepsEachSendersOrder) {
    const int each = scaled(4, 200);
    const auto size_of = [](int serial) { return serial % 4 == 0 ? 40'000U : 40U; };
    std::vector<Buffer> out;
    std::vector<MPI_Request> sends;
    for (int serial = 0; serial < each; ++serial) {
        out.push_back(Buffer::filled(size_of(serial), seed_of(job.rank, serial)));
        sends.push_back(out.back().post(MPI_Isend, 0, serial, job.comm));
    }
    std::vector<int> received(job.size);
    for (int i = 0; job.rank == 0 && i < each * job.size; ++i) {
        Buffer in(size_of(0));
        MPI_Status status{};
        in.call(MPI_Recv, MPI_ANY_SOURCE, MPI_ANY_TAG, job.comm, &status);
        const int serial = received.at(status.MPI_SOURCE)++;
        EXPECT_EQ(status.MPI_TAG, serial);
        EXPECT_EQ(in.fault(seed_of(status.MPI_SOURCE, serial), size_of(serial)), "");
    }
    wait_all(sends);
}

TEST(Tags, AllThirtyOneBitsCount) {
    int* bound = nullptr;
    int found = 0;
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, &bound, &found);
    ASSERT_EQ(*bound, INT_MAX);
    Messages messages;
    for (const int tag : {0, INT_MAX, INT_MAX - 1}) messages.emplace_back(8, tag);
    for (int bit = 0; bit < 31; ++bit) messages.emplace_back(8, 1 << bit);
    for (auto message = messages.rbegin(); message != messages.rend(); ++message) {
        message->post_receive();
    }
    for (auto& message : messages) message.post_send();
    for (auto& message : messages) message.finish();
}

// Collectives travel on the same communicator, with negative tags.
TEST(Tags, AnyTagIgnoresCollectives) {
    int value = job.rank == 0 ? 17 : 0;
    MPI_Request broadcast = MPI_REQUEST_NULL;
    if (job.rank == 0) MPI_Ibcast(&value, 1, MPI_INT, 0, job.comm, &broadcast);
    await_sender();
    EXPECT_FALSE(is_waiting(MPI_ANY_SOURCE, MPI_ANY_TAG));
    EXPECT_FALSE(is_waiting(job.left, MPI_ANY_TAG));
    RingMessage message(100, 5);
    message.receive = message.in.post(MPI_Irecv, MPI_ANY_SOURCE, MPI_ANY_TAG, job.comm);
    if (job.rank != 0) MPI_Ibcast(&value, 1, MPI_INT, 0, job.comm, &broadcast);
    wait(broadcast);
    MPI_Barrier(job.comm);
    EXPECT_EQ(value, 17);
    message.post_send();
    message.finish();
}

TEST(Probe, DescribesTheMessageAndLeavesIt) {
    for (const std::size_t size : typical_sizes()) {
        note(size, " bytes");
        RingMessage message(size, 6);
        message.post_send();
        for (const int source : {job.left, MPI_ANY_SOURCE}) {
            for (const int tag : {message.tag, MPI_ANY_TAG}) {
                MPI_Status status{};
                MPI_Probe(source, tag, job.comm, &status);
                expect_envelope(status, job.left, message.tag, size);
            }
        }
        EXPECT_FALSE(is_waiting(job.left, message.tag + 1));
        EXPECT_FALSE(is_waiting(job.left, message.tag, job.control));
        message.post_receive();
        message.finish();
    }
}

TEST(Probe, PollingAloneMakesProgress) {
    RingMessage message(700, 0);
    message.post_send();
    while (!is_waiting(job.left, 0)) {
    }
    message.post_receive();
    message.finish();
}

TEST(Probe, DoesNotSeeWhatAPostedReceiveTakes) {
    RingMessage taken(70'001, 0);
    RingMessage waiting(10, 0);
    taken.post_receive();
    taken.post_send();
    waiting.post_send();
    MPI_Status status{};
    MPI_Probe(job.left, 0, job.comm, &status);
    EXPECT_EQ(bytes_in(status), waiting.out.size());
    waiting.post_receive();
    taken.finish();
    waiting.finish();
}

TEST(Probe, MatchedProbeSetsTheMessageAside) {
    for (const std::size_t size : typical_sizes()) {
        note(size, " bytes");
        RingMessage first(size, 3, Layout::contiguous, Layout::strided);
        RingMessage second(size + 1, 3);
        RingMessage third(size + 2, 3);
        first.post_send(MPI_Issend);
        second.post_send();
        third.post_send();

        std::array<MPI_Message, 2> matched{};
        MPI_Status status{};
        MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, job.comm, matched.data(), &status);
        expect_envelope(status, job.left, 3, size);
        for (int found = 0; found == 0;) {
            MPI_Improbe(job.left, 3, job.comm, &found, &matched[1], &status);
        }
        expect_envelope(status, job.left, 3, size + 1);

        third.post_receive();
        second.in.call(MPI_Imrecv, &matched[1], &second.receive);
        first.in.call(MPI_Mrecv, matched.data(), &status);
        first.expect_arrived(status);
        EXPECT_EQ(matched, (std::array<MPI_Message, 2>{MPI_MESSAGE_NULL, MPI_MESSAGE_NULL}));
        wait(first.send);
        second.finish();
        third.finish();
    }
}

TEST(ReceiveCancel, RemovesOnlyThatReceive) {
    Messages cancelled = mixed_messages(4, 1);
    RingMessage before(50, 0);
    RingMessage after(60, 0);
    before.post_receive();
    post_with_wildcards(cancelled);
    after.post_receive();
    for (auto& message : cancelled) EXPECT_TRUE(cancel(message.receive));
    await_receiver();
    before.post_send();
    after.post_send();
    before.finish();
    after.finish();
    for (auto& message : cancelled) EXPECT_EQ(message.in.fault(0, 0), "");
}

TEST(ReceiveCancel, FailsOnceMatched) {
    for (const std::size_t size : typical_sizes()) {
        note(size, " bytes");
        RingMessage message(size, 0);
        message.post_send();
        MPI_Probe(job.left, 0, job.comm, MPI_STATUS_IGNORE);
        message.post_receive();
        MPI_Cancel(&message.receive);
        message.finish();
    }
}

TEST(ReceiveCancel, PersistentRequestStartsAgain) {
    RingMessage message(700, 0);
    message.post_receive(MPI_Recv_init);
    MPI_Start(&message.receive);
    EXPECT_TRUE(cancel(message.receive));
    await_receiver();
    MPI_Start(&message.receive);
    message.post_send();
    message.finish();
    MPI_Request_free(&message.receive);
}

// pml/ob1 and pml/ucx cancel no sends, so this suite is for Godwit alone.
TEST(SendCancel, WithdrawsAnUnmatchedSendOfAnySizeAndMode) {
    for (const std::size_t size : typical_sizes()) {
        const AttachedBuffer attached(size, 1);
        int mode = 0;
        for (const auto send : {MPI_Isend, MPI_Issend, MPI_Ibsend}) {
            note(size, " bytes, mode ", mode++);
            RingMessage message(size, 0);
            message.post_send(send);
            if (mode % 2 != 0) await_sender();
            ASSERT_TRUE(cancel(message.send));
            await_sender();
            EXPECT_FALSE(is_waiting(job.left, 0));
            await_receiver();
        }
    }
}

TEST(SendCancel, LeavesItsNeighboursInOrder) {
    Messages messages = mixed_messages(scaled(9, 30), 1);
    for (auto& message : messages) message.post_send();
    for (std::size_t i = 1; i < messages.size(); i += 3) ASSERT_TRUE(cancel(messages[i].send));
    await_sender();
    for (std::size_t i = 0; i < messages.size(); ++i) {
        if (i % 3 == 1) continue;
        messages[i].post_receive();
        messages[i].finish();
    }
}

TEST(SendCancel, FailsOnceMatched) {
    for (const std::size_t size : typical_sizes()) {
        note(size, " bytes");
        RingMessage received(size, 0);
        RingMessage probed(size, 1);
        received.post_receive();
        await_receiver();
        received.post_send();
        probed.post_send();
        MPI_Message matched = MPI_MESSAGE_NULL;
        MPI_Mprobe(job.left, probed.tag, job.comm, &matched, MPI_STATUS_IGNORE);
        await_receiver();
        MPI_Cancel(&received.send);
        MPI_Cancel(&probed.send);
        probed.in.call(MPI_Imrecv, &matched, &probed.receive);
        received.finish();
        probed.finish();
    }
}

TEST(SendCancel, PersistentRequestStartsAgain) {
    for (const std::size_t size : typical_sizes()) {
        note(size, " bytes");
        RingMessage message(size, 0);
        message.post_send(MPI_Send_init);
        MPI_Start(&message.send);
        ASSERT_TRUE(cancel(message.send));
        await_sender();
        message.renew();
        MPI_Start(&message.send);
        message.post_receive();
        message.finish();
        MPI_Request_free(&message.send);
    }
}

TEST(SendCancel, ReachesSendsThatStillWaitForTheTransport) {
    Messages messages;
    for (int i = 0; i < scaled(20, 3'000); ++i) messages.emplace_back(3'000, 0);
    for (auto& message : messages) message.post_send();
    for (auto message = messages.rbegin(); message != messages.rend(); ++message) {
        MPI_Cancel(&message->send);
    }
    for (auto& message : messages) ASSERT_TRUE(was_cancelled(wait(message.send)));
    await_sender();
}

TEST(SendCancel, RaceWithTheReceiveHasExactlyOneWinner) {
    std::mt19937_64 random(job.seed + job.rank);
    for (int round = 0; round < scaled(8, 400); ++round) {
        note("round ", round);
        RingMessage message(round % 4 < 2 ? 100 : 70'001, round);
        const bool receive_early = random() % 2 == 0;
        message.post_send(round % 2 == 0 ? MPI_Isend : MPI_Issend);
        if (receive_early) message.post_receive();
        MPI_Cancel(&message.send);
        progress_for(std::chrono::nanoseconds(random() % 3'000));
        if (!receive_early) message.post_receive();
        int cancelled = was_cancelled(wait(message.send)) ? 1 : 0;
        MPI_Sendrecv_replace(&cancelled, 1, MPI_INT, job.right, 0, job.left, 0, job.control,
                             MPI_STATUS_IGNORE);
        if (cancelled != 0) {
            ASSERT_TRUE(cancel(message.receive));
        } else {
            message.finish();
        }
    }
}

// Reuses whatever an early free has wrongly given back.
void churn_objects() {
    for (int i = 0; i < 3; ++i) {
        Buffer other(1'000 + i, Layout::strided);
        MPI_Request request = other.post(MPI_Irecv, 0, 0, MPI_COMM_SELF);
        cancel(request);
    }
}

TEST(FreedInFlight, SendRequests) {
    for (const std::size_t size : typical_sizes()) {
        for (const auto send : {MPI_Isend, MPI_Issend, MPI_Send_init}) {
            note(size, " bytes");
            RingMessage message(size, 0);
            message.post_send(send);
            if (send == MPI_Send_init) MPI_Start(&message.send);
            MPI_Request_free(&message.send);
            churn_objects();
            message.post_receive();
            message.finish();
            await_receiver();
        }
    }
}

TEST(FreedInFlight, ReceiveRequestStillTakesItsMessage) {
    RingMessage freed(8, 0);
    RingMessage next(8, 0);
    freed.post_receive();
    MPI_Request_free(&freed.receive);
    churn_objects();
    freed.post_send();
    next.exchange();
    wait(freed.send);
    while (!freed.in.fault(seed_of(job.left, freed.serial)).empty()) progress_for({});
}

TEST(FreedInFlight, DatatypesAndCommunicator) {
    for (const std::size_t size : typical_sizes()) {
        note(size, " bytes");
        RingMessage message(size, 0, Layout::strided, Layout::strided);
        RingMessage persistent(size, 1, Layout::strided, Layout::strided);
        MPI_Comm_dup(job.comm, &message.comm);
        persistent.comm = message.comm;
        persistent.post_send(MPI_Send_init);
        persistent.post_receive(MPI_Recv_init);
        message.post_receive();
        message.post_send(MPI_Issend);
        MPI_Comm_free(&message.comm);
        for (Buffer* buffer : {&message.in, &message.out, &persistent.in, &persistent.out}) {
            buffer->free_type();
        }
        churn_objects();
        message.finish();
        MPI_Start(&persistent.send);
        MPI_Start(&persistent.receive);
        persistent.finish();
        MPI_Request_free(&persistent.send);
        MPI_Request_free(&persistent.receive);
    }
}

}  // namespace
}  // namespace mpi_tests
