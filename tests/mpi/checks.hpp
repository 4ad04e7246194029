#pragma once

#include <gtest/gtest.h>

#include <array>

#include "tests/mpi/job.hpp"

namespace mpi_tests {

void expect_envelope(const MPI_Status& status, int source, int tag, std::size_t size);

// A message from this rank to its right neighbour, and room for its twin from the left.
struct RingMessage {
    RingMessage(std::size_t size, int message_tag, Layout sent = Layout::contiguous,
                Layout received = Layout::contiguous);

    template <class Function = decltype(&MPI_Isend)>
    void post_send(Function function = MPI_Isend) {
        send = out.post(function, job.right, tag, comm);
    }
    template <class Function = decltype(&MPI_Irecv)>
    void post_receive(Function function = MPI_Irecv) {
        receive = in.post(function, job.left, tag, comm);
    }
    // New contents and a blank receive buffer, for another round.
    void renew();
    void expect_arrived(const MPI_Status& status) const;
    // Waits for both requests and checks what arrived.
    void finish();
    void exchange();

    int tag;
    std::uint64_t serial;
    MPI_Comm comm = job.comm;
    Buffer out;
    Buffer in;
    MPI_Request send = MPI_REQUEST_NULL;
    MPI_Request receive = MPI_REQUEST_NULL;
};

enum class Order : std::uint8_t { receive_first, send_first };
inline constexpr std::array orders{Order::receive_first, Order::send_first};

template <class Send>
void post_in_order(RingMessage& message, Order order, Send send) {
    note(message.out.size(), " bytes, ", order == Order::send_first ? "send" : "receive", " first");
    if (order == Order::receive_first) {
        message.post_receive();
        await_receiver();
        message.post_send(send);
    } else {
        message.post_send(send);
        await_sender();
        message.post_receive();
    }
}

// The part of the spawn case that the children run.
void run_spawned_child(MPI_Comm parent);

}  // namespace mpi_tests
