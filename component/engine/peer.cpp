#include "component/engine/peer.hpp"

namespace godwit {

bool Peer::deliver(Label label, Bytes payload) {
    if (kind_in(label) != Kind::brief) return dispatch(label, payload);
    return receiver.on_brief(label, payload);
}

[[gnu::noinline]] bool Peer::dispatch(Label label, Bytes payload) {
    ++commons.events;
    const Kind kind = kind_in(label);
    switch (kind) {
        case Kind::synchronous_brief: return receiver.on_synchronous_brief(label, payload);
        case Kind::eager:
        case Kind::synchronous:
        case Kind::announce: return receiver.on_envelope(label, payload);
        case Kind::more: return receiver.on_more(payload);
        case Kind::data: return receiver.fetches().on_data(label, payload);
        case Kind::ask: receiver.on_ask(take<Credit>(payload)); break;
        case Kind::cancel: receiver.on_cancel(take<CancelRequest>(payload)); break;
        case Kind::reply: receiver.fetches().on_reply(take<RangeReply>(payload)); break;
        case Kind::grant: sender.on_grant(take<Credit>(payload)); break;
        case Kind::refuse: sender.on_refuse(); break;
        // A blocking send may be waiting, and its caller may want the next message itself.
        case Kind::finish: sender.on_finish(take<MessageNumber>(payload)); return false;
        case Kind::cancelled: sender.on_cancelled(label.word != 0); break;
        case Kind::copy: sender.sources().on_copy(take<CopyRequest>(payload)); break;
        case Kind::expose:
        case Kind::put:
        case Kind::split: sender.sources().on_range(kind, take<RangeRequest>(payload)); break;
        default: fail_protocol("an unknown kind");
    }
    return true;
}

bool Peer::hand_over(Communicator& communicator, Send& send) {
    const bool would_overtake = receiver.next_number() != sender.next_number();
    if (would_overtake || commons.settings.scheme) return false;
    const Status status{{send.origin.rank, send.tag}, send.buffer.size};
    Receive* const receive = communicator.matcher(send.tag).posted.take(status.signature);
    if (receive == nullptr) return false;
    sender.count_as_sent(send);
    receiver.count_as_received();
    receive->status = status;
    receive->buffer.fill_from(send.buffer);
    receive->on_done(*receive);
    send.on_done(send);
    return true;
}

void Peer::advance(Caller caller) {
    route.channel->begin_batch();
    flush();
    const bool fetches_idle = receiver.advance();
    flush();
    // Taking turns with the peer's stream pays only while this end has nothing else to do.
    is_crossing = sender.is_streaming() && receiver.awaits_stream() && caller == Caller::waits &&
                  !commons.runtime.shares_core();
    const bool sender_idle = sender.advance();
    const bool flushed = flush();
    route.channel->end_batch();
    if (fetches_idle && sender_idle && flushed) sleep();
}

}  // namespace godwit
