#pragma once

#include "base/handles.hpp"

namespace godwit::shm {

// Under Yama's ptrace_scope 1, CMA on a process is open only to its ancestors, and to the
// descendants of one process that it names. This names the job's launcher, for as long as it lives.
class PtraceGrant : Pinned {
public:
    PtraceGrant() = default;
    ~PtraceGrant();

    // For a process that has proved to be a rank of this job. Grants nothing if the two have no
    // launcher in common; they then copy.
    void admit(pid_t rank);

private:
    bool granted_ = false;
};

}  // namespace godwit::shm
