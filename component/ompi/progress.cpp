#include "component/ompi/progress.hpp"

namespace godwit::ompi {
namespace {

ompi_request_fns_t open_mpi_waits;

// Open MPI's own functions then do the rest: statuses, errors, freeing, and other kinds of request.
[[gnu::always_inline]] inline void await(ompi_request_t& request) {
    if (request.req_start != start_requests || request.req_state != OMPI_REQUEST_ACTIVE) return;
    wait_until([&] {
        return __atomic_load_n(&request.req_complete, __ATOMIC_ACQUIRE) == REQUEST_COMPLETED;
    });
}

int wait(ompi_request_t** request, ompi_status_public_t* status) noexcept {
    guarded([&] { await(**request); });
    return open_mpi_waits.req_wait(request, status);
}

int wait_all(std::size_t count, ompi_request_t** requests,
             ompi_status_public_t* statuses) noexcept {
    guarded([&] {
        for (ompi_request_t* const request : std::span(requests, count)) {
            await(*request);
            if (request->req_status.MPI_ERROR != MPI_SUCCESS) break;
        }
    });
    return open_mpi_waits.req_wait_all(count, requests, statuses);
}

}  // namespace

int progress() noexcept {
    if (!pml_is_running) return 0;
    return guarded([] {
        const unsigned events = poll_engine();
        if (events != 0) {
            pml().idler.note_progress();
        } else if (pml().idler.note_idle()) {
            pml().idler.rest();
        }
        return static_cast<int>(events);
    });
}

void take_over_waits() {
    open_mpi_waits = ompi_request_functions;
    ompi_request_functions.req_wait = wait;
    ompi_request_functions.req_wait_all = wait_all;
}

void give_back_waits() { ompi_request_functions = open_mpi_waits; }

}  // namespace godwit::ompi
