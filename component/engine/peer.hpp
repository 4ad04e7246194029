#pragma once

#include "component/engine/receiver.hpp"
#include "component/engine/sender.hpp"

namespace godwit {

// Whether progress will be called again at once, or perhaps only after the program has computed.
enum class Caller : bool { leaves, waits };

// Everything about one other process, or about this one as its own peer.
class Peer final : public Inbox, public Outlet, Pinned {
public:
    Peer(Commons& shared, ProcessId process, bool same_job)
        : Outlet(shared), sender(*this), receiver(*this, same_job), id(process) {}

    bool deliver(Label label, Bytes payload) override;
    bool keeps_payload() const override {
        return commons.loan.message != nullptr || commons.trade.outlet != nullptr;
    }

    // Does what delivery had to leave, and retries what was busy. The peer needs its route.
    void advance(Caller caller);

    // For this process as its own peer. A send whose receive is posted needs one copy and no
    // packet; any other gives false.
    bool hand_over(Communicator& communicator, Send& send);

    Sender sender;
    Receiver receiver;
    const ProcessId id;

private:
    bool dispatch(Label label, Bytes payload);
};

}  // namespace godwit
