// How shm carries the packets of two processes that take turns.
#include <gtest/gtest.h>

#include <list>

#include "tests/support/failure.hpp"
#include "tests/support/random.hpp"
#include "tests/support/stream.hpp"
#include "transports/shm/shared_memory.hpp"
#include "transports/shm/shuttle.hpp"

namespace godwit::test {
namespace {

using namespace shm;

class ShmTurns : public testing::Test {
protected:
    TestHost& add_host() {
        const auto& info = *std::ranges::find(registered_transports(), "shm", &TransportInfo::name);
        const auto rank = static_cast<std::uint32_t>(hosts.size());
        return hosts.emplace_back(info, Job{{1, rank}}, Parameters{});
    }

    // Gives how many of the packets came through a court.
    static std::size_t receive(Stream& stream, TestHost& from, TestHost& to) {
        poll_until({&to}, "a turn to arrive", [&] { return stream.has_arrived(); });
        const auto count = std::ranges::count_if(to.received_from(from.id()), [](Packet& packet) {
            return (packet.label.flags & (owner_form | guest_form)) != 0;
        });
        stream.check();
        return static_cast<std::size_t>(count);
    }

    // Gives how many packets of the last round came through a court.
    std::size_t play(TestHost& peer, std::size_t packets, std::size_t size, bool at_once) {
        Stream there(host, peer);
        Stream back(peer, host);
        std::size_t by_court = 0;
        for (int round = 0; round < 8; ++round) {
            for (std::size_t sent = 0; sent < packets; ++sent) there.send(Way::send, size);
            by_court = at_once ? 0 : receive(there, host, peer);
            for (std::size_t sent = 0; sent < packets; ++sent) back.send(Way::send, size);
            by_court += at_once ? receive(there, host, peer) : 0;
            by_court += receive(back, peer, host);
        }
        return by_court;
    }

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
            for (std::size_t turn = random.below(2); turn < 14; ++turn) {
                const std::size_t count = random.percent(85) ? packets : random.below(packets + 3);
                for (std::size_t sent = 0; sent < count; ++sent) {
                    streams[turn % 2].try_send(
                        random.one_of({Way::send, Way::send, Way::reserve, Way::send_part}),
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
            while (!shuttle.has_packet(0)) std::this_thread::yield();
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
        for (int round = 0; round < 2000; ++round) {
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
    std::vector<Court> courts(2);
    Player player(courts[0], courts[1]);
    courts[1].records[0] = header_word({}, owner_form, Court::narrow_bytes);
    ASSERT_TRUE(player.shuttle.has_packet(0));
    EXPECT_TRUE(mentions(failure_of([&] { player.shuttle.deliver(player); }), {"corrupt"}));
}

// The mean pause over many answers that each take `time_of(round)` multiplications.
template <class Time>
int mean_pause(Pause& pause, int rounds, Time time_of) {
    constexpr int multiplications_a_look = 4;
    int sum = 0;
    for (int round = 0; round < rounds; ++round) {
        for (int time = pause.length(); time < time_of(round); time += multiplications_a_look)
            pause.note_miss();
        sum += pause.length();
        pause.note_packet(true);
        pause.learn(time_of(round) == time_of(round - 1));
    }
    return sum / rounds;
}

TEST(ShmPause, FollowsTheTimeOfAnswers) {
    Pause pause;
    for (const int time : {60, 400, 30}) {
        mean_pause(pause, 400, [=](int) { return time; });
        EXPECT_NEAR(mean_pause(pause, 400, [=](int) { return time; }), time, 3);
    }
}

TEST(ShmPause, StaysShortWhereItCannotHelp) {
    Pause mixed;
    EXPECT_EQ(mean_pause(mixed, 1000, [](int round) { return round % 2 == 0 ? 50 : 500; }), 0);
    Pause slow;
    EXPECT_EQ(mean_pause(slow, 1000, [](int) { return 5000; }), 0);
    // As when the peer needs this very core.
    Pause starved;
    EXPECT_LT(mean_pause(starved, 20'000, [&](int) { return starved.length() + 1; }), 50);
}

}  // namespace
}  // namespace godwit::test
