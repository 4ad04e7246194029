#include "transports/ib/verbs.hpp"

#include <sys/resource.h>

#include "base/text.hpp"
#include "transports/capabilities.hpp"

namespace godwit::ib {

std::size_t locked_memory_limit() {
    rlimit limit{};
    check_system(::getrlimit(RLIMIT_MEMLOCK, &limit) == 0, "read ulimit -l");
    return limit.rlim_cur == RLIM_INFINITY ? unlimited : limit.rlim_cur;
}

void fail_verbs(std::string_view action, std::string_view device, int error) {
    // The kernel gives EPERM when the limit is 0.
    const std::size_t limit = locked_memory_limit();
    if ((error == ENOMEM || error == EPERM) && limit != unlimited) {
        fail("cannot ", action, " on ", device, ": ulimit -l is ", format_size(limit),
             ", and a rank needs ", format_size(least_locked_memory),
             " for each port to start, then more as it runs; set ulimit -l unlimited");
    }
    fail("cannot ", action, " on ", device, ": ", explain_errno(error));
}

void fail_to_post(std::string_view what, std::string_view device, int error) {
    fail("cannot post ", what, " on ", device, ": ",
         error == ENOMEM ? "the queue is full, which is a fault in Godwit" : explain_errno(error));
}

}  // namespace godwit::ib
