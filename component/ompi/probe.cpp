#include "component/ompi/progress.hpp"

namespace godwit::ompi {
namespace {

class Probe {
public:
    // With a handle to fill, it is a matched probe.
    Probe(int source, int tag, ompi_communicator_t* communicator, ompi_message_t** handle,
          ompi_status_public_t* status)
        : pattern_(pattern_of(source, tag)),
          communicator_(communicator),
          handle_(handle),
          status_(status) {}

    [[gnu::always_inline]] int once(int* found) noexcept {
        return guarded([&] {
            *found = look() || poll_for([this] { return look(); }) ? 1 : 0;
            if (*found == 0 && handle_ != nullptr) *handle_ = &ompi_message_null.message;
            return OMPI_SUCCESS;
        });
    }

    [[gnu::always_inline]] int until_found() noexcept {
        return guarded([this] {
            const HeldCommunicator held(communicator_);
            wait_until([this] { return look(); });
            return OMPI_SUCCESS;
        });
    }

private:
    [[gnu::always_inline]] bool look() {
        if (found_) return true;
        const Locked locked;
        Communicator& communicator = communicator_of(communicator_);
        const Message* const message =
            handle_ == nullptr ? Engine::probe(communicator, pattern_)
                               : hand_over(Engine::matched_probe(communicator, pattern_));
        found_ = message != nullptr;
        if (!found_) Engine::seek(communicator, pattern_);
        if (found_ && status_ != nullptr) fill_status(*status_, message->status, unlimited);
        return found_;
    }

    [[gnu::always_inline]] Message* hand_over(Message* message) {
        if (message == nullptr) return nullptr;
        ompi_message_t* const handle = *handle_ = ompi_message_alloc();
        if (handle == nullptr) throw std::bad_alloc();
        retain(communicator_);
        handle->comm = communicator_;
        handle->req_ptr = message;
        handle->peer = static_cast<int>(message->status.signature.source);
        handle->count = message->status.size;
        return message;
    }

    Signature pattern_;
    ompi_communicator_t* communicator_;
    ompi_message_t** handle_;
    ompi_status_public_t* status_;
    bool found_ = false;
};

}  // namespace

void install_probes(mca_pml_base_module_t& module) {
    using Comm = ompi_communicator_t;
    using MpiStatus = ompi_status_public_t;
    module.pml_iprobe = [](int source, int tag, Comm* comm, int* found, MpiStatus* status) {
        return Probe(source, tag, comm, nullptr, status).once(found);
    };
    module.pml_probe = [](int source, int tag, Comm* comm, MpiStatus* status) {
        return Probe(source, tag, comm, nullptr, status).until_found();
    };
    module.pml_improbe = [](int source, int tag, Comm* comm, int* found, ompi_message_t** handle,
                            MpiStatus* status) {
        return Probe(source, tag, comm, handle, status).once(found);
    };
    module.pml_mprobe = [](int source, int tag, Comm* comm, ompi_message_t** handle,
                           MpiStatus* status) {
        return Probe(source, tag, comm, handle, status).until_found();
    };
}

}  // namespace godwit::ompi
