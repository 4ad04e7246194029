#include "component/ompi/runtime.hpp"

#include "component/ompi/release.hpp"

namespace godwit::ompi {

Blob OpenMpiRuntime::address_of(ProcessId peer) { return fetch_address(peer); }

ProcessId OpenMpiRuntime::member(void* communicator, Rank rank) {
    const opal_process_name_t name = ompi_group_get_proc_name(
        static_cast<ompi_communicator_t*>(communicator)->c_remote_group, static_cast<int>(rank));
    return {name.jobid, name.vpid};
}

std::string OpenMpiRuntime::describe(ProcessId process) {
    return concat("rank ", process.rank,
                  process.job == this_job().self.job ? "" : concat(" of job ", process.job), " on ",
                  host_of(process));
}

std::string OpenMpiRuntime::name(void* communicator) {
    return static_cast<ompi_communicator_t*>(communicator)->c_name;
}

void OpenMpiRuntime::say_once(const std::string& topic, const std::string& text) {
    show_once(topic, concat("godwit: ", text, '\n'));
}

void die() noexcept {
    OpenMpiRuntime runtime;
    std::string cause;
    try {
        throw;
    } catch (const std::bad_alloc&) {
        cause = "cannot allocate memory: " + explain_errno(ENOMEM);
    } catch (const std::exception& error) {
        cause = error.what();
    }
    runtime.say_once("error", concat("error in ", runtime.describe(this_job().self), ": ", cause));
    abort_job();
}

}  // namespace godwit::ompi
