// Peers and timers.
#include "transports/verbs/ud_protocol.hpp"

#include <algorithm>

namespace godwit::verbs {
namespace {

// Below the receive buffers that a peer has posted before its first packet.
constexpr std::uint8_t first_window = 16;
// A longer step means that the whole job was suspended, which is nobody's silence.
constexpr Milliseconds longest_step(1000);
constexpr Milliseconds probe_interval(2000);
// In a large job, the peers of a dead rank share the work of noticing.
constexpr std::size_t probes_per_round = 64;

}  // namespace

UdProtocol::UdProtocol(Host& host, Wire& wire, std::uint64_t token, Milliseconds peer_timeout,
                       ib::Counters& counters)
    : host_(host),
      wire_(wire),
      self_(host.job().self),
      token_(token),
      peer_timeout_(peer_timeout),
      counters_(counters) {}

UdPeer* UdProtocol::find(ProcessId id) {
    const auto found = by_id_.find(pack(id));
    return found == by_id_.end() ? nullptr : found->second;
}

const UdPeer* UdProtocol::any_peer_on(std::uint8_t port) const {
    const auto found = std::ranges::find_if(
        peers_, [&](const UdPeer& peer) { return peer.port == port && !peer.departed; });
    return found == peers_.end() ? nullptr : &*found;
}

UdPeer& UdProtocol::add_peer(ProcessId id, std::uint64_t token, const ib::Path& path,
                             std::uint32_t queue, ibv_ah& handle) {
    UdPeer& peer = peers_.emplace_back();
    peer.id = id;
    peer.destination = {&handle, queue, ib::queue_key(token)};
    peer.check = check_of(token);
    peer.port = path.port;
    peer.mtu = path.mtu;
    peer.window = first_window;
    by_id_[pack(id)] = &peer;
    return peer;
}

UdPeer& UdProtocol::introduce(ProcessId id, std::uint64_t token, const ib::Route& route,
                              ibv_ah& handle) {
    UdPeer& peer = add_peer(id, token, route.there, route.data_queue, handle);
    peer.hello =
        std::make_unique<Hello>(Hello{token, token_, wire_.queue_number(peer.port), 0, route.back});
    send_control(peer, DatagramHeader::hello);
    return peer;
}

void UdProtocol::start_timer(UdPeer& peer) {
    if (peer.timed) return;
    peer.timed = true;
    timed_.push_back(peer);
}

void UdProtocol::advance(Milliseconds elapsed, Caller caller) {
    elapsed = std::min(elapsed, longest_step);
    timed_.for_each(
        [&](UdPeer& peer) { run_timers(peer, static_cast<std::uint16_t>(elapsed.count())); });
    since_probes_ += elapsed;
    if (caller == Caller::owner && since_probes_ >= probe_interval) probe_idle_peers();
}

// A timer that started during this step has not run for all of it, so its first step counts little.
void UdProtocol::run_timers(UdPeer& peer, std::uint16_t elapsed_ms) {
    if (peer.ack_in_steps != 0 && --peer.ack_in_steps == 0) acknowledge(peer);

    if (!peer.unacked.empty() || peer.probed) {
        if (peer.silent_ms == 0) elapsed_ms = 1;
        peer.silent_ms += elapsed_ms;
        peer.resend_in_ms -= std::min(peer.resend_in_ms, elapsed_ms);
        if (Milliseconds(peer.silent_ms) > peer_timeout_ && lost_ == nullptr) lost_ = &peer;
        if (peer.resend_in_ms == 0) on_timeout(peer);
    } else if (peer.ack_in_steps == 0) {
        peer.timed = false;
        timed_.erase(peer);
    }
}

// Another job may end at any time.
void UdProtocol::probe_idle_peers() {
    since_probes_ = {};
    for (std::size_t left = std::min(peers_.size(), probes_per_round); left > 0; --left) {
        UdPeer& peer = peers_[next_to_probe_++ % peers_.size()];
        const bool idle = !peer.heard && !peer.probed && peer.unacked.empty();
        peer.heard = false;
        if (!idle || peer.departed || peer.id.job != self_.job) continue;
        await_answer(peer);
        peer.probed = true;
        send_control(peer, DatagramHeader::wants_ack);
    }
}

bool UdProtocol::awaits_other_jobs() const {
    for (UdPeer* peer = timed_.first(); peer != nullptr; peer = timed_.after(*peer)) {
        const bool lives = Milliseconds(peer->silent_ms) <= peer_timeout_;
        if (peer->id.job != self_.job && !peer->unacked.empty() && lives) return true;
    }
    return false;
}

bool UdProtocol::owes_goodbye() const {
    return std::ranges::any_of(
        peers_, [this](const UdPeer& peer) { return peer.id.job != self_.job && !peer.departed; });
}

// A peer of this job is in MPI_Finalize too and hardly needs one. Others answer with their own.
void UdProtocol::say_goodbye(const std::function<bool(std::uint8_t)>& await_room) {
    for (UdPeer& peer : peers_) {
        if (peer.departed) continue;
        if (!await_room(peer.port)) return;
        const bool answers = peer.id.job != self_.job;
        send_control(peer, DatagramHeader::goodbye | (answers ? DatagramHeader::wants_ack : 0));
        peer.departed = !answers;
    }
}

}  // namespace godwit::verbs
