// The program behind contrib/message-costs: an 8-byte ping-pong on the mlx5 model, under callgrind.
// Ranks take turns through a pair of pipes, and each message has arrived before its receive is
// posted, so no waiting is counted. Rank 0 counts its sends, and rank 1 its receives.
#include <fcntl.h>
#include <mpi.h>
#include <valgrind/callgrind.h>

#include <iostream>

#include "base/handles.hpp"
#include "tests/support/mlx5_model/console.hpp"

namespace godwit {
namespace {

class Player {
public:
    Player(int rank, const std::string& folder)
        : rank_(rank),
          own_turn_(open_pipe(folder, rank)),
          other_turn_(open_pipe(folder, 1 - rank)) {}

    // Gives the model's totals when both ranks have finished.
    mlx5_model::Statistics play(int rounds, bool counted) {
        for (int round = 0; round < rounds; ++round) {
            if (rank_ == 1) receive(counted);
            send(counted && rank_ == 0);
            if (rank_ == 0) receive(false);
        }
        return console_.settle();
    }

private:
    static FileDescriptor open_pipe(const std::string& folder, int rank) {
        return FileDescriptor(::open(concat(folder, "/turn", rank).c_str(), O_RDWR));
    }

    void send(bool counted) {
        if (counted) CALLGRIND_TOGGLE_COLLECT;
        MPI_Send(&message_, 1, MPI_DOUBLE, 1 - rank_, 0, MPI_COMM_WORLD);
        if (counted) CALLGRIND_TOGGLE_COLLECT;
        console_.settle();
        if (::write(other_turn_.get(), "", 1) != 1) std::abort();
    }

    void receive(bool counted) {
        char turn = 0;
        if (::read(own_turn_.get(), &turn, 1) != 1) std::abort();
        if (counted) CALLGRIND_TOGGLE_COLLECT;
        MPI_Recv(&message_, 1, MPI_DOUBLE, 1 - rank_, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (counted) CALLGRIND_TOGGLE_COLLECT;
    }

    int rank_;
    FileDescriptor own_turn_;
    FileDescriptor other_turn_;
    mlx5_model::Console console_;
    double message_ = 0;
};

void count_costs(const std::string& folder, int rounds) {
    int rank = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    // Connecting needs both ranks inside MPI.
    for (int i = 0; i < 20; ++i) {
        MPI_Sendrecv(nullptr, 0, MPI_BYTE, 1 - rank, 0, nullptr, 0, MPI_BYTE, 1 - rank, 0,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    Player player(rank, folder);
    const mlx5_model::Statistics before = player.play(rounds, false);
    CALLGRIND_START_INSTRUMENTATION;
    const mlx5_model::Statistics after = player.play(rounds, true);
    CALLGRIND_STOP_INSTRUMENTATION;
    if (rank == 0) {
        std::cout << after.doorbells - before.doorbells << ' '
                  << after.send_completions - before.send_completions << ' '
                  << after.receive_completions - before.receive_completions << '\n';
    }
    // Rank 1 must not start to shut down while rank 0 reads the totals.
    if (rank == 0) MPI_Send(nullptr, 0, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
    if (rank == 1) MPI_Recv(nullptr, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

}  // namespace
}  // namespace godwit

// Takes the folder of the pipes, and the number of round trips.
int main(int count, char** arguments) {
    MPI_Init(&count, &arguments);
    godwit::count_costs(arguments[1], std::stoi(arguments[2]));
    MPI_Finalize();
}
