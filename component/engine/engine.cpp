#include "component/engine/engine.hpp"

namespace godwit {
namespace {

void drop_unexpected(Communicator& communicator) {
    for (Matcher& matcher : communicator.matchers) {
        matcher.unexpected.for_each([&](Message& message) {
            matcher.unexpected.erase(message);
            message.receiver->drop(message);
        });
    }
}

}  // namespace

Engine::Engine(Runtime& runtime, const Job& job, Parameters parameters,
               std::span<const TransportInfo> transports, const MemoryMode& offer)
    : job_(job),
      parameters_(std::move(parameters)),
      commons_{.runtime = runtime,
               .settings = {parameters_, transports},
               .budget = {commons_.settings.unexpected_limit, job.ranks}},
      lanes_(open_lanes(transports, commons_.settings, *this, offer)) {
    for (const Lane& lane : lanes_) {
        if (lane.transport) open_.push_back(lane.transport.get());
    }
}

// Regions go before their transports, and inboxes after them.
Engine::~Engine() {
    commons_.communicators.for_each(drop_unexpected);
    for (auto& [id, other] : peers_) {
        other.sender.abandon();
        other.receiver.abandon();
    }
}

Blob Engine::address() const {
    Address address{.terms = commons_.budget.terms()};
    for (const Lane& lane : lanes_) {
        if (lane.transport)
            address.transports.emplace_back(lane.info->name, lane.transport->address());
    }
    return address.encode();
}

void Engine::warn(const std::string& text) {
    commons_.runtime.say_once("warning: " + text,
                              concat("warning from ", describe(job_.self), ": ", text));
}

Communicator& Engine::add_communicator(ContextId context, Rank own_rank, std::size_t remote_size,
                                       void* handle) {
    Communicator& communicator = commons_.communicators[context];
    communicator.origin.rank = own_rank;
    communicator.remote_size = remote_size;
    communicator.handle = handle;
    return communicator;
}

void Engine::remove_communicator(Communicator& communicator) {
    drop_unexpected(communicator);
    commons_.communicators.erase(communicator.origin.context);
}

Peer& Engine::peer(ProcessId id) {
    return peers_.try_emplace(id, commons_, id, id.job == job_.self.job).first->second;
}

Peer& Engine::resolve(Communicator& communicator, Rank destination) {
    const auto index = static_cast<std::uint32_t>(destination);
    if (index >= communicator.remote_size) {
        fail("a send names rank ", static_cast<int>(destination), " of a communicator with ",
             communicator.remote_size);
    }
    Peer& found = peer(commons_.runtime.member(communicator.handle, destination));
    connect(found);
    if (index >= communicator.peers.size()) communicator.peers.resize(index + 1);
    communicator.peers[index] = &found;
    return found;
}

void Engine::connect(Peer& peer) {
    if (peer.route.channel != nullptr) return;
    end_any_loan();
    peer.route = choose_route(lanes_, commons_.settings, commons_.runtime, job_.self, peer.id);
    peer.sender.open();
}

void Engine::end_loan() {
    const Loan loan = std::exchange(commons_.loan, {});
    loan.message->keep(loan.bytes, commons_.payloads);
}

void Engine::end_trade() {
    end_any_loan();
    Trade& trade = commons_.trade;
    if (static_cast<Peer*>(trade.outlet)->sender.sources().take_up(trade)) trade = {};
    trade.give_up();
}

void Engine::advance(Peer& peer, Caller caller) {
    end_any_loan();
    connect(peer);
    peer.advance(caller);
}

unsigned Engine::advance_peers(Caller caller) {
    const unsigned before = commons_.events;
    if (commons_.trade.outlet != nullptr) end_trade();
    commons_.awake.for_each([&](Outlet& outlet) { advance(static_cast<Peer&>(outlet), caller); });
    return commons_.events - before;
}

void Engine::start(Communicator& communicator, Rank destination, Send& send) {
    end_any_loan();
    send.origin = communicator.origin;
    Peer& target = peer_at(communicator, destination);
    if (target.id == job_.self && target.hand_over(communicator, send)) return;
    // The credit or the room that it lacks may have arrived already.
    if (!target.sender.start(send)) progress();
}

void Engine::start(Communicator& communicator, Rank destination, Cancel& cancel) {
    cancel.origin = communicator.origin;
    peer_at(communicator, destination).sender.start(cancel);
    advance_peers();
}

bool Engine::cancel(Receive& receive) {
    if (receive.stamp == Receive::not_posted) return false;
    receive.communicator->matcher(receive.pattern.tag).posted.erase(receive);
    return true;
}

}  // namespace godwit
