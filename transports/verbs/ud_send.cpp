// The sender's half of UdProtocol.
#include <algorithm>

#include "transports/verbs/ud_protocol.hpp"

namespace godwit::verbs {
namespace {

constexpr std::size_t short_storage = 256;
constexpr std::size_t long_storage = datagram_payload(IBV_MTU_4096);
constexpr std::size_t most_free_packets = 512;
constexpr std::uint8_t least_window = 4;
constexpr std::size_t longest_repair = 16;
constexpr std::uint32_t longest_unasked_ms = 250;

std::uint16_t timeout_ms(const UdPeer& peer) {
    return static_cast<std::uint16_t>(std::min<int>(UdProtocol::first_timeout_ms << peer.timeouts,
                                                    UdProtocol::longest_timeout_ms));
}

}  // namespace

std::list<Outgoing>& UdProtocol::free_list(std::size_t bytes) {
    return bytes <= short_storage ? free_short_ : free_long_;
}

MutableBytes UdProtocol::reserve(UdPeer& peer, std::size_t most) {
    // A peer's first packet is outside the budget, so that no other peer can hold it up.
    const bool over_budget = unacked_bytes_ >= max_unacked_bytes && !peer.unacked.empty();
    if (peer.unacked.size() >= peer.window || over_budget || wire_.room(peer.port) == 0) return {};

    if (!reserved_.empty()) {
        std::list<Outgoing>& home = free_list(reserved_.front().storage.size());
        home.splice(home.begin(), reserved_);
    }
    std::list<Outgoing>& free = free_list(most);
    if (free.empty()) free.push_back({Blob(most <= short_storage ? short_storage : long_storage)});
    reserved_.splice(reserved_.begin(), free, free.begin());
    return MutableBytes(reserved_.front().storage).first(most);
}

void UdProtocol::commit(UdPeer& peer, Label label, std::size_t length) {
    if (peer.departed) return;
    Outgoing& packet = reserved_.front();
    packet.label = label;
    packet.length = static_cast<std::uint32_t>(length);
    unacked_bytes_ += packet.storage.size();

    if (peer.unacked.empty() && !peer.probed) await_answer(peer);
    // This packet will show the peer any gap before it, as one sent after a timeout would.
    if (!peer.hello && !peer.repaired && peer.timeouts == 0) peer.resend_in_ms = first_timeout_ms;
    const auto sequence = static_cast<std::uint32_t>(peer.acked + peer.unacked.size());
    peer.unacked.splice(peer.unacked.end(), reserved_);
    // In a dialogue every acknowledgement rides on data, so only a filling window asks for one, or
    // a stream so slow that the peer would come to seem dead.
    const bool wants_ack = ++peer.unasked >= peer.window / 2 ||
                           unacked_bytes_ >= max_unacked_bytes ||
                           peer.silent_ms >= longest_unasked_ms;
    if (wants_ack) peer.unasked = 0;
    // The service thread may have taken the room since reserve. The timer then sends the packet.
    if (wire_.room(peer.port) != 0) transmit(peer, packet, sequence, wants_ack);
}

void UdProtocol::await_answer(UdPeer& peer) {
    peer.silent_ms = 0;
    peer.timeouts = 0;
    peer.resend_in_ms = timeout_ms(peer);
    start_timer(peer);
}

void UdProtocol::transmit(UdPeer& peer, DatagramHeader header, Bytes body) {
    header.ack = peer.expected;
    header.source = self_;
    header.check = peer.check;
    // Data has no room to name a gap.
    if (peer.early == 0 || (header.flags & DatagramHeader::data) == 0) peer.ack_in_steps = 0;
    wire_.send(peer.port, peer.destination, header, body, peer.id);
}

void UdProtocol::transmit(UdPeer& peer, const Outgoing& packet, std::uint32_t sequence,
                          bool wants_ack) {
    const std::uint8_t flags = DatagramHeader::data | (wants_ack ? DatagramHeader::wants_ack : 0);
    transmit(peer,
             {.word = packet.label.word,
              .sequence = sequence,
              .kind = packet.label.kind,
              .flags = flags},
             Bytes(packet.storage).first(packet.length));
}

bool UdProtocol::send_control(UdPeer& peer, std::uint8_t flags, std::uint32_t missing) {
    if (wire_.room(peer.port) == 0) return false;
    if (peer.hello) flags |= DatagramHeader::hello;
    transmit(peer, {.word = missing, .flags = flags}, peer.hello ? bytes_of(*peer.hello) : Bytes());
    return true;
}

void UdProtocol::on_ack(UdPeer& peer, std::uint32_t ack, std::uint32_t missing) {
    const std::uint32_t newly = ack - peer.acked;
    if (newly > peer.unacked.size()) return;  // overtaken by a later one
    if (newly > 0) {
        retire(peer, newly);
        peer.repaired = false;
        peer.timeouts = 0;
        peer.resend_in_ms = timeout_ms(peer);
        const unsigned growth = std::max(newly / 8, 1U);
        peer.window =
            static_cast<std::uint8_t>(std::min<unsigned>(peer.window + growth, max_window));
    }
    if (missing > 0 && !peer.repaired) repair(peer, missing);
}

void UdProtocol::retire(UdPeer& peer, std::size_t count) {
    peer.acked += static_cast<std::uint32_t>(count);
    for (; count > 0; --count) {
        const std::size_t bytes = peer.unacked.front().storage.size();
        unacked_bytes_ -= bytes;
        std::list<Outgoing>& free = free_list(bytes);
        free.splice(free.begin(), peer.unacked, peer.unacked.begin());
        if (free.size() > most_free_packets) free.pop_back();
    }
    peer.unasked =
        static_cast<std::uint8_t>(std::min<std::size_t>(peer.unasked, peer.unacked.size()));
}

// The usual cause is a receive queue that many senders have emptied, so the window shrinks.
void UdProtocol::repair(UdPeer& peer, std::size_t missing) {
    const std::size_t count = std::min<std::size_t>(
        {missing, longest_repair, peer.unacked.size(), wire_.room(peer.port)});
    if (count == 0) return;
    peer.repaired = true;
    peer.window = std::max<std::uint8_t>(peer.window / 2, least_window);
    counters_.retransmissions += count;
    auto packet = peer.unacked.begin();
    for (std::uint32_t i = 0; i < count; ++i)
        transmit(peer, *packet++, peer.acked + i, i + 1 == count);
}

void UdProtocol::on_timeout(UdPeer& peer) {
    if (wire_.room(peer.port) < 2) return;
    if (peer.hello || peer.unacked.empty()) send_control(peer, DatagramHeader::wants_ack);
    if (!peer.unacked.empty()) {
        ++counters_.retransmissions;
        const auto newest = static_cast<std::uint32_t>(peer.acked + peer.unacked.size() - 1);
        transmit(peer, peer.unacked.back(), newest, true);
    }
    peer.repaired = false;
    if (timeout_ms(peer) < longest_timeout_ms) ++peer.timeouts;
    peer.resend_in_ms = timeout_ms(peer);
}

}  // namespace godwit::verbs
