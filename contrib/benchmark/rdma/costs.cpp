// Counts what any MPI stack spends on RDMA. docs/performance.md has the commands.
//   costs packets DIR   two ranks on two hosts; DIR is a Soft-RoCE port's hw_counters
//   costs memory        rank 0's memory for each further peer
#define OMPI_SKIP_MPICXX
#include <malloc.h>
#include <mpi.h>

#include <cstdio>
#include <fstream>
#include <print>
#include <string>
#include <vector>

namespace {

int rank = 0;
int ranks = 0;

// The number that follows `label` in a file, or that starts the file.
long number_in(const std::string& path, const std::string& label = {}) {
    std::ifstream file(path);
    for (std::string word; word != label && file >> word;) {
    }
    long number = 0;
    if (file >> number) return number;
    std::println(stderr, "cannot read a number from {}", path);
    return MPI_Abort(MPI_COMM_WORLD, 1);
}

// The leader sends `window` messages, and the other answers with one: as long if the window is 1,
// or else empty.
void round_trip(bool leads, int peer, std::vector<char>& buffer, int bytes, int window) {
    std::vector<MPI_Request> requests(window);
    for (int i = 0; i < window; ++i) {
        char* const data = buffer.data() + std::ptrdiff_t{i} * bytes;
        if (leads) {
            MPI_Isend(data, bytes, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[i]);
        } else {
            MPI_Irecv(data, bytes, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[i]);
        }
    }
    MPI_Waitall(window, requests.data(), MPI_STATUSES_IGNORE);
    const int answer = window == 1 ? bytes : 0;
    if (leads) {
        MPI_Recv(buffer.data(), answer, MPI_BYTE, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else {
        MPI_Send(buffer.data(), answer, MPI_BYTE, peer, 0, MPI_COMM_WORLD);
    }
}

void count_packets(const std::string& counters) {
    const auto packets = [&] {
        return number_in(counters + "/sent_pkts") + number_in(counters + "/rcvd_pkts");
    };
    struct Row {
        int bytes, window, rounds;
    };
    std::vector<char> buffer(1 << 20);
    for (const Row row : {Row{8, 1, 256},
                          {8, 64, 16},
                          {2048, 1, 128},
                          {16384, 1, 32},
                          {65536, 1, 16},
                          {1 << 20, 1, 4}}) {
        const auto run = [&](int rounds) {
            while (rounds-- > 0) round_trip(rank == 0, 1 - rank, buffer, row.bytes, row.window);
        };
        run(4);
        const long before = packets();
        run(row.rounds);
        const double messages = row.rounds * (row.window == 1 ? 2 : row.window);
        if (rank != 0) continue;
        std::println("{:<9} {:7} B: {:.2f} packets a message",
                     row.window == 1 ? "ping-pong" : "stream", row.bytes,
                     static_cast<double>(packets() - before) / messages);
    }
}

// The first two peers also pay for what all of them share.
void weigh_peers() {
    std::vector<char> buffer(8);
    if (rank != 0) return round_trip(false, 0, buffer, 8, 1);
    long first_heap = 0;
    long first_locked = 0;
    for (int peer = 1; peer < ranks; ++peer) {
        round_trip(true, peer, buffer, 8, 1);
        if (peer != 2 && peer != ranks - 1) continue;
        const auto heap = static_cast<long>(mallinfo2().uordblks + mallinfo2().hblkhd);
        const long locked = number_in("/proc/self/status", "VmPin:") * 1024;
        if (peer == 2) {
            first_heap = heap;
            first_locked = locked;
        } else {
            std::println("each further peer: {} B of heap, {} B locked; {} KiB locked with two",
                         (heap - first_heap) / (peer - 2), (locked - first_locked) / (peer - 2),
                         first_locked / 1024);
        }
    }
}

}  // namespace

int main(int argc, char** argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    const std::vector<std::string> words(argv + 1, argv + argc);
    if (words.size() == 2 && words[0] == "packets" && ranks == 2) {
        count_packets(words[1]);
    } else if (words.size() == 1 && words[0] == "memory" && ranks > 3) {
        weigh_peers();
    } else {
        std::println(stderr, "usage: costs packets DIR (2 ranks), or costs memory (4 or more)");
        MPI_Abort(MPI_COMM_WORLD, 2);
    }
    MPI_Finalize();
}
