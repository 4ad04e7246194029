#include "transports/shm/cma.hpp"

#include <sys/uio.h>

#include <fstream>

namespace godwit::shm {
namespace {

std::string explain_denial(const char* call, int code) {
    const bool forbidden = code == EPERM || code == EACCES || code == ENOSYS;
    return concat("CMA (", call, ") failed: ", explain_errno(code),
                  forbidden ? " (check the sysctl kernel.yama.ptrace_scope, and a container's "
                              "seccomp profile and user namespace)"
                            : "");
}

}  // namespace

Cma::Cma(pid_t pid, const Address& address, Capabilities& capabilities)
    : pid_(pid), capabilities_(capabilities) {
    Secret seen{};
    const Rma trial{.local = std::as_writable_bytes(std::span(seen)),
                    .remote = {.address = address.secret_location}};
    if (pid == 0) {
        capabilities.rma_obstacle = "CMA cannot name the peer, which is in another PID namespace";
    } else if (get(trial) == RmaResult::started) {
        if (seen == address.secret) {
            capabilities.put = put(trial) == RmaResult::started;
            return;
        }
        capabilities.rma_obstacle = "CMA reaches another process under the peer's pid";
    }
    capabilities.get = capabilities.put = false;
}

// The kernel stops short at an address that it cannot reach; the next call then gives the error.
template <class Call>
RmaResult Cma::move(Call call, const char* name, bool& allowed, const Rma& rma) {
    if (!allowed) return RmaResult::denied;
    for (std::size_t done = 0; done < rma.local.size();) {
        const iovec local{rma.local.data() + done, rma.local.size() - done};
        const iovec remote{pointer_at(rma.remote.address + done), local.iov_len};
        const ssize_t moved = call(pid_, &local, 1, &remote, 1, 0);
        if (moved <= 0) {
            // Device memory cannot be reached, which says nothing about other buffers.
            allowed = errno == EFAULT || errno == ENOMEM;
            capabilities_.rma_obstacle = explain_denial(name, errno);
            return RmaResult::denied;
        }
        done += static_cast<std::size_t>(moved);
    }
    return RmaResult::started;
}

RmaResult Cma::get(const Rma& rma) {
    return move(::process_vm_readv, "process_vm_readv", capabilities_.get, rma);
}

RmaResult Cma::put(const Rma& rma) {
    return move(::process_vm_writev, "process_vm_writev", capabilities_.put, rma);
}

std::string cma_obstacle() {
    char original = 1;
    char copy = 0;
    const iovec local{&copy, 1};
    const iovec remote{&original, 1};
    if (::process_vm_readv(::getpid(), &local, 1, &remote, 1, 0) != 1) {
        return explain_denial("process_vm_readv", errno);
    }
    int scope = 0;
    std::ifstream("/proc/sys/kernel/yama/ptrace_scope") >> scope;
    if (scope < 2 || (scope == 2 && ::geteuid() == 0)) return {};
    return concat("Yama forbids CMA (set the sysctl kernel.yama.ptrace_scope to 1, not ", scope,
                  ')');
}

}  // namespace godwit::shm
