// UD's reliability, on a simulated network and in simulated time.
#include "transports/verbs/ud_protocol.hpp"

#include <gtest/gtest.h>

#include <set>

#include "tests/support/random.hpp"

namespace godwit::verbs {
namespace {

using test::Random;
using Caller = UdProtocol::Caller;

constexpr Milliseconds patience(20'000);
constexpr std::size_t longest_payload = datagram_payload(IBV_MTU_4096);

struct Network {
    Random random{1};
    unsigned loss = 0;  // these four in percent
    unsigned duplication = 0;
    unsigned delay = 0;
    unsigned congestion = 0;  // how often a send queue is all but full
    std::uint64_t now = 0;    // in steps
    std::multimap<std::uint64_t, std::pair<std::uint32_t, Blob>> in_flight;
    std::size_t packets = 0;
    std::set<std::size_t> dropped;  // packets, counted from 1
};

// Packet n from a process is always the same, so a receiver can check it without a record.
Bytes payload_of(std::uint32_t number) {
    return test::pattern(number, number % 7 == 0 ? longest_payload : number % 300);
}

struct Checker final : Inbox {
    bool deliver(Label label, Bytes payload) override {
        EXPECT_TRUE(label.word == received && label.kind == received % 32 &&
                    test::same_bytes(payload, payload_of(received)))
            << "packet " << label.word << " in place of " << received;
        ++received;
        return true;
    }
    std::uint32_t received = 0;
};

class Process final : Host, Wire {
public:
    Process(Network& network, ProcessId id, std::uint32_t queue)
        : network_(network), job_{id}, queue_(queue) {}

    ProcessId id() const { return job_.self; }
    std::uint32_t received_from(const Process& peer) { return inboxes_[peer.id()].received; }
    std::uint32_t sent_to(const Process& peer) { return sent_[peer.id()]; }

    bool try_send(const Process& to) {
        UdPeer* peer = protocol.find(to.id());
        const ib::Path path{.mtu = IBV_MTU_4096};
        if (peer == nullptr) {
            peer = &protocol.introduce(to.id(), to.token, {path, path, 0, to.queue_}, handle_);
        }
        std::uint32_t& number = sent_[to.id()];
        const Bytes payload = payload_of(number);
        const MutableBytes room = protocol.reserve(*peer, std::max<std::size_t>(payload.size(), 1));
        if (room.empty()) return false;
        std::ranges::copy(payload, room.begin());
        protocol.commit(*peer, {number, static_cast<std::uint8_t>(number % 32)}, payload.size());
        ++number;
        return true;
    }

    Caller caller() const { return computing ? Caller::service : Caller::owner; }

    void step(Milliseconds elapsed) {
        room_ = network_.random.percent(network_.congestion) ? network_.random.one_of({0U, 1U, 2U})
                                                             : 32;
        if (!computing) protocol.deliver_backlog();
        if (elapsed.count() > 0) protocol.advance(elapsed, caller());
    }

    bool computing = false;
    bool dead = false;
    ib::Counters counters;

private:
    const Job& job() const override { return job_; }
    const Parameters& parameters() const override { return parameters_; }
    Inbox& inbox(ProcessId peer) override {
        EXPECT_FALSE(computing) << "the service thread touched the Host";
        return inboxes_[peer];
    }
    std::string describe(ProcessId /*peer*/) override { return {}; }
    void warn(const std::string& text) override { ADD_FAILURE() << text; }

    std::size_t ports() const override { return 1; }
    std::uint32_t queue_number(std::uint8_t /*port*/) const override { return queue_; }
    ibv_ah* resolve(const ib::Path& /*path*/) override { return &handle_; }
    std::uint32_t room(std::uint8_t /*port*/) override { return room_; }
    void send(std::uint8_t /*port*/, const ib::Destination& to, const DatagramHeader& header,
              Bytes body, ProcessId /*peer*/) override {
        ASSERT_GT(room_--, 0U) << "the send queue overflowed";
        Blob packet = test::blob_of(bytes_of(header));
        packet.append_range(body);
        Random& random = network_.random;
        if (network_.dropped.contains(++network_.packets) || random.percent(network_.loss)) return;
        for (int copies = random.percent(network_.duplication) ? 2 : 1; copies > 0; --copies) {
            const std::size_t delay = random.percent(network_.delay) ? random.below(100) : 0;
            network_.in_flight.insert({network_.now + 1 + delay, {to.queue, packet}});
        }
    }

    Network& network_;
    Job job_;
    std::uint32_t queue_;
    std::uint32_t room_ = 32;
    Parameters parameters_;
    ibv_ah handle_{};
    std::map<ProcessId, Checker> inboxes_;
    std::map<ProcessId, std::uint32_t> sent_;

public:
    const std::uint64_t token = network_.random.next();
    UdProtocol protocol{*this, *this, token, patience, counters};
};

class UdReliability : public testing::Test {
protected:
    Process& add(std::uint32_t job = 1) {
        const auto index = static_cast<std::uint32_t>(processes.size());
        return processes.emplace_back(network, ProcessId{job, index}, index);
    }

    void step(Milliseconds elapsed = Milliseconds(1)) {
        auto& in_flight = network.in_flight;
        for (++network.now; !in_flight.empty() && in_flight.begin()->first <= network.now;) {
            const auto arrival = in_flight.extract(in_flight.begin());
            Process& to = processes.at(arrival.mapped().first);
            if (!to.dead) to.protocol.receive(arrival.mapped().second, to.caller());
        }
        for (Process& process : processes) {
            if (!process.dead) process.step(elapsed);
        }
    }

    void run_for(std::chrono::seconds time) {
        constexpr Milliseconds stride(50);
        for (auto steps = time / stride; steps > 0; --steps) step(stride);
    }

    // Gives whether all of them arrived within that many steps.
    bool stream(Process& from, Process& to, std::uint32_t count,
                Milliseconds pace = Milliseconds(1), int steps = 20'000) {
        const std::uint32_t goal = from.sent_to(to) + count;
        for (; steps > 0 && to.received_from(from) < goal; --steps) {
            while (from.sent_to(to) < goal && from.try_send(to)) {
            }
            step(pace);
        }
        return to.received_from(from) == goal;
    }

    void flood(Process& from, Process& to) {
        for (int steps = 0; steps < 100; ++steps, step()) {
            while (from.try_send(to)) {
            }
        }
    }

    Network network;
    std::deque<Process> processes;
    Process& a = add();
    Process& b = add();
};

TEST_F(UdReliability, EverythingArrivesOnceAndInOrderOnABadNetwork) {
    constexpr std::uint32_t count = 600;
    static_assert(first_sequence + count < first_sequence, "the sequence numbers wrap");
    for (std::uint64_t seed = 1; seed <= 12; ++seed) {
        SCOPED_TRACE(seed);
        processes.clear();
        network = {.random = Random(seed)};
        Random& random = network.random;
        network.loss = random.one_of({0U, 2U, 10U, 30U});
        network.duplication = random.one_of({0U, 5U, 30U});
        network.delay = random.one_of({0U, 5U, 50U});
        network.congestion = random.one_of({0U, 30U, 80U});
        // Below 100, most packets are the last for a while, and only timers can recover them.
        const unsigned activity = random.one_of({3U, 20U, 100U});
        for (int i = 0; i < 3; ++i) add();

        bool done = false;
        for (int steps = 0; steps < 60'000 && !done && !HasFailure(); ++steps) {
            done = true;
            for (Process& from : processes) {
                if (random.percent(1)) from.computing = !from.computing;
                for (Process& to : processes) {
                    if (&from == &to) continue;
                    const bool sends = !from.computing && random.percent(activity);
                    for (auto burst = random.below(12); burst > 0 && sends; --burst) {
                        if (from.sent_to(to) < count) from.try_send(to);
                    }
                    done = done && to.received_from(from) == count;
                }
                ASSERT_EQ(from.protocol.lost(), nullptr);
            }
            step(UdProtocol::timer_step);
        }
        ASSERT_TRUE(done);
        network.loss = network.congestion = 0;
        for (Process& process : processes) process.computing = true;
        run_for(std::chrono::seconds(20));
        for (Process& process : processes) EXPECT_FALSE(process.protocol.has_timers());
    }
}

TEST_F(UdReliability, ADialogueSendsNothingButItsData) {
    for (int round = 0; round < 200; ++round) {
        ASSERT_TRUE(stream(a, b, 1) && stream(b, a, 1));
    }
    EXPECT_EQ(network.packets, 1 + 400U) << "one hello";
}

TEST_F(UdReliability, AStreamNeedsFewAcknowledgementsAndNoTimer) {
    ASSERT_TRUE(stream(a, b, 3000, Milliseconds(0), 200));
    EXPECT_EQ(a.counters.retransmissions, 0U);
    EXPECT_LT(network.packets, 3000 * 21 / 20U);
}

TEST_F(UdReliability, ASlowStreamNeedsFewAcknowledgementsAndNeverSeemsSilent) {
    ASSERT_TRUE(stream(a, b, 3000, Milliseconds(0), 200));
    const std::size_t before = network.packets;
    for (int count = 0; count < 500; ++count) {
        ASSERT_TRUE(a.try_send(b));
        step(UdProtocol::timer_step);
        ASSERT_LT(a.protocol.find(b.id())->silent_ms, 500U);
    }
    EXPECT_EQ(a.counters.retransmissions, 0U);
    EXPECT_LT(network.packets - before, 500 * 11 / 10U);
}

// New packets put off the timeout and the acknowledgement. They must not put off a repair.
TEST_F(UdReliability, AnyFewLossesAreSoonRepairedUnderSlowStreams) {
    for (unsigned losses = 0; losses < 2 << 7; ++losses) {
        SCOPED_TRACE(losses);
        processes.clear();
        network = {};
        Process& from = add();
        Process& to = add();
        const bool answers = losses % 2 == 1;
        ASSERT_TRUE(stream(from, to, 1) && stream(to, from, 1));
        from.protocol.find(to.id())->window = UdProtocol::max_window;
        for (unsigned bit = 1; bit <= 7; ++bit) {
            if ((losses >> bit & 1) != 0) network.dropped.insert(network.packets + bit);
        }
        for (int steps = 0; steps < 20; ++steps, step(UdProtocol::timer_step)) {
            from.try_send(to);
            if (answers) to.try_send(from);
        }
        ASSERT_GT(to.received_from(from), 8U);
    }
}

TEST_F(UdReliability, OneLossCostsOneRetransmissionAndNoTimeout) {
    network.dropped = {50};
    ASSERT_TRUE(stream(a, b, 300, Milliseconds(0), 100));
    EXPECT_EQ(a.counters.retransmissions, 1U);
}

TEST_F(UdReliability, ALostHelloOrLastPacketIsSentAgainWhileTheSenderComputes) {
    for (const std::size_t lost : {1, 3}) {
        Process& to = add();
        network.dropped = {network.packets + lost};
        ASSERT_TRUE(a.try_send(to) && a.try_send(to));
        a.computing = true;
        run_for(std::chrono::seconds(1));
        EXPECT_EQ(to.received_from(a), 2U);
    }
}

TEST_F(UdReliability, APeerThatComputesForMinutesIsNotLostAndStoresLittle) {
    b.computing = true;
    flood(a, b);
    EXPECT_GE(a.sent_to(b), UdProtocol::max_peer_backlog);
    EXPECT_LE(a.sent_to(b), UdProtocol::max_peer_backlog + UdProtocol::max_window);
    const std::size_t before = network.packets;
    run_for(std::chrono::minutes(5));
    EXPECT_EQ(a.protocol.lost(), nullptr);
    EXPECT_LT(network.packets - before, 5 * 60 * 5U) << "a few packets a second";
    b.computing = false;
    EXPECT_TRUE(stream(a, b, 100, Milliseconds(0), 200)) << "it goes on without a timeout";
}

TEST_F(UdReliability, SleepersThatUseUpTheBuffersHoldUpNoOneElse) {
    // Each is sent at least three long packets.
    for (std::size_t held = 0; held < UdProtocol::max_unacked_bytes; held += 3 * longest_payload) {
        Process& sleeper = add();
        sleeper.dead = true;
        for (a.step({}); a.try_send(sleeper);) {
        }
        network.in_flight.clear();
    }
    EXPECT_EQ(a.sent_to(processes.back()), 1U) << "the budget is used up";
    EXPECT_TRUE(stream(a, b, 20, Milliseconds(0), 100));
}

TEST_F(UdReliability, ADeadPeerIsNoticedWithOrWithoutPacketsUnderWay) {
    Process& idle = add();
    ASSERT_TRUE(stream(a, b, 1) && stream(idle, b, 1));
    run_for(std::chrono::seconds(60));
    b.dead = true;
    a.try_send(b);
    run_for(std::chrono::seconds(19));
    EXPECT_TRUE(a.protocol.lost() == nullptr && idle.protocol.lost() == nullptr);
    run_for(std::chrono::seconds(6));
    for (const Process* process : {&a, &idle}) {
        ASSERT_NE(process->protocol.lost(), nullptr);
        EXPECT_EQ(process->protocol.lost()->id, b.id());
    }
}

TEST_F(UdReliability, ASuspendedJobLosesNoPeer) {
    network.loss = 100;
    a.try_send(b);
    step();
    step(std::chrono::hours(1));
    network.loss = 0;
    EXPECT_TRUE(stream(a, b, 1));
    EXPECT_EQ(a.protocol.lost(), nullptr);
}

TEST_F(UdReliability, PeersMayLeave) {
    Process& child = add(2);
    ASSERT_TRUE(stream(a, b, 1) && stream(a, child, 1));
    EXPECT_TRUE(a.protocol.awaits_other_jobs());
    run_for(std::chrono::seconds(1));
    EXPECT_FALSE(a.protocol.awaits_other_jobs());
    // The child's goodbye is lost, and b's leaves a packet unacknowledged.
    child.dead = b.dead = true;
    a.try_send(b);
    b.protocol.say_goodbye([](std::uint8_t) { return true; });
    step();
    EXPECT_EQ(a.protocol.any_peer_on(0), a.protocol.find(child.id()));
    EXPECT_EQ(a.protocol.any_peer_on(1), nullptr);
    for (int i = 0; i < 1000; ++i) ASSERT_TRUE(a.try_send(b));
    run_for(std::chrono::seconds(60));
    EXPECT_EQ(a.protocol.lost(), nullptr);
}

TEST_F(UdReliability, NobodyWaitsForEverForADeadProcessOfAnotherJob) {
    Process& child = add(2);
    ASSERT_TRUE(stream(a, child, 1));
    child.dead = true;
    a.try_send(child);
    run_for(std::chrono::seconds(3));
    EXPECT_TRUE(a.protocol.awaits_other_jobs());
    run_for(std::chrono::seconds(60));
    EXPECT_FALSE(a.protocol.awaits_other_jobs());
}

TEST_F(UdReliability, PacketsOfOtherJobsAndMalformedOnesAreIgnored) {
    ASSERT_TRUE(stream(a, b, 10));
    run_for(std::chrono::seconds(1));
    // An earlier job had the same numbers, and talked to a process that had b's queue pair.
    Process namesake(network, a.id(), 0);
    Process predecessor(network, b.id(), 1);
    while (namesake.try_send(predecessor)) {
    }
    Process stranger(network, {9, 9}, 0);
    network.dropped = {network.packets + 1};
    stranger.try_send(b);  // data without a hello

    Random random(3);
    for (int round = 0; round < 2000; ++round) {
        const DatagramHeader header{
            .word = static_cast<std::uint32_t>(random.next()),
            .sequence = first_sequence + 10,
            .source = random.percent(50) ? a.id() : stranger.id(),
            .check = check_of(b.token),
            .flags = static_cast<std::uint8_t>(DatagramHeader::hello | random.next())};
        const Hello hello{b.token, namesake.token, 0, 0, {.port = 1, .mtu = IBV_MTU_256}};
        Blob packet = test::blob_of(bytes_of(header));
        packet.append_range(random.percent(50) ? bytes_of(hello)
                                               : test::pattern(round, random.below(99)));
        if (random.percent(30)) packet.resize(random.below(packet.size()));
        b.protocol.receive(packet, Caller::owner);
    }
    step();
    EXPECT_EQ(b.protocol.peers(), 1U);
    EXPECT_EQ(b.received_from(a), 10U);
    EXPECT_TRUE(stream(a, b, 10));
}

TEST_F(UdReliability, AnIdlePeerIsSmallAndHasNoTimer) {
    EXPECT_LE(sizeof(UdPeer), 112U);
    ASSERT_TRUE(stream(a, b, 100));
    run_for(std::chrono::seconds(1));
    EXPECT_FALSE(a.protocol.has_timers() || b.protocol.has_timers());
}

}  // namespace
}  // namespace godwit::verbs
