#pragma once

#include "base/lazy.hpp"
#include "component/engine/rendezvous/sources.hpp"

namespace godwit {

// Sends messages to one peer, in order and within its credit.
class Sender {
public:
    explicit Sender(Outlet& outlet) : outlet_(outlet) {}

    // Call once the outlet has its route.
    void open();

    // Sends a whole message at once and without an envelope, or does nothing.
    [[gnu::always_inline]] bool send_brief(const Origin& origin, Tag tag, Bytes payload,
                                           Kind kind = Kind::brief) {
        const Credit cost = cost_of(payload.size());
        const unsigned slot = slot_of(origin);
        if (payload.size() >= brief_below_ || slot == slot_count || credit_ < cost ||
            !channel_->send(label_of(kind, tag, slot), payload)) {
            return false;
        }
        credit_ -= cost;
        eager_bytes_ += payload.size();
        ++next_number_;
        return true;
    }

    // False if the send had to be queued.
    bool start(Send& send);
    void start(Cancel& cancel);
    // Of the next message.
    MessageNumber next_number() const { return next_number_; }
    void count_as_sent(Send& send) {
        send.number = next_number_++;
        eager_bytes_ += send.buffer.size;
    }

    void on_finish(MessageNumber number);
    void on_grant(Credit credit);
    void on_refuse();
    void on_cancelled(bool succeeded);
    Sources& sources() { return sources_.get(outlet_); }
    // Null before the first message that waits for its receiver.
    const Sources* any_sources() const { return sources_.if_made(); }
    void abandon() { sources_.reset(); }

    // True if only a packet from the peer can bring more work.
    bool advance();
    bool is_streaming() const { return any_sources() != nullptr && any_sources()->is_streaming(); }

    const IntrusiveList<Send>& queued() const { return queue_; }
    const IntrusiveList<Send>& unmatched() const { return unmatched_; }
    bool lacks_credit() const { return asked_; }
    Traffic eager_traffic() const { return {next_number_ - announced_.messages, eager_bytes_}; }
    Traffic announced_traffic() const { return announced_; }

private:
    // Gives slot_count if the peer does not remember the communicator.
    [[gnu::always_inline]] unsigned slot_of(const Origin& origin) const {
        if (serials_[0] == origin.serial) [[likely]]
            return 0;
        unsigned slot = 1;
        while (slot < slot_count && serials_[slot] != origin.serial) ++slot;
        return slot;
    }

    bool start_brief(Send& send);
    bool push(Send& send);
    bool open(Send& send, bool eagerly);
    bool open_eagerly(Send& send, unsigned slot);
    bool announce(Send& send, unsigned slot);
    void push_cancels();
    void allow_briefs();

    Channel* channel_ = nullptr;
    std::size_t brief_below_ = 0;  // 0 while messages are queued
    Credit credit_ = 0;
    MessageNumber next_number_ = 0;
    std::uint64_t eager_bytes_ = 0;
    std::array<std::uint64_t, slot_count> serials_{};  // of the communicators in the peer's slots
    unsigned oldest_slot_ = 0;

    Outlet& outlet_;
    IntrusiveList<Send> queue_;
    IntrusiveList<Send> unmatched_;     // synchronous briefs
    bool asked_ = false;                // for the credit that the first queued send needs
    MessageNumber refused_before_ = 0;  // these are announced if their credit is lacking
    IntrusiveList<Cancel> unsent_cancels_;
    IntrusiveList<Cancel> unanswered_cancels_;
    Traffic announced_;
    Lazy<Sources> sources_;
};

}  // namespace godwit
