#include "component/ompi/request.hpp"

#include "component/ompi/progress.hpp"

namespace godwit::ompi {
namespace {

int free_request(ompi_request_t** handle) noexcept {
    disown(static_cast<Request&>(*std::exchange(*handle, &ompi_request_null.request)));
    return OMPI_SUCCESS;
}

// Open MPI 5.0.7's partitioned sends start a request again without having waited for it.
[[gnu::noinline]] void await_open_send(const Request& request) {
    wait_until([&] { return is_complete(request); });
}

}  // namespace

Request::Request() : ompi_request_t{} {
    OBJ_CONSTRUCT(static_cast<ompi_request_t*>(this), ompi_request_t);
    req_type = OMPI_REQUEST_PML;
    req_start = start_requests;
    req_free = free_request;
    reset(*this);
}

// Freeing a datatype can run the user's attribute callbacks.
void reset(Request& request) {
    request.packer.reset();
    if (void* const copy = std::exchange(request.attached_copy, nullptr)) {
        mca_pml_base_bsend_request_free(copy);
    }
    OMPI_REQUEST_FINI(&request);
    OMPI_REQUEST_INIT(&request, false);
    request.reactivate();
    request.needs_reset = false;
}

Request::~Request() {
    req_state = OMPI_REQUEST_INVALID;
    OBJ_DESTRUCT(static_cast<ompi_request_t*>(this));
}

int start_requests(std::size_t count, ompi_request_t** requests) noexcept {
    return guarded([&] {
        for (ompi_request_t* const handle : std::span(requests, count)) {
            if (handle == nullptr || handle->req_start != start_requests) continue;
            auto& request = static_cast<Request&>(*handle);
            if (request.sends && !is_complete(request)) [[unlikely]]
                await_open_send(request);
            request.reactivate();
            if (request.sends) {
                start_send(static_cast<SendRequest&>(request));
            } else {
                const Locked locked;
                request.begin_operation();
                pml().engine.start(static_cast<ReceiveRequest&>(request));
            }
        }
        return OMPI_SUCCESS;
    });
}

void settle_deferred() {
    Pml& state = pml();
    for (std::unique_lock lock(state.lock); !state.deferred.empty(); lock.lock()) {
        Request& request = state.deferred.pop_front();
        lock.unlock();
        signal_completion(request);
        disown(request);
    }
}

}  // namespace godwit::ompi
