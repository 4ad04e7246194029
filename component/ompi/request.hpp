#pragma once

#include "base/recycler.hpp"
#include "component/engine/communicator.hpp"
#include "component/ompi/datatype.hpp"

namespace godwit::ompi {

struct Deferred;

// Godwit's own members are guarded by the engine lock. A spare request is kept as the commonest use
// needs it: active, not persistent, with one owner and no error.
struct Request : ompi_request_t, Recyclable, Link<Deferred> {
    Request();
    ~Request();

    // The user's handle, and each unfinished operation. The last to let go recycles the request.
    std::uint8_t owners = 1;
    bool sends = false;
    // Something other than a Fortran handle has changed, or it may have another owner when
    // complete.
    bool needs_reset = false;
    Communicator* queues = nullptr;
    std::unique_ptr<Packer> packer;
    void* attached_copy = nullptr;  // its part of the buffer from MPI_Buffer_attach

    // A communicator's requests share one reference to it, which spares them Open MPI's atomics.
    [[gnu::always_inline]] void bind(ompi_communicator_t* handle, Communicator& communicator) {
        req_mpi_object.comm = handle;
        queues = &communicator;
        if (communicator.requests++ == 0) retain(handle);
    }

    Buffer adopt(const TypedBuffer& typed) {
        needs_reset |= !typed.is_plain();
        return to_buffer(typed, packer);
    }

    void make_persistent() {
        OMPI_REQUEST_INIT(this, true);
        needs_reset = true;
    }

    [[gnu::always_inline]] void set_error(int code) {
        if (code == MPI_SUCCESS) [[likely]]
            return;
        req_status.MPI_ERROR = code;
        needs_reset = true;
        failures.fetch_add(1, std::memory_order_relaxed);
    }
    // Of all requests so far, which tells MPI_Waitall when to look for one.
    [[gnu::visibility("hidden")]] static inline std::atomic<unsigned> failures = 0;

    // Undoes what the last use left.
    [[gnu::always_inline]] void reactivate() {
        req_state = OMPI_REQUEST_ACTIVE;
        req_status.MPI_ERROR = MPI_SUCCESS;
        req_status._cancelled = 0;
    }

    [[gnu::always_inline]] void begin_operation() {
        // A cancel does this while another thread may be waiting.
        __atomic_store_n(&req_complete, REQUEST_PENDING, __ATOMIC_RELAXED);
        ++owners;
    }
};

struct SendRequest : Request, Send {
    SendRequest();

    struct Withdrawal : Cancel {
        SendRequest* request = nullptr;
    };

    Rank destination{};
    bool buffered = false;
    std::uint8_t unfinished = 0;  // the send and its cancel
    bool cancellable = false;
    bool is_entrusted = false;   // to one of Open MPI's functions, which may be finishing it
    bool cancel_is_due = false;  // once that function has returned
    Withdrawal withdrawal;
};

struct ReceiveRequest : Request, Receive {
    ReceiveRequest();
};

[[gnu::always_inline]] inline void describe_receive(Receive& receive, const Buffer& buffer,
                                                    Signature pattern, Communicator& communicator) {
    receive.communicator = &communicator;
    receive.pattern = pattern;
    // Copied whole, it would go through the stack as one wide load after narrow stores, and stall.
    receive.buffer.data = buffer.data;
    receive.buffer.size = buffer.size;
    receive.buffer.packer = buffer.packer;
}

inline bool is_complete(const ompi_request_t& request) {
    return __atomic_load_n(&request.req_complete, __ATOMIC_ACQUIRE) == REQUEST_COMPLETED;
}

inline int error_of(const Status& message, std::size_t capacity) {
    return message.size > capacity ? MPI_ERR_TRUNCATE : MPI_SUCCESS;
}

// Fills in what a receive's status says, and gives its error code.
[[gnu::always_inline]] inline int fill_status(ompi_status_public_t& status, const Status& message,
                                              std::size_t capacity) {
    status.MPI_SOURCE = static_cast<int>(message.signature.source);
    status.MPI_TAG = static_cast<int>(message.signature.tag);
    status._ucount = std::min(message.size, capacity);
    status._cancelled = 0;
    return error_of(message, capacity);
}

// Makes a request with no owners left fit to be a spare. The lock must be free.
void reset(Request& request);
// The module's and the requests' start function.
int start_requests(std::size_t count, ompi_request_t** requests) noexcept;
// Completes and lets go of the requests that `complete` had to put off. The lock must be free.
void settle_deferred();

// The lock must be free.
void start_send(SendRequest& request);
// Cancels it, if it can still be. The lock must be held.
void withdraw(SendRequest& request);

}  // namespace godwit::ompi
