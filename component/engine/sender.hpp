#pragma once

#include "component/engine/rendezvous/sources.hpp"

namespace godwit {

// Sends messages to one peer, in order and within its credit.
class Sender {
public:
    explicit Sender(Outlet& outlet) : outlet_(outlet), sources_(outlet) {}

    // Call once the outlet has its route.
    void open();

    // Sends a whole standard-mode message at once, or does nothing.
    [[gnu::always_inline]] bool send_brief(const Origin& origin, Tag tag, Bytes payload) {
        const Credit cost = cost_of(payload.size());
        if (payload.size() >= brief_below_ || origin.serial != last_serial_ || credit_ < cost ||
            !channel_->send(label_of(Kind::brief, tag), payload)) {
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

    void on_grant(Credit credit);
    void on_refuse();
    void on_cancelled(bool succeeded);
    Sources& sources() { return sources_; }
    const Sources& sources() const { return sources_; }

    // True if only a packet from the peer can bring more work.
    bool advance();

    const IntrusiveList<Send>& queued() const { return queue_; }
    bool lacks_credit() const { return asked_; }
    Traffic eager_traffic() const { return {next_number_ - announced_.messages, eager_bytes_}; }
    Traffic announced_traffic() const { return announced_; }

private:
    bool push(Send& send);
    bool open_eagerly(Send& send);
    bool announce(Send& send);
    void push_cancels();
    void allow_briefs();

    Channel* channel_ = nullptr;
    std::size_t brief_below_ = 0;    // 0 while messages are queued
    std::uint64_t last_serial_ = 0;  // of the communicator that the peer remembers
    Credit credit_ = 0;
    MessageNumber next_number_ = 0;
    std::uint64_t eager_bytes_ = 0;

    Outlet& outlet_;
    IntrusiveList<Send> queue_;
    bool asked_ = false;                // for the credit that the first queued send needs
    MessageNumber refused_before_ = 0;  // these are announced if their credit is lacking
    IntrusiveList<Cancel> unsent_cancels_;
    IntrusiveList<Cancel> unanswered_cancels_;
    Traffic announced_;
    Sources sources_;
};

}  // namespace godwit
