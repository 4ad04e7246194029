#include "component/ompi/runtime.hpp"

#include <thread>

#include "component/ompi/pml.hpp"
#include "component/ompi/release.hpp"

namespace godwit::ompi {
namespace {

// Never touched. Freeing it lets a rank that has run out of memory say so.
using Reserve = std::array<std::byte, 1 * MiB>;
std::atomic<std::shared_ptr<Reserve>> last_words_memory;

}  // namespace

void reserve_last_words() { last_words_memory = std::make_shared_for_overwrite<Reserve>(); }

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

bool OpenMpiRuntime::shares_core() {
    return opal_progress_yield_when_idle || pml().idler.is_among_waiters();
}

void die() noexcept {
    last_words_memory = nullptr;
    OpenMpiRuntime runtime;
    std::string cause;
    try {
        throw;
    } catch (const std::bad_alloc&) {
        cause = "cannot allocate memory: " + explain_errno(ENOMEM);
    } catch (const std::exception& error) {
        cause = error.what();
    }
    const bool spoke = show_once(
        "error", concat("godwit: error in ", runtime.describe(this_job().self), ": ", cause, '\n'));
    // The first abort ends every rank, so the one that speaks must get there first.
    if (!spoke) std::this_thread::sleep_for(std::chrono::seconds(2));
    if (!pml_is_running) let_other_ranks_connect();
    abort_job();
}

}  // namespace godwit::ompi
