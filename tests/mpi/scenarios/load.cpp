// Jobs with busy, sleeping or crowded ranks, and with very many objects.
#include <malloc.h>
#include <sys/stat.h>

#include <algorithm>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <iostream>

#include "tests/mpi/scenarios/scenario.hpp"
#include "tests/mpi/traffic.hpp"

namespace mpi_tests {
namespace {

void run_busy_sender(const Arguments& /*arguments*/) {
    start_job();
    const Sleeper sender(0);
    for (const std::size_t size : {300'007, 40'000'003}) {
        for (const bool receive_first : {true, false}) {
            note(size, " bytes, ", receive_first ? "receive" : "send", " first");
            OpenTransfers transfers;
            if (job.rank == 1 && receive_first) transfers.receive(size, 0);
            MPI_Barrier(job.control);
            if (job.rank == 0) {
                transfers.send(size, 1);
                Sleeper::sleep();
            }
            if (job.rank == 1 && !receive_first) {
                MPI_Probe(0, MPI_ANY_TAG, job.comm, MPI_STATUS_IGNORE);
                transfers.receive(size, 0);
            }
            transfers.finish();
            if (job.rank == 1) sender.wake();
        }
    }
}

// The receiver's answers pile up while the sender is outside MPI.
void run_buffer_again(const Arguments& /*arguments*/) {
    constexpr std::size_t size = 300'007;
    constexpr std::size_t messages = 8;
    start_job();
    const Sleeper sender(0);
    const AttachedBuffer attached(messages * size / 2, messages);  // which is doubled
    if (job.rank == 0) {
        for (std::size_t sent = 0; sent < messages; ++sent)
            Buffer(size).call(MPI_Bsend, 1, 0, job.comm);
        Sleeper::sleep();
        Buffer(messages * size).call(MPI_Bsend, 1, 0, job.comm);
        return;
    }
    for (std::size_t received = 0; received < messages; ++received)
        Buffer(size).call(MPI_Recv, 0, 0, job.comm, MPI_STATUS_IGNORE);
    sender.wake();
    Buffer(messages * size).call(MPI_Recv, 0, 0, job.comm, MPI_STATUS_IGNORE);
}

// The last rank sleeps with transfers open in both directions, enough to fill every pool.
void run_asleep(const Arguments& arguments) {
    start_job();
    const int last = job.size - 1;
    std::array<MPI_Comm, 2> awake{};
    for (MPI_Comm& comm : awake) MPI_Comm_split(job.comm, job.rank == last ? 1 : 0, 0, &comm);
    std::vector<std::size_t> sizes(3, 6'000'001);
    const std::size_t count = arguments.empty() ? 3'000 : std::stoul(arguments[0]);
    for (std::size_t i = 0; i < count; ++i) sizes.push_back(i * i % 9'000);
    const Sleeper sleeper(last);
    MPI_Request past_barrier = MPI_REQUEST_NULL;

    OpenTransfers transfers;
    for (int peer = 0; peer < job.size; ++peer) {
        if ((peer == last) == (job.rank == last)) continue;
        for (const std::size_t size : sizes) transfers.receive(size, peer, Layout::strided);
        if (job.rank != last) continue;
        for (const std::size_t size : sizes) transfers.send(size, peer, Layout::strided);
    }
    if (job.rank == last) {
        // Answers some of the large sends, so that their copying begins.
        MPI_Barrier(job.control);
        // With no eager credit, the others' part of the barrier needs answers from this rank.
        for (int peer = 0; peer < last; ++peer) {
            MPI_Recv(nullptr, 0, MPI_BYTE, peer, 0, job.control, MPI_STATUS_IGNORE);
        }
        Sleeper::sleep();
    } else {
        for (const std::size_t size : sizes) transfers.send(size, last, Layout::strided);
        MPI_Barrier(job.control);
        MPI_Isend(nullptr, 0, MPI_BYTE, last, 0, job.control, &past_barrier);
        for (const std::size_t size : sizes) transfers.send(size, last);
        note("while the last rank sleeps");
        run_random_traffic({1, 200, 21}, awake);
        if (job.rank == 0) sleeper.wake();
    }
    note("after the last rank woke");
    for (int peer = 0; job.rank == last && peer < last; ++peer) {
        for (const std::size_t size : sizes) transfers.receive(size, peer);
    }
    transfers.finish();
    MPI_Wait(&past_barrier, MPI_STATUS_IGNORE);
    for (MPI_Comm& comm : awake) MPI_Comm_free(&comm);
}

// This rank's share of the pages of Godwit's shared memory, whoever created them.
std::size_t shared_memory_share() {
    std::ifstream maps("/proc/self/smaps");
    std::size_t kibibytes = 0;
    bool ours = false;
    for (std::string line; std::getline(maps, line);) {
        if (line.find('-') < line.find(':')) ours = line.contains("memfd:godwit");
        if (ours && line.starts_with("Pss:")) kibibytes += std::stoul(line.substr(4));
    }
    return kibibytes * 1024;
}

void run_all_to_all(const Arguments& arguments) {
    start_job();
    for (const std::string& argument : arguments) {
        OpenTransfers transfers;
        for (int step = 1; step < job.size; ++step) {
            transfers.receive(std::stoul(argument), (job.rank + job.size - step) % job.size);
            transfers.send(std::stoul(argument), (job.rank + step) % job.size);
        }
        transfers.finish();
    }
    MPI_Barrier(job.control);
    std::uint64_t total = shared_memory_share();
    MPI_Allreduce(MPI_IN_PLACE, &total, 1, MPI_UINT64_T, MPI_SUM, job.control);
    if (job.rank != 0) return;
    const std::size_t each = total / job.size / 1024;
    const std::size_t allowed = 4096 + std::size_t{32} * (job.size - 1);
    std::cout << each << " KiB of shared memory a rank, of " << allowed << " KiB allowed\n";
    require(each > 0 && each <= allowed, "that is out of bounds");
}

std::size_t heap_in_use() {
    const struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

// Each cycle frees its objects while the messages are still in flight.
void run_cycles(const Arguments& arguments) {
    start_job();
    const auto run = [](int cycles) {
        for (int cycle = 0; cycle < cycles; ++cycle) {
            const std::size_t size = cycle % 64 == 0 ? 70'001 : 200;
            MPI_Comm comm = MPI_COMM_NULL;
            MPI_Comm_dup(job.comm, &comm);
            Buffer out = Buffer::filled(size, cycle, Layout::strided);
            Buffer in(size, Layout::strided);
            std::array requests{in.post(MPI_Recv_init, job.left, cycle, comm),
                                out.post(MPI_Issend, job.right, cycle, comm),
                                in.post(MPI_Irecv, MPI_ANY_SOURCE, cycle + 1, comm)};
            MPI_Request_c2f(requests[1]);  // takes a slot in a table, as Fortran programs do
            MPI_Start(requests.data());
            MPI_Cancel(&requests[2]);
            out.free_type();
            in.free_type();
            MPI_Comm_free(&comm);
            wait_all(requests);
            MPI_Request_free(requests.data());
            require(in.fault(cycle).empty(), "wrong data in cycle ", cycle);
            if (cycle % 4096 == 0) watch("cycles");
        }
        return heap_in_use();
    };
    const int cycles = std::stoi(arguments.at(0));
    const std::size_t before = run(1'000);
    const std::size_t after = run(cycles);
    // The smallest leak, one allocation a cycle, would be 32 bytes a cycle.
    require(after < before + 65'536, "the heap grew from ", before, " to ", after, " bytes");
}

struct Cost {
    double nanoseconds;
    double bytes;
};

// Per message, with `count` of them queued on rank 1 and then taken last first.
Cost queue_cost(int count, bool unexpected) {
    std::vector<MPI_Request> requests(count, MPI_REQUEST_NULL);
    std::vector<int> values(count);
    const auto post = [&](int tag) {
        if (job.rank == 0) {
            values[tag] = tag;
            MPI_Isend(&values[tag], 1, MPI_INT, 1, tag, job.comm, &requests[tag]);
        } else {
            MPI_Irecv(&values[tag], 1, MPI_INT, tag % 2 == 0 ? 0 : MPI_ANY_SOURCE, tag, job.comm,
                      &requests[tag]);
        }
    };
    const bool goes_first = (job.rank == 0) == unexpected;
    MPI_Barrier(job.control);
    const std::clock_t start = std::clock();
    for (int tag = 0; goes_first && tag < count; ++tag) post(tag);
    MPI_Barrier(job.control);
    const std::size_t memory = heap_in_use();
    for (int tag = count - 1; !goes_first && tag >= 0; --tag) post(tag);
    wait_all(requests);
    const double nanoseconds = 1e9 * static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
    for (int tag = 0; tag < count; ++tag) require(values[tag] == tag, "wrong data for tag ", tag);
    return {nanoseconds / count, static_cast<double>(memory) / count};
}

// A cost that grew with the queue would be ten times as high; caches explain a few times.
void run_deep_queues(const Arguments& arguments) {
    start_job();
    const bool unexpected = arguments.at(0) == "unexpected";
    const auto base = static_cast<double>(heap_in_use());
    const auto measure = [&](int count) {
        Cost cost = queue_cost(count, unexpected);
        cost.bytes -= base / count;
        MPI_Allreduce(MPI_IN_PLACE, &cost, 2, MPI_DOUBLE, MPI_SUM, job.control);
        if (job.rank == 0) {
            std::cout << count << " queued: " << cost.nanoseconds << " ns and " << cost.bytes
                      << " bytes a message, both ranks together\n";
        }
        return cost;
    };
    const Cost few = measure(100'000);
    const Cost many = measure(1'000'000);
    require(many.bytes < 2 * few.bytes, "the memory per message grew");
    // A rank spins while its peer is kept from running, so a disturbed pass costs more, never less.
    double nanoseconds = many.nanoseconds;
    for (int passes = 1; nanoseconds >= 6 * few.nanoseconds; ++passes) {
        require(passes < 4, "the time per message grew");
        watch("deep-queues");
        nanoseconds = measure(1'000'000).nanoseconds;
    }
}

}  // namespace

std::vector<Scenario> load_scenarios() {
    return {
        {"busy-sender", ": large receives complete while the sender is outside MPI",
         run_busy_sender},
        {"buffer-again", ": the attached buffer is free once its messages are received",
         run_buffer_again},
        {"asleep", "[MESSAGES]: traffic goes on around a sleeping rank", run_asleep},
        {"all-to-all", "SIZE...: checks the shared memory per rank afterwards", run_all_to_all},
        {"cycles", "COUNT: communicators, datatypes and requests leak nothing", run_cycles},
        {"deep-queues", "posted|unexpected: cost per message on two ranks", run_deep_queues},
    };
}

}  // namespace mpi_tests
