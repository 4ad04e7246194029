#include "component/ompi/waits.hpp"

#include "component/ompi/progress.hpp"

namespace godwit::ompi {
namespace {

ompi_request_fns_t open_mpi_waits;

bool is_active_and_ours(const ompi_request_t& request) {
    return request.req_start == start_requests && request.req_state == OMPI_REQUEST_ACTIVE;
}

bool is_complete(const ompi_request_t& request) {
    return __atomic_load_n(&request.req_complete, __ATOMIC_ACQUIRE) == REQUEST_COMPLETED;
}

// Finishes one of Godwit's complete requests unless it has failed. Where this gives false, Open
// MPI's own function takes over.
[[gnu::always_inline]] inline bool finish(ompi_request_t*& handle, ompi_status_public_t* status) {
    auto& request = static_cast<Request&>(*handle);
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

[[gnu::always_inline]] inline bool wait_and_finish(ompi_request_t*& handle,
                                                   ompi_status_public_t* status) {
    const ompi_request_t& request = *handle;
    if (!is_active_and_ours(request)) return false;
    wait_until([&] { return is_complete(request); });
    return finish(handle, status);
}

int wait(ompi_request_t** handle, ompi_status_public_t* status) noexcept {
    const bool finished = guarded([&] { return wait_and_finish(*handle, status); });
    return finished ? OMPI_SUCCESS : open_mpi_waits.req_wait(handle, status);
}

// Finishes the leading requests that are complete and clean, under one lock, and counts them.
[[gnu::noinline]] std::size_t finish_ready(std::span<ompi_request_t*> handles,
                                           ompi_status_public_t* status) {
    const Locked locked;
    auto handle = handles.begin();
    for (; handle != handles.end() && (*handle)->req_start == start_requests; ++handle) {
        auto& request = static_cast<Request&>(**handle);
        if (!is_complete(request) || !is_clean(request) || request.queues->requests == 1) break;
        if (status != nullptr) [[unlikely]] {
            OMPI_COPY_STATUS(status, request.req_status, true);
            ++status;
        }
        *handle = &ompi_request_null.request;
        recycle(request);
    }
    return static_cast<std::size_t>(handle - handles.begin());
}

// One request of an MPI_Waitall that `wait_and_finish` has left. Open MPI's function must not be
// given one that has already failed: under MPI_THREAD_MULTIPLE that of 4.1.4 then never returns.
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
        const auto status_at = [=](std::size_t index) {
            return statuses != nullptr ? &statuses[index] : nullptr;
        };
        int result = OMPI_SUCCESS;
        for (std::size_t index = 0; index < count; ++index) {
            ompi_status_public_t* const status = status_at(index);
            const bool failed = result != OMPI_SUCCESS;
            if (!failed && wait_and_finish(handles[index], status)) [[likely]] {
                if (status != nullptr) status->MPI_ERROR = MPI_SUCCESS;
                const std::span rest = std::span(handles, count).subspan(index + 1);
                if (rest.size() > 1 && handles[index] == &ompi_request_null.request)
                    index += finish_ready(rest, status_at(index + 1));
            } else if (const int code = wait_for_other(handles[index], status, failed)) {
                result = code;
            }
        }
        return result;
    });
}

int test(ompi_request_t** handle, int* done, ompi_status_public_t* status) noexcept {
    const bool answered = guarded([&] {
        const ompi_request_t& request = **handle;
        if (!is_active_and_ours(request)) return false;
        *done = is_complete(request) || poll_for([&] { return is_complete(request); }) ? 1 : 0;
        return *done == 0 || finish(*handle, status);
    });
    return answered ? OMPI_SUCCESS : open_mpi_waits.req_test(handle, done, status);
}

int test_any(std::size_t count, ompi_request_t** handles, int* index, int* done,
             ompi_status_public_t* status) noexcept {
    const bool answered = guarded([&] {
        bool any_active = false;
        for (ompi_request_t*& handle : std::span(handles, count)) {
            if (handle->req_state == OMPI_REQUEST_INACTIVE) continue;
            if (!is_active_and_ours(*handle)) return false;
            any_active = true;
            if (!is_complete(*handle)) continue;
            *index = static_cast<int>(&handle - handles);
            *done = 1;
            return finish(handle, status);
        }
        *index = MPI_UNDEFINED;
        *done = 0;
        if (any_active) poll_for([] { return false; });
        return any_active;
    });
    return answered ? OMPI_SUCCESS
                    : open_mpi_waits.req_test_any(count, handles, index, done, status);
}

}  // namespace

void take_over_waits() {
    open_mpi_waits = ompi_request_functions;
    ompi_request_functions.req_wait = wait;
    ompi_request_functions.req_wait_all = wait_all;
    ompi_request_functions.req_test = test;
    ompi_request_functions.req_test_any = test_any;
}

void give_back_waits() { ompi_request_functions = open_mpi_waits; }

}  // namespace godwit::ompi
