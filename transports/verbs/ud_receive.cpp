// The receiver's half of UdProtocol.
#include "transports/verbs/ud_protocol.hpp"

namespace godwit::verbs {
namespace {

// More than one poll takes from the adapter, so the backlog shrinks even under a stream.
constexpr unsigned backlog_batch = 64;

// With the allocator's and the container's share.
std::size_t stored_size(Bytes payload) { return payload.size() + 128; }

}  // namespace

void UdProtocol::receive(Bytes packet, Caller caller) {
    if (packet.size() < sizeof(DatagramHeader)) return;
    const auto header = take<DatagramHeader>(packet);
    if (header.check != check_of(token_)) return;
    const bool hello = (header.flags & DatagramHeader::hello) != 0;
    UdPeer* const peer = hello ? on_hello(header.source, packet) : find(header.source);
    if (peer == nullptr) return;

    peer->hello.reset();
    peer->heard = true;
    peer->probed = false;
    peer->silent_ms = std::min(peer->silent_ms, 1U);
    const bool data = !hello && (header.flags & DatagramHeader::data) != 0;
    on_ack(*peer, header.ack, data ? 0 : header.word);
    if (data) {
        on_data(*peer, header, packet, caller);
    } else if ((header.flags & DatagramHeader::goodbye) != 0) {
        peer->departed = true;
        retire(*peer, peer->unacked.size());
        if ((header.flags & DatagramHeader::wants_ack) != 0)
            send_control(*peer, DatagramHeader::goodbye);
    } else if ((header.flags & DatagramHeader::wants_ack) != 0) {
        acknowledge(*peer);
    }
}

UdPeer* UdProtocol::on_hello(ProcessId source, Bytes body) {
    if (body.size() != sizeof(Hello)) return nullptr;
    const auto hello = take<Hello>(body);
    if (hello.receiver_token != token_ || !hello.path.valid(wire_.ports())) return nullptr;
    if (UdPeer* known = find(source)) {
        return known->destination.key == ib::queue_key(hello.sender_token) ? known : nullptr;
    }
    ibv_ah* const handle = wire_.resolve(hello.path);
    if (handle == nullptr) return nullptr;
    return &add_peer(source, hello.sender_token, hello.path, hello.queue, *handle);
}

void UdProtocol::on_data(UdPeer& peer, const DatagramHeader& header, Bytes payload, Caller caller) {
    const Label label{header.word, header.kind};
    const std::uint32_t ahead = header.sequence - peer.expected;
    bool answer_now = (header.flags & DatagramHeader::wants_ack) != 0;
    std::uint32_t missing_at_most = 0;
    if (ahead == 0) {
        if (peer.early == 0) peer.ack_in_steps = 0;  // the wait starts again
        if (accept(peer, label, payload, caller) && peer.early != 0) {
            answer_now |= early_.contains({&peer, peer.expected});
            release_early(peer);
        }
    } else if (ahead < max_window) {
        answer_now |= peer.early == 0;
        missing_at_most = ahead + 1;
        const std::pair key(&peer, header.sequence);
        if (stored_bytes_ < max_stored_bytes && !early_.contains(key)) {
            early_[key] = {&peer, label, Blob(std::from_range, payload)};
            stored_bytes_ += stored_size(payload);
            ++peer.early;
        }
    }
    owe_ack(peer);
    if (answer_now) acknowledge(peer, missing_at_most);
}

bool UdProtocol::accept(UdPeer& peer, Label label, Bytes payload, Caller caller) {
    if (caller == Caller::owner && backlog_.empty()) [[likely]] {
        deliver(peer, label, payload);
    } else if (peer.backlog < max_peer_backlog && stored_bytes_ < max_stored_bytes) {
        backlog_.push_back({&peer, label, Blob(std::from_range, payload)});
        stored_bytes_ += stored_size(payload);
        ++peer.backlog;
    } else {
        if (!peer.refused) refused_.push_back(&peer);
        peer.refused = true;
        return false;
    }
    ++peer.expected;
    return true;
}

void UdProtocol::deliver(UdPeer& peer, Label label, Bytes payload) {
    if (leaving_) return;
    if (peer.inbox == nullptr) peer.inbox = &host_.inbox(peer.id);
    peer.inbox->deliver(label, payload);
}

void UdProtocol::release_early(UdPeer& peer) {
    while (auto next = early_.extract({&peer, peer.expected})) {
        backlog_.push_back(std::move(next.mapped()));
        ++peer.backlog;
        --peer.early;
        ++peer.expected;
    }
}

unsigned UdProtocol::deliver_backlog() {
    unsigned count = 0;
    for (; count < backlog_batch && !backlog_.empty(); ++count) {
        const Stored next = std::move(backlog_.front());
        backlog_.pop_front();
        stored_bytes_ -= stored_size(next.payload);
        --next.peer->backlog;
        deliver(*next.peer, next.label, next.payload);
    }
    if (backlog_.empty()) {
        for (UdPeer* peer : std::exchange(refused_, {})) {
            peer->refused = false;
            acknowledge(*peer, max_window);
        }
    }
    return count;
}

void UdProtocol::owe_ack(UdPeer& peer) {
    if (peer.ack_in_steps == 0) peer.ack_in_steps = ack_delay_steps;
    start_timer(peer);
}

// While packets are refused it only shows that this process lives: asking for them would be no use.
void UdProtocol::acknowledge(UdPeer& peer, std::uint32_t missing_at_most) {
    std::uint32_t missing = missing_at_most;
    if (peer.early != 0) {
        for (missing = 1; !early_.contains({&peer, peer.expected + missing});) ++missing;
    }
    if (!peer.departed && !send_control(peer, 0, peer.refused ? 0 : missing)) owe_ack(peer);
}

}  // namespace godwit::verbs
