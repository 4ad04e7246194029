#pragma once

#include <deque>
#include <list>
#include <map>
#include <unordered_map>

#include "base/intrusive_list.hpp"
#include "transports/verbs/ud_wire.hpp"

namespace godwit::verbs {

using ib::Milliseconds;

// A packet is kept here, in ordinary memory, until it is acknowledged. Each transmission copies it,
// so no adapter ever reads a buffer that an acknowledgement has freed.
struct Outgoing {
    Blob storage;
    std::uint32_t length = 0;
    Label label;
};

// All that a rank keeps about an idle peer. It is linked while a timer runs for it.
struct UdPeer : Link<> {
    ProcessId id;
    ib::Destination destination;
    std::unique_ptr<Hello> hello;  // until something shows that the peer knows us
    Inbox* inbox = nullptr;
    std::list<Outgoing> unacked;
    std::uint32_t acked = first_sequence;     // the sequence number of the first in `unacked`
    std::uint32_t expected = first_sequence;  // of the next packet from the peer
    std::uint32_t silent_ms = 0;              // for how long an answer has been due
    std::uint16_t resend_in_ms = 0;
    std::uint16_t backlog = 0;  // packets that wait for the owner to poll
    std::uint16_t check = 0;
    std::uint8_t port = 0;
    std::uint8_t mtu = 0;
    std::uint8_t window = 0;
    std::uint8_t unasked = 0;  // packets sent since the last that wanted an acknowledgement
    std::uint8_t early = 0;    // packets held because an earlier one is missing
    std::uint8_t timeouts = 0;
    std::uint8_t ack_in_steps = 0;  // of the timer; 0 if no acknowledgement is owed
    bool timed : 1 = false;         // in the list
    bool repaired : 1 = false;      // the first unacknowledged packet has been sent again
    bool refused : 1 = false;       // a packet was dropped because the backlog was full
    bool heard : 1 = false;         // since the last round of probes
    bool probed : 1 = false;        // an answer to a probe is due
    bool departed : 1 = false;
};

// Makes datagrams reliable and ordered: a sliding window with cumulative acknowledgements. A
// receiver holds early packets and names the gap, and the sender fills just that. A timeout sends
// only the newest packet again, whose answer names any gap. Calls must not overlap.
class UdProtocol : Pinned {
public:
    static constexpr std::uint8_t max_window = 240;
    static constexpr Milliseconds timer_step{10};
    // Counted from the last packet of a burst, so that a reply has time to carry it.
    static constexpr std::uint8_t ack_delay_steps = 3;
    static constexpr std::uint16_t first_timeout_ms = 60;
    static constexpr std::uint16_t longest_timeout_ms = 500;
    static constexpr std::uint16_t max_peer_backlog = 1024;
    // Each for all peers together.
    static constexpr std::size_t max_unacked_bytes = 8 * MiB;
    static constexpr std::size_t max_stored_bytes = 8 * MiB;

    // Only the owner's thread may touch the Host and its inboxes.
    enum class Caller : bool { service, owner };

    UdProtocol(Host& host, Wire& wire, std::uint64_t token, Milliseconds peer_timeout,
               ib::Counters& counters);

    UdPeer* find(ProcessId id);
    std::size_t peers() const { return peers_.size(); }
    // For a peer that find does not know.
    UdPeer& introduce(ProcessId id, std::uint64_t token, const ib::Route& route, ibv_ah& handle);

    // As in Channel, for up to datagram_payload(peer.mtu) bytes.
    MutableBytes reserve(UdPeer& peer, std::size_t most);
    void commit(UdPeer& peer, Label label, std::size_t length);

    // Takes any bytes at all. The service thread's packets wait in the backlog.
    void receive(Bytes packet, Caller caller);
    bool has_backlog() const { return !backlog_.empty() || !refused_.empty(); }
    // For the owner's thread. Delivers a bounded number of packets, and counts them.
    unsigned deliver_backlog();

    // Runs the timers. The owner also probes idle peers, since it may be waiting for them.
    void advance(Milliseconds elapsed, Caller caller);
    bool has_timers() const { return !timed_.empty(); }
    // The first peer that stayed silent for the whole timeout.
    const UdPeer* lost() const { return lost_; }
    // One that has not left, if there is any.
    const UdPeer* any_peer_on(std::uint8_t port) const;

    // From now on, packets that would be delivered are dropped.
    void begin_leaving() { leaving_ = true; }
    bool awaits_other_jobs() const;
    // Whether `say_goodbye` is worth repeating.
    bool owes_goodbye() const;
    // `await_room` takes a port, and gives false if there will be none.
    void say_goodbye(const std::function<bool(std::uint8_t)>& await_room);

private:
    struct Stored {
        UdPeer* peer;
        Label label;
        Blob payload;
    };

    // ud_protocol.cpp
    UdPeer& add_peer(ProcessId id, std::uint64_t token, const ib::Path& path, std::uint32_t queue,
                     ibv_ah& handle);
    void start_timer(UdPeer& peer);
    void run_timers(UdPeer& peer, std::uint16_t elapsed_ms);
    void probe_idle_peers();

    // ud_send.cpp
    void transmit(UdPeer& peer, DatagramHeader header, Bytes body);
    void transmit(UdPeer& peer, const Outgoing& packet, std::uint32_t sequence, bool wants_ack);
    bool send_control(UdPeer& peer, std::uint8_t flags, std::uint32_t missing = 0);
    void await_answer(UdPeer& peer);
    void on_ack(UdPeer& peer, std::uint32_t ack, std::uint32_t missing);
    void retire(UdPeer& peer, std::size_t count);
    void repair(UdPeer& peer, std::size_t missing);
    void on_timeout(UdPeer& peer);
    std::list<Outgoing>& free_list(std::size_t bytes);

    // ud_receive.cpp
    UdPeer* on_hello(ProcessId source, Bytes body);
    void on_data(UdPeer& peer, const DatagramHeader& header, Bytes payload, Caller caller);
    bool accept(UdPeer& peer, Label label, Bytes payload, Caller caller);
    void deliver(UdPeer& peer, Label label, Bytes payload);
    void release_early(UdPeer& peer);
    void owe_ack(UdPeer& peer);
    void acknowledge(UdPeer& peer, std::uint32_t missing_at_most = 0);

    Host& host_;
    Wire& wire_;
    ProcessId self_;
    std::uint64_t token_;
    Milliseconds peer_timeout_;
    ib::Counters& counters_;

    std::deque<UdPeer> peers_;
    std::unordered_map<std::uint64_t, UdPeer*> by_id_;
    IntrusiveList<UdPeer> timed_;
    Milliseconds since_probes_{};
    std::size_t next_to_probe_ = 0;
    const UdPeer* lost_ = nullptr;
    bool leaving_ = false;

    std::list<Outgoing> reserved_;  // at most one
    std::list<Outgoing> free_short_;
    std::list<Outgoing> free_long_;
    std::size_t unacked_bytes_ = 0;

    std::map<std::pair<UdPeer*, std::uint32_t>, Stored> early_;  // by sequence number
    std::deque<Stored> backlog_;
    std::vector<UdPeer*> refused_;
    std::size_t stored_bytes_ = 0;  // in both
};

}  // namespace godwit::verbs
