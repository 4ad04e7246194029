// What a corrupt peer could publish, or send over UD, RC or the control plane.
#include "tests/fuzz/targets.hpp"
#include "tests/support/fake_transport.hpp"
#include "tests/support/require.hpp"
#include "tests/support/test_host.hpp"
#include "transports/verbs/data_path.hpp"
#include "transports/verbs/ud_protocol.hpp"

namespace godwit::test {
namespace {

using verbs::UdProtocol;

// A process with one port, whose datagrams wait in `outgoing`.
class UdEnd final : Host, verbs::Wire, Inbox {
public:
    explicit UdEnd(std::uint32_t rank) : job_{{1, rank}}, token_(0x1234'0000'0000'0001 << rank) {}

    void send_to(const UdEnd& other) {
        const ib::Path path{.mtu = IBV_MTU_4096};
        verbs::UdPeer* peer = protocol.find(other.job_.self);
        if (peer == nullptr) {
            peer = &protocol.introduce(other.job_.self, other.token_, {path, path}, handle_);
        }
        const std::size_t longest = verbs::datagram_payload(peer->mtu);
        const MutableBytes room = protocol.reserve(*peer, longest);
        if (room.empty()) return;
        room[longest - 1] = {};
        protocol.commit(*peer, {}, 8);
    }

private:
    const Job& job() const override { return job_; }
    const Parameters& parameters() const override { return parameters_; }
    Inbox& inbox(ProcessId /*peer*/) override { return *this; }
    std::string describe(ProcessId /*peer*/) override { return {}; }
    void warn(const std::string& /*text*/) override {}
    bool deliver(Label /*label*/, Bytes payload) override {
        received.push_back(blob_of(payload));
        return true;
    }

    std::size_t ports() const override { return 1; }
    std::uint32_t queue_number(std::uint8_t /*port*/) const override { return 0; }
    ibv_ah* resolve(const ib::Path& /*path*/) override { return &handle_; }
    std::uint32_t room(std::uint8_t port) override {
        require(port < ports(), "there is no such port");
        return 32;
    }
    void send(std::uint8_t /*port*/, const ib::Destination& /*to*/,
              const verbs::DatagramHeader& header, Bytes body, ProcessId /*peer*/) override {
        outgoing.emplace_back(blob_of(bytes_of(header))).append_range(body);
    }

    Job job_;
    std::uint64_t token_;
    Parameters parameters_;
    ib::Counters counters_;
    ibv_ah handle_{};

public:
    UdProtocol protocol{*this, *this, token_, std::chrono::seconds(20), counters_};
    std::deque<Blob> outgoing;
    std::vector<Blob> received;
};

// rc_verbs as the victim, and the parts of a peer that sends it whatever it likes.
class Encounter {
public:
    // As in connector.cpp and router.cpp.
    enum Type : std::uint8_t { request, accept, refuse, goodbye, ping = 0 };
    static constexpr ProcessId rogue_id{1, 1};

    TestHost victim{transport_named("rc_verbs"), {{1, 2}}, {}};
    const ib::Address victim_address = ib::Address::decode(victim.transport().address());

protected:
    FakeNetwork network_;
    TestHost rogue_{network_.info(), {rogue_id}, {}};
    std::shared_ptr<ib::Fabric> fabric_ = ib::Fabric::of(rogue_);
    std::vector<ib::Port*> ports_{&fabric_->port(0)};
    ib::Counters counters_;
};

// Speaks the control plane's protocol through a queue of its own.
class RogueConnector : public Encounter {
public:
    RogueConnector() {
        address.token = token;
        address.ports.front().control_queue = queue_.number();
        route_ = ib::possible_routes(address, victim_address).front();
        queue_.signal_all();
    }

    Blob message(Type type, Bytes body, std::uint32_t service,
                 std::uint32_t own_service = 0) const {
        Blob packet = blob_of(bytes_of(ib::ControlHeader{
            victim_address.token,
            service,
            type,
            {token, rogue_id, queue_.number(), own_service, route_.back, route_.there}}));
        packet.append_range(body);
        return packet;
    }

    Blob offer(Type type) const {
        ib::Offer offer{.lane_count = 1, .reads = 1, .wants_reply = 1};
        offer.lanes.fill({.path = route_.back, .queue_pair = queue_.number()});
        return message(type, bytes_of(offer), victim_address.service);
    }

    void send(const std::vector<Blob>& packets) {
        for (const Bytes packet : packets) {
            require(queue_.await_room(), "the rogue's queue has failed");
            queue_.send({ports_.front()->handle(route_.there), route_.control_queue,
                         ib::queue_key(victim_address.token)},
                        packet.first(std::min(packet.size(), ib::control_packet)), {});
        }
    }

    void await_message_for(std::uint32_t own_service) {
        bool came = false;
        poll_until({}, "a control message", [&] {
            queue_.receive([&](Bytes packet) {
                came |= take<ib::ControlHeader>(packet).service == own_service;
            });
            return came;
        });
    }

    // The router answers once all that came before has been dealt with.
    void await_victim() {
        constexpr std::uint32_t mark = 0x6d61726b;
        send({message(ping, {}, 0, mark)});
        await_message_for(mark);
        victim.poll();
    }

    static constexpr std::uint64_t token = 77;
    ib::Address address = fabric_->address(ports_, 0);

private:
    ib::DatagramQueue queue_{
        *ports_.front(), ib::queue_key(token), {ib::control_packet, 64, 64}, counters_};
    ib::Route route_;
};

// Has an honest connection, on which it writes its own headers.
class RogueSender : public Encounter {
public:
    void send(Bytes packet) {
        packet = packet.first(std::min(packet.size(), ib::rail_buffer_bytes - used_));
        std::byte* const room =
            connection_.spare->data() + std::exchange(used_, used_ + packet.size());
        std::ranges::copy(packet, room);
        sender.send({room, connection_.spare->local_key()}, packet.size(), false);
    }

    std::uint16_t slot() const { return connection_.peer_slot; }

private:
    ib::Connector connector_{*fabric_, ports_,
                             [this](ib::Device& device) {
                                 return std::make_unique<verbs::DataPath::Rail>(device, counters_);
                             },
                             [] {}};
    ib::Connection& connection_ = connector_.connect(victim.id(), victim_address);
    std::size_t used_ = 0;

public:
    verbs::DataPath::Sender sender{
        static_cast<verbs::DataPath::Rail&>(*connection_.lanes.front().rail),
        connection_.lanes.front()};
};

}  // namespace

void fuzz_rdma_addresses(Damage& damage) {
    const ib::PortAddress port{.pkey = 0xffff, .mtu = IBV_MTU_4096, .gid_count = 4};
    const ib::Address own{.ports = {port, port}};
    const Blob encoded = damage(own.encode());
    const ib::Address peer = ib::Address::decode(encoded);
    require(peer.encode() == encoded, "an address changed in decoding");
    require(!ib::explain_no_route(own, peer).empty(), "no explanation");
    for (const ib::Route& route : ib::parallel_routes(ib::possible_routes(own, peer), 2)) {
        require(route.there.valid(ib::max_ports) && route.back.valid(ib::max_ports), "a bad route");
    }
}

// A loss and a pause bring out gaps, repairs and acknowledgements. In one variant the ranks
// compute.
void fuzz_datagrams(Damage& damage) {
    const auto caller = static_cast<UdProtocol::Caller>(damage.variant() % 2 == 0);
    std::array<UdEnd, 2> ends{UdEnd(0), UdEnd(1)};
    const auto carry = [&] {
        for (const std::size_t from : {0, 1, 0, 1}) {
            for (const Blob& packet : std::exchange(ends.at(from).outgoing, {})) {
                for (const Blob& copy : damage.copies(packet, packet.size())) {
                    ends.at(1 - from).protocol.receive(copy, caller);
                }
            }
        }
    };
    for (int count = 0; count < 3; ++count) ends[0].send_to(ends[1]);
    ends[0].outgoing.erase(ends[0].outgoing.begin() + 2);
    carry();
    ends[1].send_to(ends[0]);
    for (int round = 0; round < 3; ++round) {
        carry();
        for (UdEnd& end : ends) {
            end.protocol.deliver_backlog();
            end.protocol.advance(std::chrono::milliseconds(20), caller);
        }
    }
    ends[0].protocol.say_goodbye([](std::uint8_t) { return true; });
    carry();
    require(damage.any() || (ends[0].received.size() == 1 && ends[1].received.size() == 3),
            "an honest datagram was lost");
}

// The rogue calls the victim, answers its call, or calls at the same time.
void fuzz_connecting(Damage& damage) {
    RogueConnector rogue;
    const std::uint32_t service = rogue.victim_address.service;
    const Blob farewell = rogue.message(Encounter::goodbye, {}, service);
    const auto send = [&](const Blob& packet, std::size_t header_bytes) {
        rogue.send(damage.copies(packet, header_bytes));
    };
    // The lanes after the first are like it.
    constexpr std::size_t offer_bytes =
        sizeof(ib::ControlHeader) + offsetof(ib::Offer, lanes) + sizeof(ib::Offer::Lane);
    if (damage.variant() % 3 == 0) {
        send(rogue.offer(Encounter::request), offer_bytes);
        send(rogue.offer(Encounter::accept), 0);
        rogue.await_victim();
        require(damage.any() || rogue.victim.transport().needs_poll(), "no connection was made");
        send(farewell, 0);
    } else {
        const std::jthread answer([&] {
            rogue.await_message_for(0);
            if (damage.variant() % 3 == 2) send(rogue.offer(Encounter::request), offer_bytes);
            send(rogue.offer(Encounter::accept), damage.variant() % 3 == 1 ? offer_bytes : 0);
            send(rogue.message(Encounter::refuse, pattern(0, 20), service), 0);
            rogue.send({farewell});
        });
        rogue.victim.transport().connect(Encounter::rogue_id, rogue.address.encode());
    }
    rogue.await_victim();
}

void fuzz_connection(Damage& damage) {
    RogueSender rogue;
    Blob packet = blob_of(bytes_of(ib::PacketHeader{.slot = rogue.slot()}));
    for (const Blob& copy : damage.copies(packet, packet.size())) rogue.send(copy);
    rogue.sender.send_immediate(damage.value(std::uint32_t{rogue.slot()} << 8), false);
    // No damage can make a packet look like this one.
    const Bytes last = pattern(1, 200);
    rogue.sender.send_inline({.slot = rogue.slot()}, last, false);
    rogue.sender.ring();
    const std::deque<Packet>& received = rogue.victim.received_from(Encounter::rogue_id);
    poll_until({&rogue.victim}, "the last packet",
               [&] { return !received.empty() && same_bytes(received.back().payload, last); });
}

}  // namespace godwit::test
