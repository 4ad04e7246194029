#include "transports/shm/ptrace_grant.hpp"

#include <sys/prctl.h>

#include <algorithm>
#include <fstream>
#include <vector>

#include "base/error.hpp"

namespace godwit::shm {
namespace {

// 0 if it cannot be told.
pid_t parent_of(pid_t process) {
    std::ifstream status(concat("/proc/", process, "/status"));
    const std::string key = "PPid:";
    for (std::string line; std::getline(status, line);) {
        if (line.starts_with(key)) return std::stoi(line.substr(key.size()));
    }
    return 0;
}

// Nearest first. A launcher shares its session with its ranks. What lies beyond, such as sshd or
// whichever process adopts orphans, has descendants outside the job.
std::vector<pid_t> possible_launchers(pid_t process) {
    std::vector<pid_t> ancestors;
    while ((process = parent_of(process)) > 1 && ::getsid(process) == ::getsid(0)) {
        ancestors.push_back(process);
    }
    return ancestors;
}

// Without Yama the call fails, and is not needed.
void name_tracer(pid_t process) {
    ::prctl(PR_SET_PTRACER, static_cast<unsigned long>(process), 0UL, 0UL, 0UL);
}

}  // namespace

PtraceGrant::~PtraceGrant() {
    if (granted_) name_tracer(0);
}

// The parent need not be the launcher: each rank may run under a script or a profiler.
void PtraceGrant::admit(pid_t rank) {
    if (granted_ || rank == ::getpid()) return;
    const std::vector<pid_t> own = possible_launchers(::getpid());
    const auto launcher = std::ranges::find_first_of(own, possible_launchers(rank));
    if (launcher == own.end()) return;
    name_tracer(*launcher);
    granted_ = true;
}

}  // namespace godwit::shm
