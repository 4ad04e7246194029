#include "tests/mpi/scenarios/scenario.hpp"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <semaphore.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <iostream>
#include <map>

#include "tests/mpi/traffic.hpp"

namespace mpi_tests {
namespace {

// Apart from the tags of random traffic, which moreover runs on other communicators.
constexpr int transfer_tag = 77;

// A handler and a semaphore, because the signal may reach any of Open MPI's threads.
sem_t awakening;

void run_without(const Arguments& arguments) {
    deny_system_calls(arguments.at(0));
    std::vector<char*> command;
    for (std::size_t i = 1; i < arguments.size(); ++i) {
        command.push_back(const_cast<char*>(arguments[i].c_str()));
    }
    command.push_back(nullptr);
    alarm(0);
    execvp(arguments.at(1).c_str(), command.data());
    require(false, "cannot run ", arguments[1]);
}

std::vector<Scenario> all_scenarios() {
    std::vector<Scenario> all{
        {"without", "SYSTEM_CALLS COMMAND...: runs a command with a seccomp filter", run_without}};
    for (const auto& more :
         {fault_scenarios(), load_scenarios(), insight_scenarios(), kernel_call_scenarios()}) {
        all.append_range(more);
    }
    return all;
}

int run_scenario(const Scenario& scenario, const Arguments& arguments) try {
    watch(scenario.name);
    scenario.run(arguments);
    watch("MPI_Finalize");
    MPI_Finalize();
    return 0;
} catch (const std::exception& error) {
    std::cerr << concat("FAIL on rank ", job.rank, ": ", scenario.name, ": ", error.what(), '\n');
    _exit(1);
}

}  // namespace

void deny_system_calls(const std::string& names) {
    const std::map<std::string, std::uint32_t> numbers{
        {"process_vm_readv", SYS_process_vm_readv}, {"process_vm_writev", SYS_process_vm_writev}};
    std::vector<sock_filter> program{
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
    std::istringstream list(names);
    for (std::string name; std::getline(list, name, ',');) {
        require(numbers.contains(name), "unknown system call ", name);
        program.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, numbers.at(name), 0, 1));
        program.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM));
    }
    program.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
    const sock_fprog filter{static_cast<unsigned short>(program.size()), program.data()};
    require(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
                prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0,
            "cannot install a seccomp filter");
}

void exchange_traffic(std::uint64_t seed) {
    std::array<MPI_Comm, 2> comms{};
    for (MPI_Comm& comm : comms) MPI_Comm_dup(job.comm, &comm);
    run_random_traffic({seed, 60, 21}, comms);
    for (MPI_Comm& comm : comms) MPI_Comm_free(&comm);
}

MPI_Comm spawn_one(std::string scenario) {
    std::array<char*, 2> words{scenario.data(), nullptr};
    MPI_Comm child = MPI_COMM_NULL;
    MPI_Comm_spawn(std::filesystem::read_symlink("/proc/self/exe").c_str(), words.data(), 1,
                   MPI_INFO_NULL, 0, job.comm, &child, MPI_ERRCODES_IGNORE);
    return child;
}

void OpenTransfers::send(std::size_t size, int peer, Layout layout) {
    Buffer& buffer = sent_.emplace_back(Buffer::filled(size, size, layout));
    requests_.push_back(buffer.post(MPI_Isend, peer, transfer_tag, MPI_COMM_WORLD));
}

void OpenTransfers::receive(std::size_t size, int peer, Layout layout) {
    Buffer& buffer = received_.emplace_back(size, layout);
    requests_.push_back(buffer.post(MPI_Irecv, peer, transfer_tag, MPI_COMM_WORLD));
}

void OpenTransfers::finish() {
    wait_all(requests_);
    for (const Buffer& buffer : received_) {
        const std::string fault = buffer.fault(buffer.size());
        require(fault.empty(), fault);
    }
    *this = {};
}

void OpenTransfers::overwrite_buffers() {
    for (Buffer& buffer : sent_) buffer.blank();
    for (Buffer& buffer : received_) buffer.blank();
}

Sleeper::Sleeper(int rank) : pid_(getpid()) {
    sem_init(&awakening, 0, 0);
    std::signal(SIGWINCH, [](int) { sem_post(&awakening); });
    MPI_Bcast(&pid_, 1, MPI_INT, rank, job.control);
}

void Sleeper::sleep() {
    while (sem_wait(&awakening) != 0) {
    }
}

void Sleeper::wake() const { kill(pid_, SIGWINCH); }

double seconds_since(std::chrono::steady_clock::time_point start) {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace mpi_tests

int main(int argc, char** argv) {
    using namespace mpi_tests;
    const Arguments words(argv + 1, argv + argc);
    for (const Scenario& scenario : all_scenarios()) {
        if (words.empty() || words[0] != scenario.name) continue;
        return run_scenario(scenario, {words.begin() + 1, words.end()});
    }
    std::cerr << "usage: mpirun -np N godwit-mpi-scenario SCENARIO\n";
    for (const Scenario& scenario : all_scenarios()) {
        std::cerr << "  " << scenario.name << ' ' << scenario.synopsis << '\n';
    }
    return 2;
}
