#pragma once

#include <mutex>

#include "component/engine/engine.hpp"
#include "component/ompi/engine_lock.hpp"
#include "component/ompi/idler.hpp"
#include "component/ompi/request.hpp"
#include "component/ompi/runtime.hpp"
#include "component/ompi/stall_watch.hpp"

namespace godwit::ompi {

// The selected PML, from its init to its finalize.
struct Pml : Pinned {
    Pml(const Job& job, Parameters parameters, bool threads);

    static constexpr std::size_t spare_requests = 16384;

    EngineLock lock;
    // Threads write these two without the lock, so they keep off its line and the engine's.
    // A lost update does no harm.
    alignas(cache_line) std::atomic<unsigned> polls{0};  // by waiting calls
    Idler idler;
    alignas(cache_line) IntrusiveList<Request, Deferred> deferred;
    StallWatch stall_watch;
    OpenMpiRuntime runtime;
    Engine engine;
    Recycler<SendRequest, spare_requests> sends;
    Recycler<ReceiveRequest, spare_requests> receives;
};

// Raw storage: a fixed address spares every call a load, and exit() in a forked child must not run
// the destructor.
alignas(Pml) extern std::array<std::byte, sizeof(Pml)> pml_storage [[gnu::visibility("hidden")]];
extern bool pml_is_running [[gnu::visibility("hidden")]];

[[gnu::always_inline]] inline Pml& pml() {
    return *std::launder(reinterpret_cast<Pml*>(&pml_storage));
}

struct Locked : std::lock_guard<EngineLock> {
    Locked() : std::lock_guard<EngineLock>(pml().lock) {}
};

// The lock must be held: Open MPI may have set the communicator up in another thread.
inline Communicator& communicator_of(ompi_communicator_t* communicator) {
    return *reinterpret_cast<Communicator*>(communicator->c_pml_comm);
}

inline Signature pattern_of(int source, int tag) {
    static_assert(Rank{MPI_ANY_SOURCE} == any_source && Tag{MPI_ANY_TAG} == any_tag);
    return Signature::of(Rank{source}, Tag{tag});
}

// Open MPI's own exchange does not release, so on a weakly ordered CPU a waiting thread could see
// the completion before the status and the data.
[[gnu::always_inline]] inline void signal_completion(Request& request) {
    opal_atomic_wmb();
#ifdef __SANITIZE_THREAD__
    // ThreadSanitizer does not model fences.
    __atomic_fetch_or(&request.req_complete, 0, __ATOMIC_RELEASE);
#endif
    ompi_request_complete(&request, true);
}

// Ends an operation's ownership of its request, inside an engine call. A completion callback or the
// release of a communicator could come back into the PML, so those wait for `settle_deferred`.
[[gnu::always_inline]] inline void complete(Request& request) {
    if (request.req_complete_cb != nullptr || request.owners == 1) [[unlikely]] {
        request.needs_reset = true;
        return pml().deferred.push_back(request);
    }
    --request.owners;
    signal_completion(request);
}

// Whether a complete request has one owner and is fit to be a spare as it is.
[[gnu::always_inline]] inline bool is_clean(const Request& request) {
    return !request.needs_reset && request.req_f_to_c_index == MPI_UNDEFINED;
}

// Takes back a clean request from its last owner. If it was its communicator's last, the caller
// releases that after dropping the lock.
[[gnu::always_inline]] inline void recycle(Request& request) {
    --request.queues->requests;
    if (request.sends) {
        pml().sends.give(static_cast<SendRequest&>(request));
    } else {
        pml().receives.give(static_cast<ReceiveRequest&>(request));
    }
}

// Lets go of a request. The lock must be free.
[[gnu::always_inline]] inline void disown(Request& request) {
    std::unique_lock lock(pml().lock);
    if (request.owners != 1) [[unlikely]] {
        --request.owners;
        return;
    }
    if (!is_clean(request)) [[unlikely]] {
        lock.unlock();
        reset(request);
        lock.lock();
    }
    ompi_communicator_t* const unused =
        request.queues->requests == 1 ? request.req_mpi_object.comm : nullptr;
    recycle(request);
    lock.unlock();
    if (unused != nullptr) release(unused);
}

// Each file fills in its own part of the module.
void install_sends(mca_pml_base_module_t& module);
void install_receives(mca_pml_base_module_t& module);
void install_probes(mca_pml_base_module_t& module);

}  // namespace godwit::ompi
