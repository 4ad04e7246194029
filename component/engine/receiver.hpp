#pragma once

#include <set>

#include "component/engine/rendezvous/fetches.hpp"

namespace godwit {

// Takes in the messages of one peer: matches them, or stores them until they are.
// The on_ functions that give a bool give what Inbox::deliver does.
class Receiver {
public:
    Receiver(Outlet& outlet, bool same_job)
        : communicators_(outlet.commons.communicators),
          allowance_(outlet.commons.budget, same_job),
          outlet_(outlet),
          fetches_(outlet) {}

    // The commonest case calls nothing but the receive's on_done.
    [[gnu::always_inline]] bool on_brief(Tag tag, Bytes payload) {
        const Credit cost = cost_of(payload.size());
        if (!knows_communicator() || allowance_.would_run_low(cost)) [[unlikely]] {
            return on_any_brief(tag, payload);
        }
        PostedQueue& posted = communicator_->matcher(tag).posted;
        const Signature signature{source_, tag};
        Receive* const receive = posted.next_in_line(signature);
        if (receive == nullptr || !receive->buffer.contiguous() ||
            payload.size() > std::min(receive->buffer.size, longest_short_copy)) [[unlikely]] {
            return on_any_brief(tag, payload);
        }
        std::byte* const target = receive->buffer.data;
        const auto on_done = receive->on_done;
        const bool expects_more = !receive->attended && receive->next != nullptr;
        allowance_.spend(cost);
        ++next_number_;
        posted.take_next_in_line(*receive);
        receive->status = {signature, payload.size()};
        copy_short(target, payload.data(), payload.size());
        on_done(*receive);
        return expects_more;
    }
    bool on_envelope(Kind kind, Tag tag, Bytes packet);
    bool on_more(Bytes payload);
    void on_ask(Credit need);
    void on_cancel(const CancelRequest& request);

    // These take one of this peer's messages that has left its queue.
    void claim(Message& message, Receive& receive);
    void drop(Message& message);

    MessageNumber next_number() const { return next_number_; }
    Outlet& outlet() { return outlet_; }
    Fetches& fetches() { return fetches_; }
    const Fetches& fetches() const { return fetches_; }
    // The receive that an eager message is still arriving into.
    const Receive* filling() const { return arrival_.receive; }

private:
    // An eager payload that is on its way into a receive, a message, or nothing.
    struct Arrival {
        Receive* receive = nullptr;
        Message* message = nullptr;
        std::size_t offset = 0;
        std::size_t size = 0;
    };

    // Reading on could only turn later messages into unexpected ones, or keep a caller waiting.
    static bool wants_more(const Receive& matched, const PostedQueue& posted) {
        return !matched.attended && !posted.empty();
    }

    bool knows_communicator() const { return erasures_ == communicators_.erasures(); }
    bool on_any_brief(Tag tag, Bytes payload);
    bool on_eager(Kind kind, Tag tag, std::size_t size, Bytes start);
    void on_announcement(Tag tag, std::size_t size, const Offer& offer);
    Matcher& matcher(Tag tag);
    Message& store(Kind kind, Matcher& matcher, const Status& status);
    void grant(Credit credit);
    void recycle(Message& message);

    // What the last envelope named. The communicator is valid if `erasures_` is current.
    static constexpr std::uint64_t stale = ~std::uint64_t{0};
    std::uint64_t erasures_ = stale;
    CommunicatorTable& communicators_;
    Communicator* communicator_ = nullptr;
    Rank source_ = any_source;
    MessageNumber next_number_ = 0;
    Allowance allowance_;
    Outlet& outlet_;

    ContextId context_;
    Arrival arrival_;
    Fetches fetches_;
    // Messages that went with their communicator. A cancel may be on its way, and must succeed.
    std::set<MessageNumber> dropped_;
};

}  // namespace godwit
