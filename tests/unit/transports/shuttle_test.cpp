// How shm carries the packets of two processes that take turns.
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <list>

#include "tests/support/failure.hpp"
#include "tests/support/random.hpp"
#include "tests/support/stream.hpp"
#include "transports/shm/shared_memory.hpp"
#include "transports/shm/shuttle.hpp"

namespace godwit::test {
namespace {

using namespace shm;

bool is_from_court(const Packet& packet) {
    return (packet.label.flags & (owner_form | guest_form)) != 0;
}

// A channel's shared words give away the ring that they lie in.
Ring& ring_with(std::span<std::atomic<std::uint64_t>> words) {
    return *reinterpret_cast<Ring*>(reinterpret_cast<std::byte*>(words.data()) -
                                    offsetof(Ring, words));
}

class ShmTurns : public testing::Test {
protected:
    TestHost& add_host() {
        return hosts.emplace_back(test::transport_named("shm"), Job{{1, next_rank++}},
                                  Parameters{});
    }

    // Gives how many of the packets came through a court.
    static std::size_t receive(Stream& stream, TestHost& from, TestHost& to) {
        poll_until({&to}, "a turn to arrive", [&] { return stream.has_arrived(); });
        const auto count = std::ranges::count_if(to.received_from(from.id()), is_from_court);
        stream.check();
        return static_cast<std::size_t>(count);
    }

    // Gives how many packets of the last round came through a court.
    std::size_t play(TestHost& peer, std::size_t packets, std::size_t size, bool at_once,
                     int rounds = 8) {
        Stream there(host, peer);
        Stream back(peer, host);
        std::size_t by_court = 0;
        for (int round = 0; round < rounds; ++round) {
            for (std::size_t sent = 0; sent < packets; ++sent) there.send(Way::send, size);
            by_court = at_once ? 0 : receive(there, host, peer);
            for (std::size_t sent = 0; sent < packets; ++sent) back.send(Way::send, size);
            by_court += at_once ? receive(there, host, peer) : 0;
            by_court += receive(back, peer, host);
        }
        return by_court;
    }

    // Enough for several reviews of which rings are quiet.
    void idle() {
        for (int count = 0; count < 10'000; ++count) host.poll();
    }

    std::uint32_t next_rank = 0;
    std::list<TestHost> hosts;
    TestHost& host = add_host();
};

TEST_F(ShmTurns, SteadyTurnsGoThroughTheCourts) {
    TestHost& peer = add_host();
    for (const bool at_once : {false, true}) {
        for (const std::size_t packets : {1, 2, 8}) {
            for (const std::size_t size : {0, 8, 49, 65, 300}) {
                EXPECT_EQ(play(peer, packets, size, at_once), 2 * packets)
                    << packets << " of " << size << (at_once ? " at once" : " in turn");
            }
        }
    }
    EXPECT_EQ(play(peer, 40, 8, false), 0U) << "a stream belongs in the ring";
}

TEST_F(ShmTurns, OnlyAFewCourtsBecomeWide) {
    const Shared<Ring> trial(create_sparse_memory("test-ring", sizeof(Ring)));
    if (!populate(&*trial, sizeof(Ring))) GTEST_SKIP() << "wide courts need Linux 5.14";
    for (unsigned peer = 0; peer < most_wide_courts + 2; ++peer) {
        EXPECT_EQ(play(add_host(), 3, 32 * KiB, true), peer < most_wide_courts ? 6U : 0U) << peer;
    }
}

TEST_F(ShmTurns, CrossingStreamsSwapCourtsUntilOneEndStops) {
    TestHost& peer = add_host();
    if (play(peer, 1, 8 * KiB, true) != 2) GTEST_SKIP() << "wide courts need Linux 5.14";
    Stream there(host, peer);
    Stream back(peer, host);
    const auto swap = [&] {
        for (Stream* stream : {&there, &back})
            EXPECT_TRUE(stream->try_send(Way::send_crossing, MiB));
        EXPECT_FALSE(there.try_send(Way::send_crossing, MiB)) << "it should wait for a court";
        return receive(there, host, peer) + receive(back, peer, host);
    };
    for (int round = 0; round < 4; ++round) EXPECT_EQ(swap(), 2U);

    for (int sent = 0; sent < 5; ++sent) {
        poll_until({&host}, "a wait for a court to end",
                   [&] { return there.try_send(Way::send_crossing, MiB); });
    }
    EXPECT_EQ(receive(there, host, peer), 1U);
    ASSERT_TRUE(back.try_send(Way::send_crossing, MiB));
    EXPECT_EQ(receive(back, peer, host), 1U);
    EXPECT_EQ(swap(), 2U);
}

TEST_F(ShmTurns, OnlyAPacketInTheNextCourtIsTraded) {
    TestHost& peer = add_host();
    if (play(peer, 1, 8 * KiB, true) != 2) GTEST_SKIP() << "wide courts need Linux 5.14";
    constexpr std::size_t size = 9001;
    const auto arrival = [](TestHost& to, TestHost& from) {
        to.hurry();
        std::deque<Packet>& packets = to.received_from(from.id());
        packets.clear();
        poll_until({&to}, "a packet", [&] { return !packets.empty(); });
        return packets.front();
    };
    const auto cross = [](TestHost& from, TestHost& to, std::uint64_t id) {
        Bytes payload = pattern(id, size);
        EXPECT_TRUE(from.channel(to).send_crossing({}, payload) && payload.empty());
    };
    Blob target(size);
    const auto trade = [&](TestHost& from, TestHost& to, std::uint32_t id) {
        return from.channel(to).trade(arrival(from, to).original, target.data(), {.word = id},
                                      pattern(id, size));
    };

    cross(peer, host, 0);
    EXPECT_FALSE(trade(host, peer, 99)) << "its own court comes first";
    cross(host, peer, 1);
    cross(host, peer, 2);
    ASSERT_TRUE(trade(peer, host, 3));
    EXPECT_TRUE(same_bytes(target, pattern(1, size)));
    ASSERT_TRUE(trade(host, peer, 4));
    EXPECT_TRUE(same_bytes(target, pattern(3, size)));
    for (const std::uint32_t id : {2, 4}) {
        const Packet packet = arrival(peer, host);
        EXPECT_TRUE(same_bytes(packet.payload, pattern(id, size)));
        EXPECT_EQ(packet.label.flags & Label::tradable, Label::tradable);
        EXPECT_EQ(packet.label.word, id == 4 ? id : 0);
    }
}

TEST_F(ShmTurns, CrossingStreamsDoNotWaitForNarrowCourts) {
    for (unsigned other = 0; other < most_wide_courts; ++other) play(add_host(), 1, 4 * KiB, false);
    TestHost& peer = add_host();
    play(peer, 1, 8, true);
    Stream back(peer, host);
    for (int sent = 0; sent < 5; ++sent) EXPECT_TRUE(back.try_send(Way::send_crossing, MiB));
    EXPECT_EQ(receive(back, peer, host), 0U);
    for (int sent = 0; sent < 5; ++sent) EXPECT_TRUE(back.try_send(Way::send_crossing, KiB));
    back.finish();
}

TEST_F(ShmTurns, LongPacketsWithShortAnswersGoThroughThePool) {
    TestHost& peer = add_host();
    Stream there(host, peer);
    Stream back(peer, host);
    for (int round = 0; round < 8; ++round) {
        there.send(Way::send, 2 * KiB);
        EXPECT_EQ(receive(there, host, peer), 0U) << round;
        back.send(Way::send, 8);
        receive(back, peer, host);
    }
}

TEST_F(ShmTurns, ThePacketsOfAVolleyAreLasting) {
    TestHost& peer = add_host();
    ASSERT_EQ(play(peer, 3, 100, false), 6U);
    Stream there(host, peer);
    for (int count = 0; count < 3; ++count) there.send(Way::send, 100);
    peer.hurry();
    for (int count = 0; count < 3; ++count) {
        ASSERT_EQ(peer.poll(), 1U);
        EXPECT_NE(peer.received_from(host.id()).back().label.flags & Label::lasting, 0);
    }
    EXPECT_EQ(receive(there, host, peer), 3U);
}

TEST_F(ShmTurns, AShortPacketStaysOutOfAFullCourt) {
    TestHost& peer = add_host();
    constexpr std::size_t filling = Court::narrow_bytes - sizeof(RecordHeader);
    for (unsigned other = 0; other < most_wide_courts; ++other) play(add_host(), 1, 4 * KiB, false);
    // From here on this host's court stays narrow.
    Stream there(host, peer);
    Stream back(peer, host);
    for (std::size_t spare = 0; spare <= 24; spare += 4) {
        std::size_t fewest = 2;
        for (int round = 0; round < 8; ++round) {
            for (const std::size_t size : {filling - spare, std::size_t{8}})
                there.send(Way::send, size);
            const std::size_t by_court = receive(there, host, peer);
            if (round >= 6) fewest = std::min(fewest, by_court);
            for (int count = 0; count < 2; ++count) back.send(Way::send, filling / 2);
            receive(back, peer, host);
        }
        EXPECT_EQ(fewest, spare >= 16 ? 2U : 1U) << spare;
    }
}

TEST_F(ShmTurns, AVolleyRingsTheBell) {
    std::array peers{&add_host(), &add_host(), &add_host()};
    for (TestHost* peer : peers) ASSERT_EQ(play(*peer, 2, 8, true), 4U);
    idle();
    const auto quiet = std::ranges::find_if(peers, [&](TestHost* peer) {
        return ring_with(peer->channel(host).shared_words().own).unwatched != 0;
    });
    ASSERT_NE(quiet, peers.end());
    Stream back(**quiet, host);
    back.send(Way::send, 8);
    EXPECT_EQ(host.poll(), 1U);
    EXPECT_EQ(receive(back, **quiet, host), 1U);
}

TEST_F(ShmTurns, PeersThatKeepAnsweringNeedNoBell) {
    const std::array peers{&add_host(), &add_host(), &add_host(), &add_host()};
    for (TestHost* peer : peers) play(*peer, 1, 8, true);
    for (int round = 0; round < 100; ++round) {
        for (TestHost* peer : peers) {
            ASSERT_EQ(play(*peer, 1, 8, true, 1), 2U);
            for (int count = 0; count < 25; ++count) host.poll();
            ASSERT_EQ(ring_with(peer->channel(host).shared_words().own).unwatched, 0U) << round;
        }
    }
}

// The ring fills up while the peer only sends, so the volley is behind all of it.
TEST_F(ShmTurns, AVolleyStaysOpenWhileItsMarkerFindsNoRoom) {
    TestHost& peer = add_host();
    ASSERT_EQ(play(peer, 4, 8, true), 8U);
    Stream there(host, peer);
    Stream back(peer, host);
    ASSERT_TRUE(there.try_send(Way::send, KiB));  // too long for the court
    while (there.try_send(Way::send, 8)) {
    }
    back.send(Way::send, 8);
    receive(back, peer, host);

    ASSERT_TRUE(there.try_send(Way::send, 8));
    EXPECT_FALSE(there.try_send(Way::send, KiB));
    ASSERT_TRUE(there.try_send(Way::reserve, 8));
    EXPECT_EQ(receive(there, host, peer), 2U);
    ASSERT_TRUE(there.try_send(Way::send, KiB));
    EXPECT_EQ(receive(there, host, peer), 0U);
    EXPECT_EQ(play(peer, 4, 8, false), 8U);
}

// The second reservation of a round is in the ring, so all that the ring ever gets is markers.
TEST_F(ShmTurns, RoomThatIsGivenBackLeavesNoTrace) {
    TestHost& peer = add_host();
    ASSERT_EQ(play(peer, 1, 8, false), 2U);
    Stream there(host, peer);
    Stream back(peer, host);
    const auto scribble = [&] {
        const MutableBytes room = there.channel().reserve(1, 100);
        std::ranges::fill(room, std::byte{0xff});
        return !room.empty();
    };
    for (std::size_t round = 0; round < ring_bytes / after_record(0, 0); ++round) {
        ASSERT_TRUE(scribble() && there.try_send(Way::send, 8) && scribble()) << round;
        ASSERT_EQ(receive(there, host, peer), 1U);
        back.send(Way::send, 8);
        ASSERT_EQ(receive(back, peer, host), 1U);
    }
}

// One more round puts the volley into the other court.
TEST_F(ShmTurns, AnOpenVolleyOutlivesItsSender) {
    for (const int rounds : {8, 9}) {
        TestHost& peer = add_host();
        const ProcessId id = peer.id();
        ASSERT_EQ(play(peer, 3, 100, true, rounds), 6U);
        ASSERT_TRUE(peer.channel(host).send({}, pattern(7, 100)));
        hosts.pop_back();
        idle();
        ASSERT_EQ(host.received_from(id).size(), 1U);
        EXPECT_TRUE(is_from_court(host.received_from(id).front()));
        EXPECT_TRUE(same_bytes(host.received_from(id).front().payload, pattern(7, 100)));
    }
}

TEST_F(ShmTurns, TheWideCourtOfAnEndedPeerIsFreed) {
    TestHost& peer = add_host();
    if (play(peer, 1, 8 * KiB, false) != 2) GTEST_SKIP() << "wide courts need Linux 5.14";
    Ring& ring = ring_with(host.channel(peer).shared_words().peers);
    const auto page = static_cast<std::size_t>(getpagesize());
    if (madvise(&ring, page, -1) == 0) GTEST_SKIP() << "this emulator ignores madvise";
    const auto resident_wide_pages = [&] {
        std::vector<unsigned char> resident(round_up(sizeof ring, page) / page);
        EXPECT_EQ(mincore(&ring, sizeof ring, resident.data()), 0);
        return std::ranges::count(
            std::span(resident).subspan(round_up(narrow_ring_bytes, page) / page), 1);
    };
    ASSERT_GT(resident_wide_pages(), 0);
    hosts.pop_back();
    idle();
    EXPECT_EQ(resident_wide_pages(), 0);
}

TEST_F(ShmTurns, APollEndsEvenIfTheRingIsAllMarkers) {
    TestHost& peer = add_host();
    ring_with(peer.channel(host).shared_words().own).records.fill(header_word({}, marker_form, 0));
    EXPECT_EQ(host.poll(), 0U);
}

// A habit lasts a few rounds, so plans are made, kept and broken in every way.
TEST_F(ShmTurns, OrderHoldsWhateverTheHabits) {
    std::size_t by_court = 0;
    for (std::uint64_t seed = 0; seed < 6; ++seed) {
        Random random(seed);
        const std::array ends{&add_host(), &add_host()};
        std::array streams{Stream(*ends[0], *ends[1]), Stream(*ends[1], *ends[0])};
        if (seed % 2 != 0) ends[0]->hurry();
        if (seed % 3 != 0) ends[1]->hurry();
        for (int habit = 0; habit < 120; ++habit) {
            const auto packets = random.one_of<std::size_t>({1, 1, 2, 3, 16, 70});
            const auto size = random.one_of<std::size_t>({8, 56, 256, 2900, 30'000 / packets});
            const auto attention = random.one_of<unsigned>({20, 90, 100});
            const Way rare_way = random.one_of({Way::send_part, Way::send_crossing});
            for (std::size_t turn = random.below(2); turn < 14; ++turn) {
                const std::size_t count = random.percent(85) ? packets : random.below(packets + 3);
                for (std::size_t sent = 0; sent < count; ++sent) {
                    streams[turn % 2].try_send(
                        random.one_of({Way::send, Way::send, Way::reserve, rare_way}),
                        random.percent(95) ? size : random.below(32 * KiB));
                }
                while (random.percent(attention) && ends[1 - turn % 2]->poll() != 0) {
                }
            }
            if (random.percent(70)) continue;
            by_court += receive(streams[0], *ends[0], *ends[1]);
            by_court += receive(streams[1], *ends[1], *ends[0]);
        }
        for (Stream& stream : streams) stream.finish();
    }
    EXPECT_GT(by_court, 2000U);
}

// One end of two courts that lie in this process.
struct Player final : Inbox {
    Player(Court& own, Court& peers) {
        shuttle.set_own(own);
        shuttle.set_peers(peers);
        for (int turn = 0; turn < 2; ++turn) {
            for (unsigned count = 0; count < packets_a_turn; ++count) shuttle.note_sent();
            shuttle.begin_hearing();
        }
    }

    static Bytes payload(std::uint32_t number) { return pattern(number, number * 37 % 900); }

    void write_turn() {
        for (unsigned count = 0; count < packets_a_turn; ++count, ++written) {
            const Bytes bytes = payload(written);
            intact = intact && shuttle.is_planned() && shuttle.holds_court();
            shuttle.send({written}, bytes.size(), 0,
                         [&](std::byte* body) { std::memcpy(body, bytes.data(), bytes.size()); });
            shuttle.note_sent();
        }
    }

    void read_turn() {
        for (unsigned count = 0; count < packets_a_turn; ++count) {
            // On a busy machine, a yield would cost a whole time slice.
            while (!shuttle.has_packet(0))
                std::this_thread::sleep_for(std::chrono::microseconds(1));
            shuttle.begin_hearing();
            shuttle.deliver(*this);
        }
    }

    bool deliver(Label label, Bytes bytes) override {
        intact = intact && label.word == read && same_bytes(bytes, payload(read));
        ++read;
        return true;
    }

    static constexpr unsigned packets_a_turn = 3;
    Shuttle shuttle;
    std::uint32_t written = 0;
    std::uint32_t read = 0;
    bool intact = true;
};

// ThreadSanitizer checks here that a court changes hands in order.
TEST(ShmShuttle, TwoThreadsShareTwoCourts) {
    const auto play = [](Player& player, bool answers) {
        for (int round = 0; round < 100; ++round) {
            if (answers) player.read_turn();
            player.write_turn();
            if (!answers) player.read_turn();
        }
    };
    for (const bool in_turn : {true, false}) {
        std::vector<Court> courts(2);
        Player first(courts[0], courts[1]);
        Player second(courts[1], courts[0]);
        std::thread other(play, std::ref(second), in_turn);
        play(first, false);
        other.join();
        EXPECT_TRUE(first.intact && second.intact) << in_turn;
    }
}

TEST(ShmShuttle, APacketBeyondTheCourtIsAnError) {
    for (const std::size_t bytes : {Court::narrow_bytes, Court::wide_bytes}) {
        for (const std::size_t excess : {0, 1}) {
            std::vector<Court> courts(2);
            Player player(courts[0], courts[1]);
            courts[1].is_wide = bytes == Court::wide_bytes ? 1 : 0;
            const auto read = [&](std::size_t offset, std::size_t length) {
                courts[1].records.at(offset / 8) = header_word({}, owner_form, length);
                EXPECT_TRUE(player.shuttle.has_packet(0));
                return failure_of([&] { player.shuttle.deliver(player); });
            };
            const std::size_t half = bytes / 16 * 8;
            ASSERT_EQ(read(0, half - sizeof(RecordHeader)), "");
            const std::string failure = read(half, bytes - half - sizeof(RecordHeader) + excess);
            EXPECT_EQ(static_cast<bool>(mentions(failure, {"corrupt"})), excess != 0) << bytes;
        }
    }
}

// A peer whose answers take so many nanoseconds, as does each multiplication of the pause.
class Answerer {
public:
    static constexpr int cost_of_a_miss = 50;

    // The mean time of a round.
    template <class Time>
    int play(int rounds, Time time_of) {
        constexpr int time_a_look = 4;
        const auto start = now_;
        for (int round = 0; round < rounds; ++round) {
            const int time = time_of(round);
            for (int at = pause.length(); at < time; at += time_a_look) pause.note_miss();
            now_ += std::chrono::nanoseconds(time > pause.length() ? time + cost_of_a_miss
                                                                   : pause.length());
            pause.note_packet(true);
            pause.learn(true, [this] { return now_; });
        }
        return static_cast<int>(std::chrono::nanoseconds(now_ - start).count() / rounds);
    }

    Pause pause;

private:
    Pause::Clock::time_point now_;
};

TEST(ShmPause, SparesMostMissesWhereAnswersAreSteady) {
    Answerer peer;
    for (const int time : {60, 400, 30}) {
        const auto steady = [=](int) { return time; };
        peer.play(2000, steady);
        EXPECT_LT(peer.play(1000, steady), time + Answerer::cost_of_a_miss / 4) << time;
    }
}

TEST(ShmPause, CostsLittleWhereItCannotHelp) {
    const auto check = [](const char* what, int unpaused, auto time_of) {
        Answerer peer;
        const int paused = peer.play(50'000, [&](int round) { return time_of(peer, round); });
        EXPECT_LT(paused, (unpaused + Answerer::cost_of_a_miss) * 11 / 10) << what;
    };
    check("now and then slow", 195, [](auto&, int round) { return round % 10 == 0 ? 600 : 150; });
    check("uneven", 550, [](auto&, int round) { return 150 + round * 337 % 800; });
    check("always slow", 5000, [](auto&, int) { return 5000; });
    check("needs this core", 20, [](auto& peer, int) { return peer.pause.length() + 20; });
}

TEST(ShmPause, IsForgottenWhenLengthsVary) {
    Answerer peer;
    peer.play(1000, [](int) { return 100; });
    const auto learn = [&](bool same_length) { peer.pause.learn(same_length, Pause::Clock::now); };
    learn(false);
    learn(false);
    EXPECT_NEAR(peer.pause.length(), 100, 5) << "one odd answer differs from both its neighbours";
    learn(false);
    EXPECT_EQ(peer.pause.length(), 0);
}

}  // namespace
}  // namespace godwit::test
