#include "transports/ib/connector.hpp"

#include <algorithm>
#include <limits>

namespace godwit::ib {
namespace {

enum ConnectorMessage : std::uint8_t { request, accept, refuse, goodbye, goodbye_heard };

static_assert(std::has_unique_object_representations_v<Offer> && sizeof(Offer) <= max_control_body);

constexpr std::size_t most_slots = std::numeric_limits<std::uint16_t>::max();
constexpr Milliseconds tick(2000);
// Within a job nobody acknowledges a goodbye: the peer is in MPI_Finalize too, and hardly needs it.
constexpr int goodbyes = 3;

std::uint8_t common_read_depth(const Connection& connection) {
    std::uint8_t depth = std::numeric_limits<std::uint8_t>::max();
    for (const Lane& lane : connection.lanes) {
        if (lane.there.only_reads != 0) return 1;
        depth = std::min(depth, read_depth(lane.port->device()));
    }
    return depth;
}

std::vector<Route> routes_of(const Offer& offer) {
    std::vector<Route> routes(offer.lane_count);
    for (std::size_t i = 0; i < routes.size(); ++i) routes[i].there = offer.lanes[i].path;
    return routes;
}

}  // namespace

std::optional<Offer> Offer::decode(Bytes body, std::size_t ports) {
    if (body.size() != sizeof(Offer)) return std::nullopt;
    const auto offer = take<Offer>(body);
    const bool valid =
        offer.lane_count > 0 && offer.lane_count <= max_ports &&
        std::ranges::all_of(std::span(offer.lanes).first(offer.lane_count),
                            [&](const Lane& lane) { return lane.path.valid(ports); });
    return valid ? std::optional(offer) : std::nullopt;
}

Connector::Connector(Fabric& fabric, std::vector<Port*> ports, MakeRail make_rail,
                     std::function<void()> alert)
    : fabric_(fabric),
      control_(fabric.control()),
      self_(fabric.host().job().self),
      ports_(std::move(ports)),
      make_rail_(std::move(make_rail)),
      alert_(std::move(alert)),
      max_inline_(try_inline_size()) {
    address_ = fabric_.address(ports_, enrolment_.service());
}

Connector::~Connector() {
    try {
        say_goodbye();
    } catch (const Error&) {
        // Ignored: the peers then learn of it as of any death.
    }
}

void Connector::say_goodbye() {
    const auto must_hear = [this](const Connection& connection) {
        return connection.connected && !connection.departed &&
               connection.contact.process.job != self_.job;
    };
    const auto all_have_heard = [&] { return std::ranges::none_of(connections_, must_hear); };
    ControlPlane::Lock lock = control_.lock();
    for (int round = 0; round < goodbyes_to_other_jobs && !control_.failed(); ++round) {
        if (round >= goodbyes && control_.await(lock, between_goodbyes, all_have_heard)) break;
        for (const Connection& connection : connections_) {
            if (round < goodbyes ? !connection.departed : must_hear(connection))
                control_.send(*this, connection.contact, goodbye);
        }
    }
    control_.drain();
}

std::uint32_t Connector::try_inline_size() {
    Port& port = *ports_.front();
    return rail_with_room(port.device()).rail->create_reliable(port).max_inline;
}

Connection* Connector::find(ProcessId peer) {
    const auto found = by_peer_.find(peer);
    return found == by_peer_.end() ? nullptr : found->second;
}

bool Connector::is_reluctant(ProcessId peer) {
    const Connection* connection = find(peer);
    const PeerTally& tally = fabric_.rc_tally();
    if (pooled()) return false;
    // Even if the peer has connected since: only a reluctant transport is tried a second time.
    if (tally.declined.contains(peer)) return true;
    const bool connected = connection != nullptr && connection->connected;
    return !connected && tally.connections >= fabric_.settings().rc_peers;
}

Reach Connector::reach(ProcessId peer, const Address& theirs) {
    Reach result = reach_between(address_, theirs);
    const ControlPlane::Lock lock = control_.lock();
    if (result.verdict != Reach::Verdict::yes) return result;
    if (connections_.size() == most_slots && find(peer) == nullptr) {
        return {Reach::Verdict::no, concat("this rank has had ", most_slots, " connections")};
    }
    if (!is_reluctant(peer)) return result;
    return {Reach::Verdict::reluctantly,
            fabric_.rc_tally().declined.contains(peer)
                ? "the peer has all the connections that pml_godwit_rc_peers allows"
                : "this rank has all the connections that pml_godwit_rc_peers allows"};
}

// Makes sure that there are lanes to offer, unless the peer has left.
void Connector::prepare(ProcessId peer, const Address& theirs, ControlPlane::Lock& lock) {
    const auto prepared = [&] {
        const Connection* known = find(peer);
        return known != nullptr && (!known->lanes.empty() || known->departed);
    };
    if (prepared()) return;
    lock.unlock();
    const std::vector<Route> routes =
        with_read_lanes(fabric_.router().find(peer, address_, theirs, max_ports));
    lock.lock();
    if (prepared()) return;
    Connection& connection = start_over(Contact::of(peer, theirs, routes.front()));
    try {
        build_lanes(connection, routes);
    } catch (const Error&) {
        if (!fabric_.cache().evict_all()) throw;
        build_lanes(connection, routes);
    }
}

Connection& Connector::connect(ProcessId peer, const Address& theirs) {
    ControlPlane::Lock lock = control_.lock();
    const bool insists = is_reluctant(peer);
    prepare(peer, theirs, lock);
    Connection& connection = *find(peer);
    connection.insists = insists;
    connection.refusal.reset();
    // While the lock is free, a request from the peer can replace the route, or drop the lanes.
    const auto ask = [&] {
        const Path there = connection.contact.there;
        if (control_.resolve(lock, there) && !connection.lanes.empty()) send_offer(connection);
    };
    control_.ask_until(lock, connection.contact, ask, [&] {
        return connection.confirmed || connection.departed || connection.refusal;
    });

    if (connection.confirmed || (connection.departed && connection.connected)) return connection;
    if (connection.departed) fail("the peer has shut down");
    if (!connection.refusal->empty()) fail(*connection.refusal);
    fabric_.rc_tally().declined.insert(peer);
    fail("the peer has all the connections that pml_godwit_rc_peers allows");
}

std::vector<Connection*> Connector::take_news() {
    const ControlPlane::Lock lock = control_.lock();
    return std::exchange(news_, {});
}

std::vector<std::uint16_t> Connector::take_departures() {
    const ControlPlane::Lock lock = control_.lock();
    return std::exchange(departures_, {});
}

bool Connector::has_departed(const Connection& connection) {
    ControlPlane::Lock lock = control_.lock();
    return control_.await(lock, Milliseconds(1000), [&] { return connection.departed.load(); });
}

void Connector::release(Connection& connection) {
    const ControlPlane::Lock lock = control_.lock();
    drop_lanes(connection);
}

void Connector::on_message(const Contact& sender, std::uint32_t type, Bytes body) {
    Connection* connection = find(sender.process);
    if (connection != nullptr) {
        if (connection->contact.token != sender.token) return;
        if (type == goodbye || type == goodbye_heard) return on_goodbye(type, *connection);
        if (connection->departed) return;
    }
    const std::optional<Offer> offer = Offer::decode(body, ports_.back()->index() + 1U);
    if (type == request && offer) on_request(sender, *offer, connection);
    if (connection == nullptr) return;

    if (type == accept && offer) {
        on_accept(*offer, *connection);
    } else if (type == refuse && !connection->connected) {
        // A plain no can be the late answer to a request that did not insist yet.
        if (body.empty() && connection->insists) return;
        const std::string reason(reinterpret_cast<const char*>(body.data()), body.size());
        connection->refusal = reason.empty() ? "" : "the peer " + reason;
    }
}

// An acknowledgement parts the two just as well.
void Connector::on_goodbye(std::uint32_t type, Connection& connection) {
    if (!connection.departed.exchange(true) && connection.connected)
        departures_.push_back(connection.slot);
    alert_();
    if (type == goodbye && connection.contact.process.job != self_.job)
        control_.send(*this, connection.contact, goodbye_heard);
}

void Connector::on_request(const Contact& sender, const Offer& offer, Connection* connection) {
    try {
        const bool unbuilt = connection == nullptr || connection->lanes.empty();
        if (unbuilt && is_reluctant(sender.process) && offer.insists == 0) {
            control_.send(*this, sender, refuse);
            return;
        }
        if (unbuilt) connection = &start_over(sender);
        if (unbuilt || (!connection->connected && sender.process < self_)) {
            build_lanes(*connection, routes_of(offer), &offer);
        }
        send_offer(*connection);
    } catch (const Error& error) {
        if (connection != nullptr) connection->refusal = concat("this rank ", error.what());
        control_.send(*this, sender, refuse,
                      std::as_bytes(std::span(std::string_view(error.what()))));
    }
}

void Connector::on_accept(const Offer& offer, Connection& connection) {
    if (offer.lane_count != connection.lanes.size()) return;
    if (!connection.connected) join(connection, offer);
    connection.confirmed = true;
    if (offer.wants_reply != 0) send_offer(connection);
}

Milliseconds Connector::serve() {
    if (control_.failed()) alert_();
    if (connections_.empty() || control_.failed()) return Milliseconds::max();
    const auto now = std::chrono::steady_clock::now();
    if (now >= next_tick_) {
        next_tick_ = now + std::min(tick, fabric_.settings().peer_timeout / 4);
        for (const Connection& connection : connections_) {
            if (connection.connected && !connection.confirmed && !connection.departed) {
                send_offer(connection);
            }
        }
        tick_due_ = true;
        alert_();
    }
    return std::chrono::ceil<Milliseconds>(next_tick_ - now);
}

Connection& Connector::start_over(const Contact& contact) {
    Connection* connection = find(contact.process);
    if (connection == nullptr) {
        if (connections_.size() == most_slots) fail("has had ", most_slots, " connections");
        connection = by_peer_[contact.process] = &connections_.emplace_back();
        connection->slot = static_cast<std::uint16_t>(connections_.size() - 1);
    }
    connection->contact = contact;
    return *connection;
}

void Connector::build_lanes(Connection& connection, std::span<const Route> routes,
                            const Offer* offer) {
    drop_lanes(connection);
    try {
        for (const Route& route : routes) add_lane(connection, route);
        if (!pooled()) {
            connection.spare.emplace(connection.lanes.front().port->device().domain(),
                                     rail_buffer_bytes);
        }
        if (offer != nullptr) join(connection, *offer);
    } catch (const Error&) {
        drop_lanes(connection);
        throw;
    }
}

void Connector::add_lane(Connection& connection, const Route& route) {
    const auto port = std::ranges::find(ports_, route.there.port, &Port::index);
    if (port == ports_.end()) fail("does not use the port that it was asked to");
    RailUse& use = rail_with_room((*port)->device());
    Lane& lane = connection.lanes.emplace_back(
        Lane{use.rail.get(), *port, use.rail->create_reliable(**port), route.there, route.back});
    ++use.queue_pairs;
    if (!pooled() && connection.lanes.size() == 1) ++fabric_.rc_tally().connections;
    lane.target = use.rail->target(lane, control_.token());
}

void Connector::drop_lanes(Connection& connection) {
    for (const Lane& lane : connection.lanes) {
        for (RailUse& use : rails_) use.queue_pairs -= use.rail.get() == lane.rail ? 1 : 0;
    }
    if (!pooled() && !connection.lanes.empty()) --fabric_.rc_tally().connections;
    connection.lanes.clear();
    connection.spare.reset();
}

Connector::RailUse& Connector::rail_with_room(Device& device) {
    for (RailUse& use : rails_) {
        if (&use.rail->device() == &device &&
            (pooled() || use.queue_pairs < use.rail->max_queue_pairs()))
            return use;
    }
    std::unique_ptr<Rail> rail = make_rail_(device);
    rail->start();
    return rails_.emplace_back(RailUse{std::move(rail)});
}

void Connector::join(Connection& connection, const Offer& offer) {
    const auto reads =
        static_cast<std::uint8_t>(std::min<unsigned>(offer.reads, common_read_depth(connection)));
    // Packets of an earlier job that had the same queue numbers then fall outside the window.
    const auto first_psn =
        static_cast<std::uint32_t>((control_.token() + connection.contact.token) >> 40);
    for (std::size_t i = 0; i < connection.lanes.size(); ++i) {
        Lane& lane = connection.lanes[i];
        lane.remote = offer.lanes[i];
        lane.peer_token = connection.contact.token;
        if (pooled()) continue;
        connect_reliable(*lane.queue.handle, *lane.port,
                         {lane.there, lane.remote.queue_pair, reads, first_psn});
    }
    connection.peer_slot = offer.slot;
    connection.connected = true;
    connection.refusal.reset();
    news_.push_back(&connection);
    alert_();
}

void Connector::send_offer(const Connection& connection) {
    Offer offer{.slot = connection.slot,
                .lane_count = static_cast<std::uint16_t>(connection.lanes.size()),
                .reads = common_read_depth(connection),
                .insists = static_cast<std::uint8_t>(connection.insists),
                .wants_reply = static_cast<std::uint8_t>(!connection.confirmed)};
    for (std::size_t i = 0; i < connection.lanes.size(); ++i) {
        const Lane& lane = connection.lanes[i];
        const PinnedMemory& scratch = lane.port->device().scratch();
        // An accept's paths are not used, but must pass as well formed.
        offer.lanes[i] = {connection.connected ? Path{.mtu = lane.there.mtu} : lane.back,
                          lane.target, scratch.remote_key(),
                          reinterpret_cast<std::uintptr_t>(scratch.data())};
    }
    control_.send(*this, connection.contact, connection.connected ? accept : request,
                  bytes_of(offer));
}

}  // namespace godwit::ib
