#include "component/engine/sender.hpp"

namespace godwit {
namespace {

Envelope envelope_of(const Send& send) {
    return {.context = send.origin.context, .size = send.buffer.size, .source = send.origin.rank};
}

}  // namespace

void Sender::open() {
    channel_ = outlet_.route.channel;
    credit_ += outlet_.route.first_credit;
    allow_briefs();
}

void Sender::allow_briefs() {
    brief_below_ = std::min(outlet_.route.eager_below, channel_->capabilities().max_packet + 1);
}

// For a short scattered message, one more copy costs less than an envelope.
bool Sender::start_brief(Send& send) {
    const Buffer& buffer = send.buffer;
    std::array<std::byte, KiB> packed;
    Bytes payload(buffer.data, buffer.size);
    if (!buffer.contiguous()) {
        if (buffer.size > packed.size() || buffer.size >= brief_below_) return false;
        buffer.read(0, std::span(packed).first(buffer.size));
        payload = std::span(packed).first(buffer.size);
    }
    const Kind kind = send.synchronous ? Kind::synchronous_brief : Kind::brief;
    if (!send_brief(send.origin, send.tag, payload, kind)) return false;
    send.opened = true;
    send.holds = 1;
    send.synchronous ? unmatched_.push_back(send) : send.release();
    return true;
}

bool Sender::start(Send& send) {
    send.number = next_number_;
    // The caller has tried the others as briefs.
    if ((send.synchronous || !send.buffer.contiguous()) && start_brief(send)) return true;
    ++next_number_;
    send.opened = false;
    send.holds = 1;
    send.pushed = 0;
    if (queue_.empty() && push(send)) {
        send.release();
        return true;
    }
    queue_.push_back(send);
    brief_below_ = 0;
    outlet_.wake();
    return false;
}

// True once the queue has no more to do for this send.
bool Sender::push(Send& send) {
    const std::size_t size = send.buffer.size;
    if (!send.opened) {
        // An announcement that found the channel busy holds the send already, and stays one.
        const bool small = size < outlet_.route.eager_below && send.holds == 1 &&
                           !is_better_fetched(outlet_.route, outlet_.commons.settings, send);
        const bool affordable = small && credit_ >= cost_of(size);
        if (small && !affordable && send.number >= refused_before_) {
            if (!std::exchange(asked_, true)) outlet_.queue(Kind::ask, cost_of(size));
            return false;
        }
        asked_ = false;
        if (!open(send, affordable)) return false;
    }
    while (send.pushed < size) {
        if (!outlet_.push(label_of(Kind::more), {}, send.buffer, send.pushed, size)) return false;
    }
    return true;
}

// Sends the envelope, which takes the oldest slot unless its communicator has one.
bool Sender::open(Send& send, bool eagerly) {
    const unsigned known = slot_of(send.origin);
    const unsigned slot = known != slot_count ? known : oldest_slot_;
    if (!(eagerly ? open_eagerly(send, slot) : announce(send, slot))) return false;
    if (known == slot_count) oldest_slot_ = (slot + 1) % slot_count;
    serials_[slot] = send.origin.serial;
    send.opened = true;
    return true;
}

bool Sender::open_eagerly(Send& send, unsigned slot) {
    const std::size_t size = send.buffer.size;
    const Label label =
        label_of(send.synchronous ? Kind::synchronous : Kind::eager, send.tag, slot);
    if (!outlet_.push(label, bytes_of(envelope_of(send)), send.buffer, send.pushed, size)) {
        return false;
    }
    if (send.synchronous) sources().add(send);
    credit_ -= cost_of(size);
    eager_bytes_ += size;
    return true;
}

bool Sender::announce(Send& send, unsigned slot) {
    const Announcement announcement{envelope_of(send), sources().offer(send)};
    if (!channel_->send(label_of(Kind::announce, send.tag, slot), bytes_of(announcement)))
        return false;
    send.pushed = send.buffer.size;
    announced_.count(send.buffer.size);
    ++outlet_.commons.events;
    return true;
}

void Sender::start(Cancel& cancel) {
    unsent_cancels_.push_back(cancel);
    outlet_.wake();
}

// A cancel follows the whole of its message.
void Sender::push_cancels() {
    const MessageNumber first_queued = queue_.empty() ? next_number_ : queue_.front().number;
    while (!unsent_cancels_.empty() && unsent_cancels_.front().number < first_queued) {
        Cancel& cancel = unsent_cancels_.pop_front();
        outlet_.queue(
            Kind::cancel,
            CancelRequest{cancel.origin.context, cancel.number, {cancel.origin.rank, cancel.tag}});
        unanswered_cancels_.push_back(cancel);
    }
}

void Sender::on_cancelled(bool succeeded) {
    if (unanswered_cancels_.empty()) fail_protocol("an answer to no cancel");
    Cancel& cancel = unanswered_cancels_.pop_front();
    cancel.succeeded = succeeded;
    cancel.on_done(cancel);
}

// Sends that are answered out of turn move to the sources, which can find any one quickly.
void Sender::on_finish(MessageNumber number) {
    while (!unmatched_.empty() && unmatched_.front().number <= number) {
        Send& send = unmatched_.pop_front();
        if (send.number == number) return send.release();
        sources().add(send);
        send.release();
    }
    sources().finish(number);
}

void Sender::on_grant(Credit credit) {
    if (credit < 0 || __builtin_add_overflow(credit_, credit, &credit_)) {
        fail_protocol("impossible credit");
    }
    if (!queue_.empty()) outlet_.wake();
}

void Sender::on_refuse() {
    refused_before_ = next_number_;
    outlet_.wake();
}

bool Sender::advance() {
    if (!queue_.empty()) {
        while (!queue_.empty() && push(queue_.front())) queue_.pop_front().release();
        if (queue_.empty()) allow_briefs();
    }
    push_cancels();
    const bool sources_idle = any_sources() == nullptr || sources().advance();
    return sources_idle && (queue_.empty() || asked_);
}

}  // namespace godwit
