// Jobs that lose a permission, a resource or a process.
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <random>
#include <thread>

#include "tests/mpi/scenarios/scenario.hpp"
#include "tests/support/process_memory.hpp"

namespace mpi_tests {
namespace {

using godwit::test::process_memory;

constexpr std::size_t large_message = 16'000'003;

void post_ring(OpenTransfers& transfers) {
    for (const std::size_t size : {std::size_t{100}, large_message, large_message / 8}) {
        transfers.receive(size, job.left);
        transfers.send(size, job.right);
    }
}

// Each rank in turn sends and stays outside MPI for a while, which invites the receiver to get.
void send_and_pause() {
    for (int sender = 0; sender < job.size; ++sender) {
        OpenTransfers transfers;
        if (sender == job.left) transfers.receive(large_message / 4, job.left);
        await_receiver();
        if (sender == job.rank) {
            transfers.send(large_message / 4, job.right);
            std::this_thread::sleep_for(std::chrono::milliseconds(20));
        }
        transfers.finish();
    }
}

void run_traffic(const Arguments& /*arguments*/) {
    start_job();
    exchange_traffic();
    send_and_pause();
}

void run_losing_cma(const Arguments& arguments) {
    run_traffic({});
    OpenTransfers transfers;
    post_ring(transfers);
    if (arguments.at(0) == "all" || std::stoi(arguments[0]) == job.rank) {
        deny_system_calls("process_vm_readv,process_vm_writev");
    }
    transfers.finish();
    send_and_pause();
    exchange_traffic(2);
}

void run_held(const Arguments& arguments) {
    run_traffic({});
    const std::filesystem::path folder = arguments.at(0);
    std::ofstream(folder / concat("pid.", job.rank)) << getpid() << '\n';
    while (!std::filesystem::exists(folder / "go")) {
        progress_for({});
        std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
    exchange_traffic(2);
}

bool has_shared_memory() {
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
        if (line.contains("memfd:godwit")) return true;
    }
    return false;
}

void run_killed(const Arguments& arguments) {
    const std::string& phase = arguments.at(0);
    const std::string& victim = arguments.at(1);
    // MPI cannot tell the rank before MPI_Init has returned.
    const char* const rank = std::getenv("OMPI_COMM_WORLD_RANK");
    const bool is_killer = rank != nullptr && rank == (victim == "mpirun" ? "0" : victim);
    const auto strike = [=, pid = victim == "mpirun" ? getppid() : getpid()] {
        if (!is_killer) return;
        std::cout << "killing in " + phase + '\n' << std::flush;
        kill(pid, SIGKILL);
    };
    if (phase == "init" && is_killer) {
        std::thread([=] {
            while (!has_shared_memory()) std::this_thread::yield();
            strike();
        }).detach();
    }
    start_job();
    OpenTransfers transfers;
    post_ring(transfers);
    if (phase != "finalize") {
        if (phase == "traffic") strike();
        for (;; post_ring(transfers)) transfers.finish();
    }
    transfers.finish();
    // The others then wait for this rank inside MPI_Finalize.
    if (is_killer) std::this_thread::sleep_for(std::chrono::milliseconds(50));
    strike();
}

void run_forking(const Arguments& arguments) {
    run_traffic({});
    OpenTransfers transfers;
    for (int round = 0; round < 3; ++round) {
        post_ring(transfers);
        progress_for(std::chrono::microseconds(300 * round));
        const pid_t child = fork();
        require(child >= 0, "cannot fork");
        if (child == 0) {
            if (arguments.empty()) transfers.overwrite_buffers();
            std::exit(0);  // which runs the destructors of every library
        }
        if (round == 1) transfers.finish();
        int status = 0;
        require(waitpid(child, &status, 0) == child && status == 0, "the child failed: ", status);
        require(std::system("! ls -l /proc/self/fd/ | grep memfd:godwit") == 0,
                "a program started by a rank inherits its shared memory");
        transfers.finish();
    }
    exchange_traffic(2);
}

void run_short_job(const Arguments& arguments) {
    std::mt19937 random(std::stoi(arguments.at(0)));
    const std::size_t size = std::size_t{1} << random() % 21;
    const bool farewell_only = random() % 2 == 0;
    const auto dawdle = [&] {
        if (random() % 2 == 0) usleep(random() % (1U << random() % 15));
    };
    start_job();
    random.seed(random() + job.rank);
    // Its buffer has to outlive MPI_Finalize.
    static Buffer farewell = Buffer::filled(size, size);
    dawdle();
    if (job.right != 0) {
        MPI_Request request = farewell.post(MPI_Isend, job.right, 0, job.comm);
        MPI_Request_free(&request);
    }
    OpenTransfers transfers;
    if (!farewell_only) {
        dawdle();
        transfers.send(size, job.left);
        dawdle();
        transfers.receive(size, job.right);
    }
    transfers.finish();
    dawdle();
    if (job.rank == 0) return;
    Buffer in(size);
    in.call(MPI_Recv, job.left, 0, job.comm, MPI_STATUS_IGNORE);
    require(in.fault(size).empty(), in.fault(size));
}

// Unlike start_job, this sends nothing, so that the caller decides when peers connect.
void start_unconnected() {
    MPI_Init(nullptr, nullptr);
    MPI_Comm_rank(MPI_COMM_WORLD, &job.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &job.size);
}

void run_as_other_user(const Arguments& arguments) {
    start_unconnected();
    Meeting meeting(arguments.at(1), job.size);
    if (job.rank == std::stoi(arguments.at(0))) require(setuid(65534) == 0, "cannot change user");
    meeting.attend();
    if (job.rank == 0) MPI_Send(nullptr, 0, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
    if (job.rank == 1) MPI_Recv(nullptr, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

// Calls at a rank's socket without its secret, with greetings of every plausible length.
void run_knock(const Arguments& arguments) {
    const std::string name = '\0' + arguments.at(0);
    require(setuid(std::stoi(arguments.at(1))) == 0, "cannot change user");
    sockaddr_un address{.sun_family = AF_UNIX};
    name.copy(static_cast<char*>(address.sun_path), sizeof address.sun_path);
    const auto call = [&] {
        const int line = socket(AF_UNIX, SOCK_SEQPACKET, 0);
        require(connect(line, reinterpret_cast<const sockaddr*>(&address),
                        offsetof(sockaddr_un, sun_path) + name.size()) == 0,
                "cannot connect");
        return line;
    };
    call();  // stays silent, which must hold up nobody
    std::array<std::byte, 64> bytes{};
    for (std::size_t length = 1; length <= bytes.size(); ++length) {
        const int line = call();
        iovec body{bytes.data(), length};
        // Passes descriptor 0 twice, where a rank passes its ring and its pool.
        alignas(cmsghdr) std::array<char, CMSG_SPACE(2 * sizeof(int))> control{};
        const cmsghdr files{CMSG_LEN(2 * sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
        std::memcpy(control.data(), &files, sizeof files);
        const msghdr greeting{.msg_iov = &body,
                              .msg_iovlen = 1,
                              .msg_control = &control,
                              .msg_controllen = sizeof control};
        sendmsg(line, &greeting, MSG_NOSIGNAL);
        require(recv(line, bytes.data(), bytes.size(), 0) <= 0, "a stranger got an answer");
        close(line);
    }
    std::exit(0);
}

void run_limited(const Arguments& arguments) {
    const std::string& resource = arguments.at(0);
    const std::size_t spare = std::stoul(arguments.at(1));
    start_unconnected();
    std::vector<int> out(job.size, job.rank);
    std::vector<int> in(job.size);

    const auto kind = resource == "descriptors" ? RLIMIT_NOFILE : RLIMIT_AS;
    rlimit before{};
    getrlimit(kind, &before);
    rlimit tight = before;
    if (kind == RLIMIT_NOFILE) {
        const int lowest_free = dup(STDERR_FILENO);
        close(lowest_free);
        tight.rlim_cur = lowest_free + spare;
    } else {
        tight.rlim_cur = process_memory("VmSize") + spare;
    }
    require(setrlimit(kind, &tight) == 0, "cannot set the limit");
    MPI_Alltoall(out.data(), 1, MPI_INT, in.data(), 1, MPI_INT, MPI_COMM_WORLD);
    setrlimit(kind, &before);
    for (int peer = 0; peer < job.size; ++peer) require(in[peer] == peer, "wrong data");
}

// Posts receives until memory runs out.
void run_insatiable(const Arguments& /*arguments*/) {
    start_job();
    const rlim_t limit = process_memory("VmSize") + (std::size_t{16} << 20);
    const rlimit tight{limit, limit};
    require(setrlimit(RLIMIT_AS, &tight) == 0, "cannot set the limit");
    for (int tag = 0;; ++tag) {
        MPI_Request request = MPI_REQUEST_NULL;
        MPI_Irecv(nullptr, 0, MPI_BYTE, job.left, tag, job.comm, &request);
    }
}

// The child spends most of its credit, and has exited by the time that its parent receives.
void run_child_leaves(const Arguments& /*arguments*/) {
    constexpr std::size_t size = 40'000;
    start_job();
    pid_t child = getpid();
    MPI_Comm other_job = MPI_COMM_NULL;
    MPI_Comm_get_parent(&other_job);
    if (other_job != MPI_COMM_NULL) {
        MPI_Send(&child, 1, MPI_INT, 0, 0, other_job);
        Buffer::filled(size, 1).call(MPI_Send, 0, 0, other_job);
        return;
    }
    other_job = spawn_one("child-leaves");
    MPI_Recv(&child, 1, MPI_INT, 0, 0, other_job, MPI_STATUS_IGNORE);
    while (kill(child, 0) == 0) std::this_thread::sleep_for(std::chrono::milliseconds(10));
    Buffer in(size);
    in.call(MPI_Recv, 0, 0, other_job, MPI_STATUS_IGNORE);
    require(in.fault(1).empty(), in.fault(1));
}

}  // namespace

std::vector<Scenario> fault_scenarios() {
    return {
        {"traffic", ": checked messages of all sizes", run_traffic},
        {"lose-cma", "RANK|all: CMA is denied with transfers under way", run_losing_cma},
        {"held", "FOLDER: writes FOLDER/pid.RANK, and goes on once FOLDER/go exists", run_held},
        {"killed", "init|traffic|finalize RANK|mpirun: SIGKILL", run_killed},
        {"forking", "[hands-off]: fork, exit and system during transfers", run_forking},
        {"short-job", "SEED: a few messages with random delays", run_short_job},
        {"other-user", "RANK NEW_FILE: it changes its user, and then rank 0 sends to rank 1",
         run_as_other_user},
        {"knock", "SOCKET UID: calls at a held rank's socket; not an MPI job", run_knock},
        {"limited", "descriptors|memory SPARE: first contact under a tight limit", run_limited},
        {"insatiable", ": posts receives until memory runs out", run_insatiable},
        {"child-leaves", ": one rank receives from a spawned process that has exited",
         run_child_leaves},
    };
}

}  // namespace mpi_tests
