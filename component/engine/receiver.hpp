#pragma once

#include <set>

#include "base/lazy.hpp"
#include "component/engine/rendezvous/fetches.hpp"

namespace godwit {

// Takes in the messages of one peer: matches them, or stores them until they are.
// The on_ functions that give a bool give what Inbox::deliver does.
class Receiver {
public:
    Receiver(Outlet& outlet, bool same_job)
        : commons_(outlet.commons), allowance_(outlet.commons.budget, same_job), outlet_(outlet) {}

    // The commonest case calls nothing but the receive's on_done.
    [[gnu::always_inline]] bool on_brief(Label label, Bytes payload) {
        const Slot& slot = slots_[slot_in(label)];
        const Credit cost = cost_of(payload.size());
        if (!is_current(slot) || allowance_.would_run_low(cost)) [[unlikely]] {
            return on_any_brief(label, payload);
        }
        PostedQueue& posted = slot.communicator->matcher(tag_in(label)).posted;
        const Signature signature{slot.source, tag_in(label)};
        Receive* const receive = posted.next_in_line(signature);
        if (receive == nullptr || !receive->buffer.contiguous() ||
            payload.size() > receive->buffer.size) [[unlikely]] {
            return on_any_brief(label, payload);
        }
        const bool expects_more = !receive->attended && receive->next != nullptr;
        allowance_.spend(cost);
        ++next_number_;
        posted.take_next_in_line(*receive);
        receive->status = {signature, payload.size()};
        if (payload.size() > longest_short_copy) return fill(*receive, payload, expects_more);
        copy_short(receive->buffer.data, payload.data(), payload.size());
        receive->on_done(*receive);
        return expects_more;
    }
    bool on_synchronous_brief(Label label, Bytes payload);
    bool on_envelope(Label label, Bytes packet);
    bool on_more(Bytes payload);
    void on_ask(Credit need);
    void on_cancel(const CancelRequest& request);

    // These take one of this peer's messages that has left its queue.
    void claim(Message& message, Receive& receive);
    void drop(Message& message);
    // Where this holds, `copy_out` is all that a claim would do, and needs no Receive.
    bool is_ready(const Message& message) const {
        return message.kind == Kind::eager && arrival_.message != &message;
    }
    [[gnu::always_inline]] void copy_out(Message& message, const Buffer& buffer) {
        buffer.write(0, {stored_payload(message), message.status.size});
        recycle(message);
    }

    MessageNumber next_number() const { return next_number_; }
    void count_as_received() { ++next_number_; }

    Outlet& outlet() { return outlet_; }
    Fetches& fetches() { return fetches_.get(outlet_); }
    // Null before the first rendezvous.
    const Fetches* any_fetches() const { return fetches_.if_made(); }
    // True if only a packet from the peer can bring more work.
    bool advance() { return any_fetches() == nullptr || fetches().advance(); }
    bool awaits_stream() const { return any_fetches() != nullptr && any_fetches()->is_copying(); }
    void abandon() { fetches_.reset(); }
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

    // What an envelope named. The communicator is valid if `erasures` is current.
    struct Slot {
        static constexpr std::uint64_t stale = ~std::uint64_t{0};

        std::uint64_t erasures = stale;
        Communicator* communicator = nullptr;
        Rank source = any_source;
        ContextId context;
    };

    // Reading on could only turn later messages into unexpected ones, or keep a caller waiting.
    static bool wants_more(const Receive& matched, const PostedQueue& posted) {
        return !matched.attended && !posted.empty();
    }

    static bool fill(Receive& receive, Bytes payload, bool expects_more);

    bool is_current(const Slot& slot) const {
        return slot.erasures == commons_.communicators.erasures();
    }
    bool on_any_brief(Label label, Bytes payload);
    bool on_eager(Kind kind, Label label, std::size_t size, Bytes start);
    void on_announcement(Slot& slot, Tag tag, std::size_t size, const Offer& offer);
    Matcher& matcher(Slot& slot, Tag tag);
    Message& store(Kind kind, Matcher& matcher, const Status& status);
    void grant(Credit credit);

    const std::byte* stored_payload(Message& message) const {
        const Loan& loan = commons_.loan;
        return loan.message == &message ? loan.bytes.data() : message.payload();
    }
    static Credit stored_cost(const Message& message) {
        return cost_of(message.kind == Kind::announce ? 0 : message.status.size);
    }
    [[gnu::always_inline]] void recycle(Message& message) {
        if (arrival_.message == &message) arrival_.message = nullptr;
        if (commons_.loan.message == &message) commons_.loan = {};
        commons_.budget.discard(stored_cost(message));
        if (message.long_payload)
            commons_.payloads.give(std::move(message.long_payload), message.status.size);
        commons_.messages.give(message);
    }

    Commons& commons_;
    MessageNumber next_number_ = 0;
    Allowance allowance_;
    std::array<Slot, slot_count> slots_;
    Outlet& outlet_;

    Arrival arrival_;
    Lazy<Fetches> fetches_;
    // Messages that went with their communicator. A cancel may be on its way, and must succeed.
    std::set<MessageNumber> dropped_;
};

}  // namespace godwit
