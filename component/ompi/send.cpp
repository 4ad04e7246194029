#include "component/ompi/fan_out.hpp"
#include "component/ompi/progress.hpp"

namespace godwit::ompi {
namespace {

using Mode = mca_pml_base_send_mode_t;

// For a send that needs no request if it can leave at once.
[[gnu::always_inline]] inline bool send_at_once(const TypedBuffer& typed, int destination, int tag,
                                                Mode mode, ompi_communicator_t* communicator) {
    if (!typed.is_plain() || mode == MCA_PML_BASE_SEND_SYNCHRONOUS) [[unlikely]]
        return false;
    const Locked locked;
    return pml().engine.send_brief(communicator_of(communicator), Rank{destination}, Tag{tag},
                                   typed.plain_bytes()) != nullptr;
}

void finish_one(SendRequest& request) {
    if (--request.unfinished == 0) complete(request);
}

int cancel_send(ompi_request_t* handle, int /*complete*/) noexcept {
    return guarded([&]() -> int {
        auto& request = static_cast<SendRequest&>(*handle);
        const Locked locked;
        if (request.is_entrusted && request.unfinished == 0) {
            request.cancel_is_due = true;
        } else {
            withdraw(request);
        }
        return OMPI_SUCCESS;
    });
}

// The lock must be held.
[[gnu::always_inline]] inline void address_send(SendRequest& request,
                                                ompi_communicator_t* communicator, Rank destination,
                                                Tag tag) {
    request.bind(communicator, communicator_of(communicator));
    request.destination = destination;
    request.tag = tag;
    // osc/pt2pt reads the tag of its sends.
    request.req_status.MPI_TAG = static_cast<int>(tag);
}

// For a message that needs its request no longer, except to be cancelled. The lock must be held.
[[gnu::always_inline]] inline void mark_sent(SendRequest& request, MessageNumber number) {
    request.number = number;
    request.cancellable = true;
    if (request.req_complete_cb == nullptr) [[likely]] {
        request.req_complete = REQUEST_COMPLETED;
    } else {
        request.begin_operation();
        complete(request);
    }
}

// Completes a contiguous send that is not synchronous, if it can leave at once. The lock must be
// held.
[[gnu::always_inline]] inline bool launch_brief(SendRequest& request) {
    const Sender* const sender =
        pml().engine.send_brief(*request.queues, request.destination, request.tag,
                                {request.buffer.data, request.buffer.size});
    if (sender != nullptr) mark_sent(request, sender->next_number() - 1);
    return sender != nullptr;
}

// The lock must be held.
void launch(SendRequest& request) {
    request.cancellable = true;
    request.unfinished = 1;
    request.one_of_many = fans_out(request, request.req_mpi_object.comm);
    request.begin_operation();
    pml().engine.start(*request.queues, request.destination, request);
}

// Null if there is none. The answers that free room may be unread, and a poll stops at each.
void* take_attached_room(std::size_t size) {
    for (bool moved = true;;) {
        void* const room = mca_pml_base_bsend_request_alloc_buf(size);
        if (room != nullptr || !moved) return room;
        {
            const Locked locked;
            moved = pml().engine.progress() != 0;
        }
        settle_deferred();
    }
}

// Sends a copy from the attached buffer, under a request that no user holds. Gives its number.
std::optional<MessageNumber> send_buffered(ompi_communicator_t* communicator, Rank destination,
                                           Tag tag, const Buffer& buffer) {
    void* const room = buffer.size != 0 ? take_attached_room(buffer.size) : nullptr;
    if (room == nullptr && buffer.size != 0) return std::nullopt;
    const MutableBytes copy(static_cast<std::byte*>(room), buffer.size);
    buffer.read(0, copy);

    const Locked locked;
    SendRequest& request = pml().sends.take();
    address_send(request, communicator, destination, tag);
    request.attached_copy = room;
    request.needs_reset = true;
    request.buffer = {copy.data(), copy.size()};
    request.synchronous = false;
    request.owners = 0;
    launch(request);
    return request.number;
}

[[gnu::noinline]] void start_buffered(SendRequest& request) {
    const auto number = send_buffered(request.req_mpi_object.comm, request.destination, request.tag,
                                      request.buffer);
    const Locked locked;
    mark_sent(request, number.value_or(0));
    if (number) return;
    request.cancellable = false;
    request.set_error(MPI_ERR_BUFFER);
}

SendRequest& describe_send(const TypedBuffer& typed, int destination, int tag, Mode mode,
                           ompi_communicator_t* communicator, bool persistent) {
    const Locked locked;
    SendRequest& request = pml().sends.take();
    address_send(request, communicator, Rank{destination}, Tag{tag});
    request.buffer = request.adopt(typed);
    if (persistent) request.make_persistent();
    request.cancellable = false;  // its last use may have left it set
    request.buffered = mode == MCA_PML_BASE_SEND_BUFFERED;
    request.synchronous = mode == MCA_PML_BASE_SEND_SYNCHRONOUS;
    return request;
}

int isend_init(const void* address, std::size_t count, ompi_datatype_t* type, int destination,
               int tag, Mode mode, ompi_communicator_t* communicator,
               ompi_request_t** handle) noexcept {
    return guarded([&]() -> int {
        *handle =
            &describe_send({address, count, type}, destination, tag, mode, communicator, true);
        return OMPI_SUCCESS;
    });
}

[[gnu::noinline]] int isend_any(const void* address, std::size_t count, ompi_datatype_t* type,
                                int destination, int tag, Mode mode,
                                ompi_communicator_t* communicator,
                                ompi_request_t** handle) noexcept {
    return guarded([&]() -> int {
        const TypedBuffer typed{address, count, type};
        // Collectives never cancel a send.
        if (tag < 0 && send_at_once(typed, destination, tag, mode, communicator)) {
            *handle = &ompi_request_empty;
            return OMPI_SUCCESS;
        }
        SendRequest& request = describe_send(typed, destination, tag, mode, communicator, false);
        *handle = &request;
        start_send(request);
        if (!request.buffered || request.req_status.MPI_ERROR == MPI_SUCCESS) return OMPI_SUCCESS;
        ompi_request_free(handle);
        return OMPI_ERR_BUFFER;
    });
}

[[gnu::noinline]] void launch_plain(SendRequest& request) {
    request.buffer.packer = nullptr;
    request.synchronous = false;
    launch(request);
}

// The request is filled in first, so that little has to outlive the call to the transport.
int isend(const void* address, std::size_t count, ompi_datatype_t* type, int destination, int tag,
          Mode mode, ompi_communicator_t* communicator, ompi_request_t** handle) noexcept {
    Pml& state = pml();
    const TypedBuffer typed{address, count, type};
    if (tag >= 0 && mode == MCA_PML_BASE_SEND_STANDARD && typed.is_plain() && state.lock.try_lock())
        [[likely]] {
        const std::lock_guard lock(state.lock, std::adopt_lock);
        if (state.sends.has_spare()) [[likely]] {
            const Buffer buffer = typed.plain_buffer();
            SendRequest& request = state.sends.take_spare();
            *handle = &request;
            address_send(request, communicator, Rank{destination}, Tag{tag});
            request.buffer.data = buffer.data;
            request.buffer.size = buffer.size;
            return guarded([&] {
                if (!launch_brief(request)) [[unlikely]]
                    launch_plain(request);
                return OMPI_SUCCESS;
            });
        }
    }
    return isend_any(address, count, type, destination, tag, mode, communicator, handle);
}

[[gnu::noinline]] int send_any(const TypedBuffer& typed, Rank destination, Tag tag, Mode mode,
                               ompi_communicator_t* communicator) {
    const HeldCommunicator held(communicator);
    std::unique_ptr<Packer> packer;
    Awaited<Send> operation;
    operation.buffer = to_buffer(typed, packer);
    if (mode == MCA_PML_BASE_SEND_BUFFERED) {
        return send_buffered(communicator, destination, tag, operation.buffer) ? OMPI_SUCCESS
                                                                               : OMPI_ERR_BUFFER;
    }
    operation.tag = tag;
    operation.one_of_many = fans_out(operation, communicator);
    operation.synchronous = mode == MCA_PML_BASE_SEND_SYNCHRONOUS;
    {
        const Locked locked;
        start_awaited(communicator_of(communicator), destination, operation);
    }
    operation.wait();
    return OMPI_SUCCESS;
}

int send(const void* address, std::size_t count, ompi_datatype_t* type, int destination, int tag,
         Mode mode, ompi_communicator_t* communicator) noexcept {
    return guarded([&]() -> int {
        if (send_at_once({address, count, type}, destination, tag, mode, communicator)) [[likely]]
            return OMPI_SUCCESS;
        return send_any({address, count, type}, Rank{destination}, Tag{tag}, mode, communicator);
    });
}

}  // namespace

SendRequest::SendRequest() {
    sends = true;
    req_cancel = cancel_send;
    on_done = [](Send& send) { finish_one(static_cast<SendRequest&>(send)); };
    withdrawal.request = this;
    withdrawal.on_done = [](Cancel& cancel) {
        SendRequest& request = *static_cast<Withdrawal&>(cancel).request;
        request.req_status._cancelled = cancel.succeeded ? 1 : 0;
        finish_one(request);
    };
}

// Even a send that is complete can be taken back while no receive has matched it. The request then
// waits again, for the receiver's answer.
void withdraw(SendRequest& request) {
    if (!std::exchange(request.cancellable, false) || request.req_state != OMPI_REQUEST_ACTIVE)
        return;
    request.needs_reset = true;
    if (request.unfinished++ == 0) request.begin_operation();
    request.withdrawal.number = request.number;
    request.withdrawal.tag = request.tag;
    pml().engine.start(*request.queues, request.destination, request.withdrawal);
}

void start_send(SendRequest& request) {
    {
        const Locked locked;
        if (request.buffer.contiguous() && !request.synchronous && launch_brief(request)) return;
        if (!request.buffered) return launch(request);
    }
    start_buffered(request);
}

void install_sends(mca_pml_base_module_t& module) {
    module.pml_isend_init = isend_init;
    module.pml_isend = isend;
    module.pml_send = send;
}

}  // namespace godwit::ompi
