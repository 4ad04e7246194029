#include "component/engine/receiver.hpp"

namespace godwit {

[[gnu::always_inline]] inline Matcher& Receiver::matcher(Slot& slot, Tag tag) {
    if (tag == any_tag || slot.source <= any_source) fail_protocol("a wildcard in an envelope");
    if (arrival_.offset != arrival_.size) fail_protocol("a message inside another");
    if (!is_current(slot)) [[unlikely]] {
        slot.communicator = &commons_.communicators[slot.context];
        slot.erasures = commons_.communicators.erasures();
    }
    return slot.communicator->matcher(tag);
}

// Inlined, so that the copy for briefs loses what only longer messages need.
[[gnu::always_inline]] inline bool Receiver::on_eager(Kind kind, Label label, std::size_t size,
                                                      Bytes start) {
    Slot& slot = slots_[slot_in(label)];
    const Tag tag = tag_in(label);
    Matcher& queues = matcher(slot, tag);
    const Status status{Signature::of(slot.source, tag), size};
    const bool runs_low = !allowance_.spend(cost_of(size));
    if (!allowance_.covers(0)) fail_protocol("more eager data than it had credit for");

    bool expects_more = true;
    if (Receive* const receive = queues.posted.take(status.signature)) {
        if (kind == Kind::synchronous) outlet_.queue(Kind::finish, next_number_);
        receive->status = status;
        receive->buffer.write(0, start);
        if (start.size() == size) {
            expects_more = wants_more(*receive, queues.posted);
            receive->on_done(*receive);
        } else {
            arrival_ = {.receive = receive, .offset = start.size(), .size = size};
        }
    } else {
        Message& message = store(kind, queues, status);
        expects_more = !queues.sought || !queues.sought->accepts(status.signature);
        if (!expects_more) queues.sought.reset();
        Loan& loan = commons_.loan;
        if (!expects_more && (label.flags & Label::lasting) != 0 && loan.message == nullptr) {
            loan = {&message, start};
        } else {
            message.keep(start, commons_.payloads);
        }
        if (start.size() != size) {
            arrival_ = {.message = &message, .offset = start.size(), .size = size};
        }
    }
    ++next_number_;
    // A process of another job may have exited, so it must ask before this one connects to it.
    if (runs_low && (outlet_.route.channel != nullptr || !allowance_.is_of_another_job()))
        grant(allowance_.refill());
    return expects_more;
}

bool Receiver::fill(Receive& receive, Bytes payload, bool expects_more) {
    copy_long(receive.buffer.data, payload.data(), payload.size());
    receive.on_done(receive);
    return expects_more;
}

bool Receiver::on_any_brief(Label label, Bytes payload) {
    return on_eager(Kind::eager, label, payload.size(), payload);
}

bool Receiver::on_synchronous_brief(Label label, Bytes payload) {
    return on_eager(Kind::synchronous, label, payload.size(), payload);
}

bool Receiver::on_envelope(Label label, Bytes packet) {
    const auto envelope = take<Envelope>(packet);
    Slot& slot = slots_[slot_in(label)];
    if (envelope.context != slot.context) slot = {.context = envelope.context};
    slot.source = envelope.source;
    if (kind_in(label) == Kind::announce) {
        on_announcement(slot, tag_in(label), envelope.size, take<Offer>(packet));
        return true;
    }
    if (envelope.size < packet.size() || envelope.size >= commons_.budget.terms().eager_below()) {
        fail_protocol("an impossible eager size");
    }
    return on_eager(kind_in(label), label, envelope.size, packet);
}

bool Receiver::on_more(Bytes payload) {
    if (payload.size() > arrival_.size - arrival_.offset) fail_protocol("too long a payload");
    if (arrival_.receive != nullptr) {
        arrival_.receive->buffer.write(arrival_.offset, payload);
    } else if (arrival_.message != nullptr) {
        copy_bytes(arrival_.message->payload() + arrival_.offset, payload.data(), payload.size());
    }
    arrival_.offset += payload.size();
    if (arrival_.offset != arrival_.size) return true;
    Receive* const receive = std::exchange(arrival_, {}).receive;
    if (receive != nullptr) receive->on_done(*receive);
    return receive == nullptr;
}

void Receiver::on_announcement(Slot& slot, Tag tag, std::size_t size, const Offer& offer) {
    Matcher& queues = matcher(slot, tag);
    const Status status{{slot.source, tag}, size};
    if (Receive* const receive = queues.posted.take(status.signature)) {
        receive->status = status;
        fetches().add(*receive, next_number_, offer);
    } else {
        std::memcpy(store(Kind::announce, queues, status).payload(), &offer, sizeof offer);
    }
    ++next_number_;
}

[[gnu::always_inline]] inline Message& Receiver::store(Kind kind, Matcher& matcher,
                                                       const Status& status) {
    Message& message = commons_.messages.take();
    message.status = status;
    message.receiver = this;
    message.number = next_number_;
    message.kind = kind;
    matcher.unexpected.push(message);
    commons_.budget.store(stored_cost(message));
    return message;
}

void Receiver::claim(Message& message, Receive& receive) {
    receive.status = message.status;
    if (message.kind == Kind::announce) {
        Bytes offer = message.short_payload;
        fetches().add(receive, message.number, take<Offer>(offer));
        return recycle(message);
    }
    if (message.kind == Kind::synchronous) outlet_.queue(Kind::finish, message.number);
    if (arrival_.message != &message) {
        copy_out(message, receive.buffer);
        return receive.on_done(receive);
    }
    receive.buffer.write(0, {stored_payload(message), arrival_.offset});
    recycle(message);
    arrival_.receive = &receive;
}

void Receiver::drop(Message& message) {
    dropped_.insert(message.number);
    if (message.kind != Kind::eager) outlet_.queue(Kind::finish, message.number);
    recycle(message);
}

void Receiver::on_cancel(const CancelRequest& request) {
    if (Communicator* const communicator = commons_.communicators.find(request.context)) {
        UnexpectedQueue& unexpected = communicator->matcher(request.signature.tag).unexpected;
        Message* const message = unexpected.find(request.signature.source, request.number);
        if (message != nullptr && message->receiver == this) {
            unexpected.erase(*message);
            drop(*message);
        }
    }
    outlet_.queue(label_of(Kind::cancelled, dropped_.erase(request.number) != 0 ? 1U : 0U));
}

void Receiver::grant(Credit credit) {
    if (credit > 0) outlet_.queue(Kind::grant, credit);
}

// Credit that is already on its way answers the question.
void Receiver::on_ask(Credit need) {
    if (allowance_.covers(need)) return;
    grant(allowance_.refill(need));
    if (!allowance_.covers(need)) outlet_.queue(label_of(Kind::refuse));
}

}  // namespace godwit
