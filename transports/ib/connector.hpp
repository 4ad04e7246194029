#pragma once

#include <deque>
#include <map>

#include "transports/ib/fabric.hpp"
#include "transports/ib/rail.hpp"

namespace godwit::ib {

// What one side tells the other of its connection.
struct Offer {
    struct Lane {
        Path path;  // as the receiver sees it
        std::uint32_t queue_pair = 0;
        std::uint32_t scratch_key = 0;
        std::uint64_t scratch_address = 0;
    };

    std::uint16_t slot = 0;
    std::uint16_t lane_count = 0;
    std::uint16_t reads = 0;
    std::uint8_t insists = 0;      // the sender has no better transport, so the bound must give
    std::uint8_t wants_reply = 0;  // the sender does not know yet that the receiver is connected
    std::array<Lane, max_ports> lanes{};

    // Nothing if it is malformed, for a process with this many ports.
    static std::optional<Offer> decode(Bytes body, std::size_t ports);
};

// One queue pair to a peer.
struct Lane {
    Rail* rail = nullptr;
    Port* port = nullptr;
    QueuePair queue;
    Path there;
    Path back;
    Offer::Lane remote;
    std::uint32_t target = 0;  // what the peer sends to
    std::uint64_t peer_token = 0;
};

// Serves both directions. Once it is connected, only the atomic members change, until release.
struct Connection : Pinned {
    Contact contact;
    std::uint16_t slot = 0;
    std::uint16_t peer_slot = 0;
    std::vector<Lane> lanes;            // the first carries packets; none after a failed set-up
    std::optional<PinnedMemory> spare;  // one buffer that no other peer can tie up
    bool connected = false;
    bool insists = false;
    std::optional<std::string> refusal;   // why it failed; empty if the peer merely declined
    std::atomic<bool> confirmed = false;  // the peer is connected too
    std::atomic<bool> departed = false;   // the peer has shut down in good order
};

// Sets up RC connections over the control plane.
//
// A side that is not yet connected sends `request`; one that is sends `accept`. Both carry an Offer
// and may be repeated at will. When requests cross, the higher process starts again on the lower
// one's routes, and the lower one only repeats its request. So no queue pair that a peer has
// connected to is ever replaced.
class Connector final : ControlClient {
public:
    using MakeRail = std::function<std::unique_ptr<Rail>(Device&)>;

    // `alert` is called, on any thread, when there is news, a departure or a failure, and every few
    // seconds once there is a connection.
    Connector(Fabric& fabric, std::vector<Port*> ports, MakeRail make_rail,
              std::function<void()> alert);
    ~Connector();

    const Address& address() const { return address_; }
    // What a queue pair on the nearest port is granted.
    std::uint32_t max_inline() const { return max_inline_; }

    Reach reach(ProcessId peer, const Address& theirs);
    // Returns when both sides are connected. Fails if the peer is at its bound; reach is then
    // reluctant, and a second call insists.
    Connection& connect(ProcessId peer, const Address& theirs);

    // Those that have become connected since the last call.
    std::vector<Connection*> take_news();
    // The slots of connected peers that have departed since the last call.
    std::vector<std::uint16_t> take_departures();
    // True once every few seconds.
    bool take_tick() { return tick_due_.exchange(false); }
    // A peer's goodbye can be overtaken by the error that its leaving causes, so this waits a
    // little.
    bool has_departed(const Connection& connection);
    // Destroys the queue pairs of a peer that has departed.
    void release(Connection& connection);

private:
    struct RailUse {
        std::unique_ptr<Rail> rail;
        std::size_t queue_pairs = 0;
    };

    void on_message(const Contact& sender, std::uint32_t type, Bytes body) override;
    Milliseconds serve() override;
    void on_request(const Contact& sender, const Offer& offer, Connection* connection);
    void on_goodbye(std::uint32_t type, Connection& connection);
    void say_goodbye();
    void on_accept(const Offer& offer, Connection& connection);

    Connection* find(ProcessId peer);
    // Pooled connections cost the adapter nothing, so pml_godwit_rc_peers does not count them.
    bool pooled() const { return rails_.front().rail->pooled(); }
    bool is_reluctant(ProcessId peer);
    // For a peer that has no connection, or one without lanes.
    Connection& start_over(const Contact& contact);
    void prepare(ProcessId peer, const Address& theirs, ControlPlane::Lock& lock);
    // With an offer, it also joins. After an Error the connection has no lanes.
    void build_lanes(Connection& connection, std::span<const Route> routes,
                     const Offer* offer = nullptr);
    void add_lane(Connection& connection, const Route& route);
    void drop_lanes(Connection& connection);
    RailUse& rail_with_room(Device& device);
    std::uint32_t try_inline_size();
    void join(Connection& connection, const Offer& offer);
    void send_offer(const Connection& connection);

    Fabric& fabric_;
    ControlPlane& control_;
    ProcessId self_;
    std::vector<Port*> ports_;
    MakeRail make_rail_;
    std::function<void()> alert_;
    std::deque<RailUse> rails_;
    std::uint32_t max_inline_;
    std::deque<Connection> connections_;  // by slot
    std::map<ProcessId, Connection*> by_peer_;
    std::vector<Connection*> news_;
    std::vector<std::uint16_t> departures_;
    std::chrono::steady_clock::time_point next_tick_;
    std::atomic<bool> tick_due_ = false;
    Address address_;
    ControlPlane::Enrolment enrolment_{control_, *this};
};

}  // namespace godwit::ib
