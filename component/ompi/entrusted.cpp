#include "component/ompi/entrusted.hpp"

#include <algorithm>

#include "component/ompi/pml.hpp"

namespace godwit::ompi {
namespace {

ompi_request_fns_t originals;

bool is_persistent_send(const ompi_request_t* handle) {
    return handle->req_start == start_requests && handle->req_persistent &&
           static_cast<const Request*>(handle)->sends;
}

void mark_entrusted(std::span<ompi_request_t*> handles, bool entrusted) {
    const Locked locked;
    for (ompi_request_t* const handle : handles) {
        if (!is_persistent_send(handle)) continue;
        auto& send = static_cast<SendRequest&>(*handle);
        send.is_entrusted = entrusted;
        if (send.req_state != OMPI_REQUEST_ACTIVE) send.cancellable = false;
        if (std::exchange(send.cancel_is_due, false)) guarded([&] { withdraw(send); });
    }
}

template <auto function, class... Rest>
int entrust(std::size_t count, ompi_request_t** handles, Rest... rest) noexcept {
    const std::span all(handles, count);
    const bool at_risk = opal_using_threads() && std::ranges::any_of(all, is_persistent_send);
    if (at_risk) mark_entrusted(all, true);
    const int result = (originals.*function)(count, handles, rest...);
    if (at_risk) mark_entrusted(all, false);
    return result;
}

}  // namespace

void guard_waits_from_cancels() {
    originals = ompi_request_functions;
    ompi_request_functions.req_wait_all = entrust<&ompi_request_fns_t::req_wait_all>;
    ompi_request_functions.req_wait_any = entrust<&ompi_request_fns_t::req_wait_any>;
    ompi_request_functions.req_wait_some = entrust<&ompi_request_fns_t::req_wait_some>;
    ompi_request_functions.req_test_all = entrust<&ompi_request_fns_t::req_test_all>;
    ompi_request_functions.req_test_any = entrust<&ompi_request_fns_t::req_test_any>;
    ompi_request_functions.req_test_some = entrust<&ompi_request_fns_t::req_test_some>;
}

void restore_original_waits() { ompi_request_functions = originals; }

}  // namespace godwit::ompi
