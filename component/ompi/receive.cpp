#include "component/ompi/progress.hpp"

namespace godwit::ompi {
namespace {

int cancel_receive(ompi_request_t* handle, int /*complete*/) noexcept {
    auto& request = static_cast<ReceiveRequest&>(*handle);
    const Locked locked;
    if (Engine::cancel(request)) {
        fill_status(request.req_status, {request.pattern, 0}, 0);
        request.req_status._cancelled = 1;
        request.needs_reset = true;
        complete(request);
    }
    return OMPI_SUCCESS;
}

// The lock must be held.
ReceiveRequest& new_receive(const TypedBuffer& typed, Signature pattern,
                            ompi_communicator_t* communicator) {
    ReceiveRequest& request = pml().receives.take();
    describe_receive(request, request.adopt(typed), pattern, communicator_of(communicator));
    request.bind(communicator, communicator_of(communicator));
    return request;
}

int irecv_init(void* address, std::size_t count, ompi_datatype_t* type, int source, int tag,
               ompi_communicator_t* communicator, ompi_request_t** handle) noexcept {
    return guarded([&] {
        const Locked locked;
        ReceiveRequest& request =
            new_receive({address, count, type}, pattern_of(source, tag), communicator);
        request.make_persistent();
        *handle = &request;
        return OMPI_SUCCESS;
    });
}

[[gnu::noinline]] int irecv_any(void* address, std::size_t count, ompi_datatype_t* type, int source,
                                int tag, ompi_communicator_t* communicator,
                                ompi_request_t** handle) noexcept {
    return guarded([&] {
        const TypedBuffer typed{address, count, type};
        const Signature pattern = pattern_of(source, tag);
        const Locked locked;
        Communicator& queues = communicator_of(communicator);
        ReceiveRequest& request = pml().receives.take();
        *handle = &request;
        request.bind(communicator, queues);
        const Buffer buffer = request.adopt(typed);
        Message* const message = Engine::matched_probe(queues, pattern);
        if (message != nullptr && message->receiver->is_ready(*message)) {
            request.set_error(fill_status(request.req_status, message->status, buffer.size));
            request.req_complete = REQUEST_COMPLETED;
            message->receiver->copy_out(*message, buffer);
            return OMPI_SUCCESS;
        }
        describe_receive(request, buffer, pattern, queues);
        request.begin_operation();
        if (message != nullptr) {
            pml().engine.start(*message, request);
        } else {
            queues.matcher(pattern.tag).posted.push(request);
        }
        return OMPI_SUCCESS;
    });
}

// The commonest case calls nothing.
int irecv(void* address, std::size_t count, ompi_datatype_t* type, int source, int tag,
          ompi_communicator_t* communicator, ompi_request_t** handle) noexcept {
    Pml& state = pml();
    const TypedBuffer typed{address, count, type};
    if (typed.is_plain() && state.lock.try_lock()) [[likely]] {
        const std::lock_guard lock(state.lock, std::adopt_lock);
        Communicator& queues = communicator_of(communicator);
        Matcher& matcher = queues.matcher(Tag{tag});
        if (matcher.unexpected.empty() && state.receives.has_spare()) [[likely]] {
            const Buffer buffer = typed.plain_buffer();
            ReceiveRequest& request = state.receives.take_spare();
            request.begin_operation();
            matcher.posted.push(request);
            describe_receive(request, buffer, pattern_of(source, tag), queues);
            request.bind(communicator, queues);
            *handle = &request;
            return OMPI_SUCCESS;
        }
    }
    return irecv_any(address, count, type, source, tag, communicator, handle);
}

// `start` hands the operation to the engine.
template <class Start>
[[gnu::always_inline]] inline int receive_now(const TypedBuffer& typed,
                                              ompi_communicator_t* communicator,
                                              ompi_status_public_t* status, Start start) {
    const HeldCommunicator held(communicator);
    std::unique_ptr<Packer> packer;
    Awaited<Receive> operation;
    operation.buffer = to_buffer(typed, packer);
    {
        const Locked locked;
        operation.communicator = &communicator_of(communicator);
        start(operation);
    }
    operation.wait();
    return status != nullptr ? fill_status(*status, operation.status, operation.buffer.size)
                             : error_of(operation.status, operation.buffer.size);
}

int recv(void* address, std::size_t count, ompi_datatype_t* type, int source, int tag,
         ompi_communicator_t* communicator, ompi_status_public_t* status) noexcept {
    return guarded([&] {
        return receive_now({address, count, type}, communicator, status, [&](Receive& operation) {
            operation.pattern = pattern_of(source, tag);
            start_awaited(operation);
        });
    });
}

// What a matched probe took, including its reference to the communicator.
class ProbedMessage : Pinned {
public:
    explicit ProbedMessage(ompi_message_t** handle)
        : communicator((*handle)->comm), message(*static_cast<Message*>((*handle)->req_ptr)) {
        // Open MPI's free list relies on volatile reads, which C++ does not let threads share.
        const Locked locked;
        ompi_message_return(std::exchange(*handle, &ompi_message_null.message));
    }
    ~ProbedMessage() { release(communicator); }

    ompi_communicator_t* const communicator;
    Message& message;
};

int imrecv(void* address, std::size_t count, ompi_datatype_t* type, ompi_message_t** message,
           ompi_request_t** handle) noexcept {
    return guarded([&] {
        const ProbedMessage probed(message);
        const Locked locked;
        ReceiveRequest& request = new_receive({address, count, type},
                                              probed.message.status.signature, probed.communicator);
        *handle = &request;
        request.begin_operation();
        pml().engine.start(probed.message, request);
        return OMPI_SUCCESS;
    });
}

int mrecv(void* address, std::size_t count, ompi_datatype_t* type, ompi_message_t** message,
          ompi_status_public_t* status) noexcept {
    return guarded([&] {
        const ProbedMessage probed(message);
        return receive_now({address, count, type}, probed.communicator, status,
                           [&](Receive& operation) { start_awaited(probed.message, operation); });
    });
}

}  // namespace

ReceiveRequest::ReceiveRequest() {
    req_cancel = cancel_receive;
    on_done = [](Receive& receive) {
        auto& request = static_cast<ReceiveRequest&>(receive);
        request.set_error(fill_status(request.req_status, receive.status, receive.buffer.size));
        complete(request);
    };
}

void install_receives(mca_pml_base_module_t& module) {
    module.pml_irecv_init = irecv_init;
    module.pml_irecv = irecv;
    module.pml_recv = recv;
    module.pml_imrecv = imrecv;
    module.pml_mrecv = mrecv;
}

}  // namespace godwit::ompi
