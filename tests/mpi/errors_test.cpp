// Errors that return to the caller: a full attached buffer, and truncation.
#include "tests/mpi/checks.hpp"

namespace mpi_tests {
namespace {

// Makes errors on the case's communicator return to the caller.
class ReturningErrors : public testing::Test {
protected:
    void SetUp() override { MPI_Comm_set_errhandler(job.comm, MPI_ERRORS_RETURN); }
    void TearDown() override { MPI_Comm_set_errhandler(job.comm, MPI_ERRORS_ARE_FATAL); }

    static int error_class(int code) {
        int found = 0;
        MPI_Error_class(code, &found);
        return found;
    }
};

using BufferedSend = ReturningErrors;

TEST_F(BufferedSend, FailsWithoutRoomAndSendsNothing) {
    const AttachedBuffer attached(0, 0);
    Buffer large(1 << 20);
    EXPECT_EQ(error_class(large.call(MPI_Bsend, job.right, 0, job.comm)), MPI_ERR_BUFFER);
    RingMessage(100, 0).exchange();
}

class Truncation : public ReturningErrors {
protected:
    // Calls `receive` for messages that are too long, and then checks that the ring still works.
    template <class Receive>
    static void truncate_with(Receive receive) {
        int turn = 0;
        for (const std::size_t size : typical_sizes()) {
            if (size == 0) continue;
            for (const std::size_t room : {std::size_t{0}, size / 3, size - 1}) {
                for (int variant = 0; variant < scaled(1, 4); ++variant, ++turn) {
                    note(size, " bytes into ", room, ", turn ", turn);
                    RingMessage message(size, 9, layouts.at(turn % 2));
                    message.in = Buffer(room, layouts.at(turn / 2 % 2));
                    MPI_Status status{};
                    EXPECT_EQ(error_class(receive(message, status)), MPI_ERR_TRUNCATE);
                    EXPECT_EQ(status.MPI_SOURCE, job.left);
                    EXPECT_EQ(status.MPI_TAG, message.tag);
                    EXPECT_EQ(message.in.fault(seed_of(job.left, message.serial)), "");
                    EXPECT_EQ(MPI_Wait(&message.send, MPI_STATUS_IGNORE), MPI_SUCCESS);
                }
            }
            RingMessage(size, 9).exchange();
        }
    }
};

TEST_F(Truncation, PostedReceive) {
    truncate_with([](RingMessage& message, MPI_Status& status) {
        post_in_order(message, Order::receive_first, MPI_Isend);
        return MPI_Wait(&message.receive, &status);
    });
}

TEST_F(Truncation, BlockingReceiveOfAnUnexpectedMessage) {
    truncate_with([](RingMessage& message, MPI_Status& status) {
        message.post_send();
        await_sender();
        return message.in.call(MPI_Recv, MPI_ANY_SOURCE, MPI_ANY_TAG, job.comm, &status);
    });
}

TEST_F(Truncation, SynchronousSendSeenThroughWaitall) {
    truncate_with([](RingMessage& message, MPI_Status& status) {
        message.post_send(MPI_Issend);
        message.post_receive();
        EXPECT_EQ(error_class(MPI_Waitall(1, &message.receive, &status)), MPI_ERR_IN_STATUS);
        return status.MPI_ERROR;
    });
}

TEST_F(Truncation, WaitallSaysWhatBecameOfEachRequest) {
    RingMessage before(10, 0);
    RingMessage cut(10, 1);
    RingMessage late(10, 2);
    cut.in = Buffer(5);
    for (RingMessage* message : {&before, &cut, &late}) message->post_receive();
    before.post_send();
    cut.post_send();
    for (int done = 0; done == 0;) MPI_Request_get_status(before.receive, &done, MPI_STATUS_IGNORE);
    std::array<MPI_Request, 4> requests{before.receive, cut.receive, late.receive,
                                        MPI_REQUEST_NULL};
    std::array<MPI_Status, 4> statuses{};
    EXPECT_EQ(error_class(MPI_Waitall(4, requests.data(), statuses.data())), MPI_ERR_IN_STATUS);
    EXPECT_EQ(statuses[0].MPI_ERROR, MPI_SUCCESS);
    EXPECT_EQ(error_class(statuses[1].MPI_ERROR), MPI_ERR_TRUNCATE);
    EXPECT_EQ(statuses[2].MPI_ERROR, MPI_ERR_PENDING);
    EXPECT_EQ(statuses[3].MPI_ERROR, MPI_SUCCESS);
    before.expect_arrived(statuses[0]);
    await_receiver();
    late.post_send();
    late.finish();
    wait(before.send);
    wait(cut.send);
}

TEST_F(Truncation, WaitallSeesAFailureBehindAPendingRequest) {
    RingMessage late(10, 0);
    RingMessage cut(10, 1);
    cut.in = Buffer(5);
    for (RingMessage* message : {&late, &cut}) message->post_receive();
    cut.post_send();
    std::array requests{late.receive, cut.receive};
    std::array<MPI_Status, 2> statuses{};
    EXPECT_EQ(error_class(MPI_Waitall(2, requests.data(), statuses.data())), MPI_ERR_IN_STATUS);
    EXPECT_EQ(statuses[0].MPI_ERROR, MPI_ERR_PENDING);
    EXPECT_EQ(error_class(statuses[1].MPI_ERROR), MPI_ERR_TRUNCATE);
    await_receiver();
    late.post_send();
    late.finish();
    wait(cut.send);
}

TEST_F(Truncation, SeenThroughWaitanyTestanyAndTestall) {
    int turn = 0;
    truncate_with([&](RingMessage& message, MPI_Status& status) {
        post_in_order(message, Order::receive_first, MPI_Isend);
        std::array requests{MPI_REQUEST_NULL, message.receive};
        std::array<MPI_Status, 2> statuses{};
        int index = 1;
        int done = 0;
        int code = MPI_SUCCESS;
        if (++turn % 3 == 0) {
            code = MPI_Waitany(2, requests.data(), &index, &status);
        } else if (turn % 3 == 1) {
            while (done == 0) code = MPI_Testany(2, requests.data(), &index, &done, &status);
        } else {
            while (done == 0) code = MPI_Testall(2, requests.data(), &done, statuses.data());
            EXPECT_EQ(error_class(code), MPI_ERR_IN_STATUS);
            status = statuses[1];
            code = status.MPI_ERROR;
        }
        EXPECT_EQ(index, 1);
        return code;
    });
}

TEST_F(Truncation, MatchedReceive) {
    truncate_with([](RingMessage& message, MPI_Status& status) {
        message.post_send();
        MPI_Message matched = MPI_MESSAGE_NULL;
        MPI_Mprobe(job.left, message.tag, job.comm, &matched, MPI_STATUS_IGNORE);
        return message.in.call(MPI_Mrecv, &matched, &status);
    });
}

}  // namespace
}  // namespace mpi_tests
