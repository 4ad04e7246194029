#include "component/ompi/progress.hpp"

namespace godwit::ompi {
namespace {

ompi_request_fns_t open_mpi_waits;

// Waits for one of Godwit's active requests, and finishes it unless it has failed. Where this gives
// false, Open MPI's own function takes over.
[[gnu::always_inline]] inline bool finish(ompi_request_t*& handle, ompi_status_public_t* status) {
    if (handle->req_start != start_requests || handle->req_state != OMPI_REQUEST_ACTIVE)
        return false;
    auto& request = static_cast<Request&>(*handle);
    wait_until([&] {
        return __atomic_load_n(&request.req_complete, __ATOMIC_ACQUIRE) == REQUEST_COMPLETED;
    });
    if (request.req_status.MPI_ERROR != MPI_SUCCESS) [[unlikely]]
        return false;
    if (status != nullptr) OMPI_COPY_STATUS(status, request.req_status, false);
    if (request.req_persistent) {
        request.req_state = OMPI_REQUEST_INACTIVE;
    } else {
        handle = &ompi_request_null.request;
        disown(request);
    }
    return true;
}

int wait(ompi_request_t** handle, ompi_status_public_t* status) noexcept {
    const bool finished = guarded([&] { return finish(*handle, status); });
    return finished ? OMPI_SUCCESS : open_mpi_waits.req_wait(handle, status);
}

// One request of an MPI_Waitall that `finish` has left. Open MPI's function must not be given one
// that has already failed: under MPI_THREAD_MULTIPLE that of 4.1.4 then never returns.
int wait_for_other(ompi_request_t*& handle, ompi_status_public_t* status, bool after_failure) {
    const bool active = handle->req_state != OMPI_REQUEST_INACTIVE;
    const bool complete = REQUEST_COMPLETE(handle);
    if (active && complete && handle->req_status.MPI_ERROR != MPI_SUCCESS) {
        if (status != nullptr) OMPI_COPY_STATUS(status, handle->req_status, true);
        if (handle->req_persistent) handle->req_state = OMPI_REQUEST_INACTIVE;
        return MPI_ERR_IN_STATUS;
    }
    if (active && !complete && after_failure) {
        if (status != nullptr) status->MPI_ERROR = MPI_ERR_PENDING;
        return MPI_ERR_IN_STATUS;
    }
    return open_mpi_waits.req_wait_all(1, &handle, status);
}

int wait_all(std::size_t count, ompi_request_t** handles, ompi_status_public_t* statuses) noexcept {
    return guarded([&] {
        int result = OMPI_SUCCESS;
        for (std::size_t index = 0; index < count; ++index) {
            ompi_status_public_t* const status = statuses != nullptr ? &statuses[index] : nullptr;
            const bool failed = result != OMPI_SUCCESS;
            if (!failed && finish(handles[index], status)) [[likely]] {
                if (status != nullptr) status->MPI_ERROR = MPI_SUCCESS;
            } else if (const int code = wait_for_other(handles[index], status, failed)) {
                result = code;
            }
        }
        return result;
    });
}

}  // namespace

int progress() noexcept {
    if (!pml_is_running) return 0;
    return guarded([] {
        const unsigned events = poll_engine();
        if (events != 0) {
            pml().idler.note_progress();
        } else if (!opal_progress_yield_when_idle && pml().idler.note_idle()) {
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
