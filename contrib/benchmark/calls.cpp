// Ping-pong through each of MPI's other ways to send and to receive.

#include <algorithm>
#include <array>

#include "contrib/benchmark/pattern.hpp"

namespace godwit::benchmark {
namespace {

struct Transfer {
    Stamp* data;
    int bytes;
    int peer;
};

void plain_send(Transfer t) { send(t.data, t.bytes, t.peer, 0); }
void plain_receive(Transfer t) { receive(t.data, t.bytes, t.peer, 0); }

template <class Send, class Receive>
double bounce(const Trial& trial, Send send_it, Receive receive_it) {
    const Transfer out{trial.outgoing(trial.size), trial.count(), trial.peer()};
    const Transfer in{trial.incoming(trial.size), trial.count(), trial.peer()};
    return trial.time_per(2, [&](std::size_t round) {
        for (int turn = 0; turn < 2; ++turn) {
            if (turn == trial.rank) {
                write_payload(out.data, trial.size, round);
                send_it(out);
            } else {
                receive_it(in);
                check_payload(in.data, trial.size, round);
            }
        }
    });
}

double synchronous(const Trial& trial) {
    const auto send_it = [](Transfer t) {
        MPI_Ssend(t.data, t.bytes, MPI_BYTE, t.peer, 0, MPI_COMM_WORLD);
    };
    return bounce(trial, send_it, plain_receive);
}

double buffered(const Trial& trial) {
    std::vector<Stamp> attached(4 * (trial.size + MPI_BSEND_OVERHEAD) + 8192);
    int size = static_cast<int>(attached.size());
    MPI_Buffer_attach(attached.data(), size);
    const auto send_it = [](Transfer t) {
        MPI_Bsend(t.data, t.bytes, MPI_BYTE, t.peer, 0, MPI_COMM_WORLD);
    };
    const double seconds = bounce(trial, send_it, plain_receive);
    void* detached = nullptr;
    MPI_Buffer_detach(&detached, &size);
    return seconds;
}

double probed(const Trial& trial) {
    return bounce(trial, plain_send, [](Transfer t) {
        MPI_Message message = MPI_MESSAGE_NULL;
        MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &message, MPI_STATUS_IGNORE);
        MPI_Mrecv(t.data, t.bytes, MPI_BYTE, &message, MPI_STATUS_IGNORE);
    });
}

double tested(const Trial& trial) {
    return bounce(trial, plain_send, [](Transfer t) {
        MPI_Request request = MPI_REQUEST_NULL;
        MPI_Irecv(t.data, t.bytes, MPI_BYTE, t.peer, 0, MPI_COMM_WORLD, &request);
        for (int done = 0; done == 0;) MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    });
}

// Every message goes on another communicator than the one before it.
double alternating(const Trial& trial) {
    std::array<MPI_Comm, 2> communicators{};
    for (MPI_Comm& communicator : communicators) MPI_Comm_dup(MPI_COMM_WORLD, &communicator);
    std::size_t sent = 0;
    std::size_t received = 0;
    const double seconds = bounce(
        trial,
        [&](Transfer t) {
            MPI_Send(t.data, t.bytes, MPI_BYTE, t.peer, 0, communicators[sent++ % 2]);
        },
        [&](Transfer t) {
            MPI_Recv(t.data, t.bytes, MPI_BYTE, t.peer, 0, communicators[received++ % 2],
                     MPI_STATUS_IGNORE);
        });
    for (MPI_Comm& communicator : communicators) MPI_Comm_free(&communicator);
    return seconds;
}

// Blocks of one to three doubles in reverse order, which no simple stride describes.
double indexed(const Trial& trial) {
    std::vector<int> lengths;
    std::vector<int> displacements;
    for (int end = trial.count(), block = 0; end > 0; ++block) {
        lengths.push_back(std::min(end, 8 * (1 + block * block % 7 % 3)));
        displacements.push_back(end -= lengths.back());
    }
    MPI_Datatype type = MPI_DATATYPE_NULL;
    MPI_Type_indexed(static_cast<int>(lengths.size()), lengths.data(), displacements.data(),
                     MPI_BYTE, &type);
    MPI_Type_commit(&type);
    const double seconds = bounce(
        trial, [&](Transfer t) { MPI_Send(t.data, 1, type, t.peer, 0, MPI_COMM_WORLD); },
        [&](Transfer t) {
            MPI_Recv(t.data, 1, type, t.peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        });
    MPI_Type_free(&type);
    return seconds;
}

template <bool to_self>
double send_and_receive(const Trial& trial) {
    Stamp* out = trial.outgoing(trial.size);
    Stamp* in = trial.incoming(trial.size);
    const int peer = to_self ? trial.rank : trial.peer();
    return trial.time_per(1, [&](std::size_t round) {
        write_payload(out, trial.size, round);
        MPI_Sendrecv(out, trial.count(), MPI_BYTE, peer, 0, in, trial.count(), MPI_BYTE, peer, 0,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        check_payload(in, trial.size, round);
    });
}

}  // namespace

std::vector<Pattern> call_patterns() {
    const std::vector<std::size_t> sizes{8, 50000};
    return {
        {"ssend", &pair_job, synchronous, sizes},
        {"bsend", &pair_job, buffered, sizes},
        {"mprobe", &pair_job, probed, sizes},
        {"test", &pair_job, tested, sizes},
        {"two-communicators", &pair_job, alternating, {8}},
        {"indexed", &pair_job, indexed, {400, 50000}},
        {"sendrecv", &pair_job, send_and_receive<false>, sizes},
        {"self", &pair_job, send_and_receive<true>, sizes},
    };
}

}  // namespace godwit::benchmark
