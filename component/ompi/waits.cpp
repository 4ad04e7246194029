#include "component/ompi/waits.hpp"

#include "component/ompi/entrusted.hpp"
#include "component/ompi/progress.hpp"

namespace godwit::ompi {
namespace {

ompi_request_fns_t open_mpi_waits;

using Handles = std::span<ompi_request_t*>;

bool is_active(const ompi_request_t* request) {
    return request->req_state != OMPI_REQUEST_INACTIVE;
}

bool is_active_and_ours(const ompi_request_t& request) {
    return request.req_start == start_requests && request.req_state == OMPI_REQUEST_ACTIVE;
}

// The lock must be held: a cancel in another thread can make a complete send pending again.
void deactivate(Request& persistent) {
    if (persistent.sends) static_cast<SendRequest&>(persistent).cancellable = false;
    persistent.req_state = OMPI_REQUEST_INACTIVE;
}

// Finishes one of Godwit's complete requests unless it has failed. Where this gives false, Open
// MPI's own function takes over.
[[gnu::always_inline]] inline bool finish(ompi_request_t*& handle, ompi_status_public_t* status) {
    auto& request = static_cast<Request&>(*handle);
    if (request.req_status.MPI_ERROR != MPI_SUCCESS) [[unlikely]]
        return false;
    if (request.req_persistent) {
        const Locked locked;
        if (!is_complete(request)) return false;
        deactivate(request);
    }
    if (status != nullptr) OMPI_COPY_STATUS(status, request.req_status, false);
    if (!request.req_persistent) {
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

bool has_succeeded(const ompi_request_t& complete) {
    return complete.req_state == OMPI_REQUEST_ACTIVE &&
           complete.req_status.MPI_ERROR == MPI_SUCCESS;
}

// Finishes the leading requests that are complete and need no call, under one lock, and counts
// them.
[[gnu::noinline]] std::size_t finish_ready(Handles handles, ompi_status_public_t* status) {
    const Locked locked;
    auto handle = handles.begin();
    for (; handle != handles.end() && (*handle)->req_start == start_requests; ++handle) {
        auto& request = static_cast<Request&>(**handle);
        if (!is_complete(request)) break;
        const bool is_spare = is_clean(request) && request.queues->requests != 1;
        if (!is_spare && !(request.req_persistent && has_succeeded(request))) [[unlikely]]
            break;
        if (status != nullptr) [[unlikely]] {
            OMPI_COPY_STATUS(status, request.req_status, true);
            ++status;
        }
        if (is_spare) [[likely]] {
            *handle = &ompi_request_null.request;
            recycle(request);
        } else {
            deactivate(request);
        }
    }
    return static_cast<std::size_t>(handle - handles.begin());
}

// The lock keeps a failure and its completion together.
[[gnu::noinline]] bool has_any_failed(Handles handles) {
    const Locked locked;
    return std::ranges::any_of(handles, [](const ompi_request_t* request) {
        return is_active_and_ours(*request) && is_complete(*request) && !has_succeeded(*request);
    });
}

// One request of an MPI_Waitall that `wait_and_finish` has left. Open MPI's function must not be
// given one that has already failed: under MPI_THREAD_MULTIPLE that of 4.1.4 then never returns.
int wait_for_other(ompi_request_t*& handle, ompi_status_public_t* status, bool after_failure) {
    const bool active = is_active(handle);
    const bool complete = is_complete(*handle);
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

// Waits for the first request, unless it is foreign. False if another fails before.
[[gnu::always_inline]] inline bool wait_unless_one_fails(Handles handles, unsigned& failures_seen) {
    const ompi_request_t& first = *handles.front();
    bool failed = false;
    if (!is_active_and_ours(first)) return true;
    wait_until([&] {
        if (is_complete(first)) return true;
        const unsigned failures = Request::failures.load(std::memory_order_relaxed);
        if (failures == failures_seen) [[likely]]
            return false;
        failures_seen = failures;
        return failed = has_any_failed(handles);
    });
    return !failed;
}

int wait_all(std::size_t count, ompi_request_t** handles, ompi_status_public_t* statuses) noexcept {
    return guarded([&] {
        const auto status_at = [=](std::size_t index) {
            return statuses != nullptr ? &statuses[index] : nullptr;
        };
        int result = OMPI_SUCCESS;
        unsigned failures_seen = 0;
        bool failed = false;
        for (std::size_t index = 0; index < count; ++index) {
            ompi_status_public_t* const status = status_at(index);
            const Handles unfinished = std::span(handles, count).subspan(index);
            failed = failed || result != OMPI_SUCCESS ||
                     !wait_unless_one_fails(unfinished, failures_seen);
            if (!failed && wait_and_finish(handles[index], status)) [[likely]] {
                if (status != nullptr) status->MPI_ERROR = MPI_SUCCESS;
                const Handles rest = unfinished.subspan(1);
                if (rest.size() > 1) index += finish_ready(rest, status_at(index + 1));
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

bool is_pending(const ompi_request_t* request) {
    return is_active_and_ours(*request) && !is_complete(*request);
}
bool is_foreign(const ompi_request_t* request) {
    return is_active(request) && !is_active_and_ours(*request);
}

// Looks for a reason to stop waiting for several requests: the first that is complete or foreign.
class Lookout {
public:
    explicit Lookout(Handles handles) : handles_(handles) {}

    // Also true if no request is active.
    [[gnu::always_inline]] bool look() {
        bool any_pending = false;
        for (index_ = 0; index_ < handles_.size(); ++index_) {
            if (!is_active(handles_[index_])) continue;
            if (!is_pending(handles_[index_])) return true;
            any_pending = true;
        }
        return !any_pending;
    }
    bool test() {
        return look() || poll_for([this] { return look(); });
    }
    // Looks at a long list less often, lest that hold up the messages.
    void wait() {
        constexpr std::size_t requests_a_poll = 32;
        std::size_t polls_to_skip = 0;
        wait_until([&] {
            if (polls_to_skip-- != 0) return false;
            polls_to_skip = handles_.size() / requests_a_poll;
            return look();
        });
    }

    // Follows a look that was true. False leaves the call to Open MPI.
    bool finish_first(int* index, ompi_status_public_t* status) const {
        *index = static_cast<int>(index_);
        return index_ < handles_.size() && !is_foreign(handles_[index_]) &&
               finish(handles_[index_], status);
    }

private:
    Handles handles_;
    std::size_t index_ = 0;
};

int wait_any(std::size_t count, ompi_request_t** handles, int* index,
             ompi_status_public_t* status) noexcept {
    const bool answered = guarded([&] {
        Lookout lookout({handles, count});
        lookout.wait();
        return lookout.finish_first(index, status);
    });
    return answered ? OMPI_SUCCESS : open_mpi_waits.req_wait_any(count, handles, index, status);
}

int test_any(std::size_t count, ompi_request_t** handles, int* index, int* done,
             ompi_status_public_t* status) noexcept {
    const bool answered = guarded([&] {
        Lookout lookout({handles, count});
        *index = MPI_UNDEFINED;
        *done = lookout.test() ? 1 : 0;
        return *done == 0 || lookout.finish_first(index, status);
    });
    return answered ? OMPI_SUCCESS
                    : open_mpi_waits.req_test_any(count, handles, index, done, status);
}

int test_all(std::size_t count, ompi_request_t** handles, int* done,
             ompi_status_public_t* statuses) noexcept {
    const Handles all(handles, count);
    if (std::ranges::any_of(all, is_foreign))
        return open_mpi_waits.req_test_all(count, handles, done, statuses);
    const auto is_over = [all] { return std::ranges::none_of(all, is_pending); };
    *done = is_over() || guarded([&] { return poll_for(is_over); }) ? 1 : 0;
    return *done != 0 ? wait_all(count, handles, statuses) : OMPI_SUCCESS;
}

}  // namespace

void take_over_waits() {
    guard_waits_from_cancels();
    open_mpi_waits = ompi_request_functions;
    ompi_request_functions.req_wait = wait;
    ompi_request_functions.req_wait_all = wait_all;
    ompi_request_functions.req_wait_any = wait_any;
    ompi_request_functions.req_test = test;
    ompi_request_functions.req_test_all = test_all;
    ompi_request_functions.req_test_any = test_any;
}

void give_back_waits() { restore_original_waits(); }

}  // namespace godwit::ompi
