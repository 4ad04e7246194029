// Each protocol of the engine, over the fake transport.
#include <algorithm>

#include "component/engine/rendezvous/choice.hpp"
#include "tests/support/failure.hpp"
#include "tests/unit/component/engine/transfers.hpp"

namespace godwit::test {
namespace {

constexpr std::size_t several_windows = 2 * short_window + 12'345;
constexpr MemoryMode verbs_like{true, true, true, true};

WorldOptions over(const FakeOptions& fake, const std::string& scheme = "auto") {
    return {.settings = {{"rndv_scheme", scheme}}, .fakes = {fake}};
}

// Makes every message eager, or every one move by this scheme.
WorldOptions forcing(const std::string& protocol, const FakeOptions& fake = {}) {
    const bool eager = protocol == "eager";
    WorldOptions options = over(fake, eager ? "auto" : protocol);
    options.settings.emplace_back("rndv_threshold", eager ? "16m" : "0");
    return options;
}

void run_alone(Process& process) {
    for (int count = 0; count < 1000; ++count) process.progress();
}

class Protocol : public testing::TestWithParam<std::string> {};

TEST_P(Protocol, MovesEveryLayoutInEveryMemoryMode) {
    std::uint64_t seed = 0;
    for (const MemoryMode& mode : workable_memory_modes()) {
        FakeOptions fake = FakeOptions::awkward(++seed);
        fake.memory_mode = mode;
        World world(forcing(GetParam(), fake));
        for (unsigned bits = 0; bits < 8; ++bits) {
            for (const std::size_t size : {0, 1, 129, 9001}) {
                ASSERT_TRUE(transfers(world, size, size,
                                      {.scattered = (bits & 1) != 0, .attended = (bits & 2) != 0},
                                      {.scattered = (bits & 4) != 0}))
                    << mode.describe() << ", layouts " << bits;
            }
        }
    }
}

TEST_P(Protocol, MovesLongMessagesByItsOwnMeansOnly) {
    for (const bool scattered : {false, true}) {
        World world(forcing(
            GetParam(),
            {.memory_mode = verbs_like, .shared_words = 4, .longest_delay = 9, .late_rma = true}));
        ASSERT_TRUE(transfers(world, several_windows, several_windows, {scattered}, {scattered}));
        const FakeStatistics& moved = world.statistics();
        const bool copies = GetParam() == "eager" || GetParam() == "copy";
        EXPECT_EQ(moved.get_bytes + moved.put_bytes, copies ? 0 : several_windows);
        EXPECT_EQ(moved.get_bytes > 0, GetParam() == "get" || GetParam() == "split");
        EXPECT_EQ(moved.put_bytes > 0, GetParam() == "put" || GetParam() == "split");
        EXPECT_EQ(moved.registrations == 0, copies);
    }
}

TEST_P(Protocol, TruncatesWithoutOverrunAndGoesOn) {
    World world(forcing(GetParam(), FakeOptions::awkward(2)));
    for (const bool scattered : {false, true}) {
        for (const std::size_t size : {1, 60, 20'000}) {
            for (const std::size_t capacity : {std::size_t{0}, size / 2, size - 1, size + 1}) {
                ASSERT_TRUE(transfers(world, size, capacity, {}, {scattered}));
            }
        }
    }
}

TEST_P(Protocol, ASynchronousSendWaitsForItsMatchAndAProbeIsNone) {
    World world(forcing(GetParam()));
    const TestSend& send = world[0].send(1, 5, 100, {.synchronous = true});
    world.settle();
    ASSERT_NE(world[1].probe(-1, -1), nullptr);
    world.settle();
    EXPECT_FALSE(send.done);
    const TestReceive* receive = world[1].receive_probed(-1, 5, 100);
    world.settle();
    EXPECT_TRUE(send.done && receive->got(send));
}

TEST_P(Protocol, ASendCanBeCancelledUntilItIsMatched) {
    World world(forcing(GetParam(), {.memory_mode = verbs_like, .window = 1}));
    TestSend& matched = world[0].send(1, 5, 9000);
    TestSend& withdrawn = world[0].send(1, 5, 9000);
    const TestSend& later = world[0].send(1, 5, 9000);
    const TestReceive& first = world[1].receive(0, 5, 9000);
    world[0].cancel(withdrawn);
    world[0].cancel(matched);
    world.settle();
    EXPECT_TRUE(matched.cancel->done && !matched.cancelled() && first.got(matched));
    EXPECT_TRUE(withdrawn.cancelled() && withdrawn.done);
    const TestReceive& second = world[1].receive(0, 5, 9000);
    world.settle();
    EXPECT_TRUE(second.got(later) && world.is_clean());
}

TEST_P(Protocol, ASendCanBeCancelledAfterTheReceiverFreedTheCommunicator) {
    World world(forcing(GetParam()));
    TestSend& send = world[0].send(1, 5, 100);
    world.settle();
    world[1].free_communicator(0);
    world[0].cancel(send);
    world.settle();
    EXPECT_TRUE(send.cancelled() && send.done && world.is_clean());
}

TEST_P(Protocol, ShutdownInMidTransferLeavesNoRegistration) {
    World world(forcing(GetParam(), {.memory_mode = verbs_like, .window = 2, .late_rma = true}));
    world[0].send(1, 5, several_windows, {.scattered = true});
    const TestReceive& receive = world[1].receive(0, 5, several_windows, {.scattered = true});
    for (const int rank : {1, 0, 1}) world[rank].progress();
    ASSERT_FALSE(receive.done);
    for (const int rank : {0, 1}) world[rank].stop();
    EXPECT_EQ(world.statistics().live_regions, 0U);
}

INSTANTIATE_TEST_SUITE_P(Engine, Protocol, testing::Values("eager", "copy", "get", "put", "split"),
                         [](const auto& protocol) { return protocol.param; });

TEST(Eager, AReceiveCanTakeAMessageThatIsStillArriving) {
    World world(forcing("eager", {.window = 1}));
    const TestSend& send = world[0].send(1, 5, 20'000);
    world[1].progress();
    const TestReceive* receive = world[1].receive_probed(0, 5, 20'000, {.scattered = true});
    ASSERT_TRUE(receive != nullptr && !receive->done);
    world.settle();
    EXPECT_TRUE(receive->got(send));
}

TEST(Eager, AContextThatIsUsedAgainStartsEmpty) {
    World world;
    for (int round = 0; round < 3; ++round) {
        EXPECT_EQ(world[1].probe(-1, -1), nullptr);
        for (int count = 0; count < 2; ++count) ASSERT_TRUE(transfers(world, 8, 8));
        world[0].send(1, 6, 8);
        world.settle();
        for (const int rank : {0, 1}) world[rank].free_communicator(0);
    }
    EXPECT_TRUE(world.is_clean());
}

TEST(Eager, AFewCommunicatorsInTurnNeedOneEnvelopeEach) {
    World world;
    unsigned envelopes = 0;
    world.network().tap = [&](ProcessId, ProcessId, Label label, Bytes) {
        if (kind_in(label) == Kind::eager || kind_in(label) == Kind::synchronous) ++envelopes;
        return true;
    };
    for (unsigned count = 0; count < 5 * slot_count; ++count) {
        const How how{.synchronous = count % 3 == 0, .context = count % slot_count};
        ASSERT_TRUE(transfers(world, 8, 8, how, how));
    }
    EXPECT_EQ(envelopes, slot_count);
}

TEST(Eager, AMessageToTheRankItselfGoesStraightIntoAPostedReceive) {
    World world;
    for (unsigned bits = 0; bits < 8; ++bits) {
        const std::size_t capacity = (bits & 4) != 0 ? 30'001 : 100'000;
        const TestReceive& receive = world[0].receive(-1, 5, capacity, {(bits & 1) != 0});
        const TestSend& send = world[0].send(0, 5, 100'000, {(bits & 2) != 0});
        EXPECT_TRUE(send.done && receive.got(send)) << bits;
    }
}

TEST(Rendezvous, ReceivesThatOutgrowTheCacheTogetherArriveWhole) {
    World world(forcing("copy", {.capabilities = {.max_packet = 32 * KiB + 1}}));
    constexpr int messages = 8;
    constexpr std::size_t size = 1600 * KiB + 3;
    for (int tag = 0; tag < messages; ++tag) {
        world[0].send(1, tag, size);
        world[1].receive(0, tag, size);
    }
    world.settle();
    for (int tag = 0; tag < messages; ++tag)
        EXPECT_TRUE(world[1].receives[tag].got(world[0].sends[tag]));
    EXPECT_EQ(world[1].engine().commons().backlog.bytes(), 0U);
}

TEST(Rendezvous, StreamsTakeTurnsOnlyIfBothFlowAndTheRankWaitsOnItsOwnCore) {
    const auto takes_turns = [](bool both_ways, Caller caller, bool crowded) {
        World world(over({}, "copy"));
        for (int rank = 0; rank < 2; ++rank) {
            world[rank].caller = caller;
            world[rank].is_crowded = crowded;
            if (rank == 1 && !both_ways) continue;
            world[rank].send(1 - rank, 0, 2 * MiB);
            world[1 - rank].receive(rank, 0, 2 * MiB);
        }
        world.settle();
        EXPECT_TRUE(world[1].receives.front().got(world[0].sends.front()));
        return world.statistics().crossing_attempts != 0;
    };
    EXPECT_TRUE(takes_turns(true, Caller::waits, false));
    EXPECT_FALSE(takes_turns(false, Caller::waits, false));
    EXPECT_FALSE(takes_turns(true, Caller::leaves, false));
    EXPECT_FALSE(takes_turns(true, Caller::waits, true));
}

TEST(Rendezvous, CrossingStreamsOfUnequalLengthsTradePackets) {
    for (std::uint64_t seed = 0; seed < 8; ++seed) {
        World world(over({.seed = seed, .window = 2, .short_rooms = seed % 2 != 0}, "copy"));
        for (int rank = 0; rank < 2; ++rank) {
            world[rank].caller = Caller::waits;
            for (int tag = 0; tag < 3; ++tag) {
                const std::size_t size = 50'001 + 30'000 * ((rank + tag) % 2);
                world[rank].send(1 - rank, tag, size);
                world[1 - rank].receive(rank, tag, size);
            }
        }
        world.settle();
        for (int rank = 0; rank < 2; ++rank) {
            for (int tag = 0; tag < 3; ++tag)
                EXPECT_TRUE(world[1 - rank].receives[tag].got(world[rank].sends[tag])) << seed;
        }
        EXPECT_GT(world.statistics().trades, 0U) << seed;
    }
}

// Each transport's poll can leave a packet for a trade.
TEST(Rendezvous, StreamsCrossOverTwoTransportsAtOnce) {
    const FakeOptions upward = FakeOptions{.window = 1}.upward();
    World world(
        {.ranks = 3, .settings = {{"rndv_scheme", "copy"}}, .fakes = {{.window = 1}, upward}});
    const std::array pairs{std::pair{0, 1}, std::pair{1, 0}, std::pair{1, 2}, std::pair{2, 1}};
    std::vector<std::pair<const TestSend*, const TestReceive*>> messages;
    for (const auto& [from, to] : pairs) {
        world[from].caller = Caller::waits;
        messages.emplace_back(&world[from].send(to, 0, 200'000),
                              &world[to].receive(from, 0, 200'000));
    }
    world.settle();
    for (const auto& [send, receive] : messages) EXPECT_TRUE(receive->got(*send));
}

TEST(Eager, AProbedMessageSurvivesANewConnection) {
    int loans = 0;
    for (std::uint64_t seed = 0; seed < 8; ++seed) {
        World world({.ranks = 3, .fakes = {{.seed = seed}}});
        ASSERT_EQ(world[1].probe(0, 0, 0), nullptr);
        const TestSend& send = world[0].send(1, 0, 51);
        world[1].progress();
        loans += world[1].engine().commons().loan.message != nullptr ? 1 : 0;
        world[1].send(2, 0, 8);
        EXPECT_TRUE(world[1].receive(0, 0, 51).got(send)) << seed;
    }
    EXPECT_GT(loans, 0);
}

TEST(Eager, AReceiveCanBeCancelledUntilItIsMatched) {
    World world;
    TestReceive& withdrawn = world[1].receive(-1, -1, 8);
    TestReceive& kept = world[1].receive(0, 5, 8);
    EXPECT_TRUE(Engine::cancel(withdrawn));
    const TestSend& send = world[0].send(1, 5, 8);
    world.settle();
    EXPECT_FALSE(Engine::cancel(kept));
    EXPECT_TRUE(kept.got(send) && !withdrawn.done);
}

TEST(Rendezvous, AContiguousReceiveFinishesWhileTheSenderComputes) {
    for (const char* scheme : {"auto", "get", "split"}) {
        for (const bool rma_uses_cpu : {false, true}) {
            FakeOptions fake{.shared_words = rma_uses_cpu ? 4U : 0U};
            fake.capabilities.rma_uses_cpu = rma_uses_cpu;
            World world(over(fake, scheme));
            const TestSend& send = world[0].send(1, 5, several_windows);
            const TestReceive& receive = world[1].receive(0, 5, several_windows);
            run_alone(world[1]);
            EXPECT_TRUE(receive.got(send)) << scheme << ' ' << rma_uses_cpu;
            world.settle();
            EXPECT_TRUE(send.done);
        }
    }
}

TEST(Rendezvous, AutoGetsByTheCpuOnASharedCoreThatSendsToo) {
    FakeOptions fake;
    fake.capabilities.rma_uses_cpu = true;
    World world(over(fake));
    const auto gotten_by_rank_1 = [&](bool crowded, bool sends_too) {
        world[1].is_crowded = crowded;
        const std::size_t before = world.statistics().get_bytes;
        if (sends_too) world[1].send(0, 1, 20'000, {.attended = true});
        const TestSend& send = world[0].send(1, 0, 30'000);
        const TestReceive& receive = world[1].receive(0, 0, 30'000);
        world.settle();
        EXPECT_TRUE(receive.got(send));
        if (sends_too) world[0].receive(1, 1, 20'000);
        world.settle();
        return world.statistics().get_bytes - before;
    };
    EXPECT_EQ(gotten_by_rank_1(true, true), 30'000U);
    EXPECT_EQ(gotten_by_rank_1(true, false), 0U);
    EXPECT_EQ(gotten_by_rank_1(false, true), 0U);
}

// Of a message from rank 0 whose receive is posted.
std::size_t bytes_gotten(World& world, std::size_t size, How how) {
    const std::size_t before = world.statistics().get_bytes;
    const TestReceive& receive = world[1].receive(0, 0, size);
    const TestSend& send = world[0].send(1, 0, size, how);
    world.settle();
    EXPECT_TRUE(receive.got(send));
    return world.statistics().get_bytes - before;
}

TEST(Rendezvous, AutoGetsByTheCpuFromASenderThatHasOtherWork) {
    FakeOptions fake;
    fake.capabilities.rma_uses_cpu = true;
    World world(over(fake));
    EXPECT_EQ(bytes_gotten(world, 30'000, {}), 0U);
    EXPECT_EQ(bytes_gotten(world, 6'000, {.attended = true, .one_of_many = true}), 6'000U);
    world[0].is_crowded = true;
    EXPECT_EQ(bytes_gotten(world, 30'000, {}), 30'000U);
    EXPECT_EQ(bytes_gotten(world, 30'000, {.attended = true}), 0U);
    EXPECT_EQ(bytes_gotten(world, 6'000, {}), 0U);
}

TEST(Rendezvous, OneOfManyThatFoundTheChannelBusyOutlastsTheLossOfGets) {
    FakeOptions fake{.window = 1, .rma_before_denial = 0};
    fake.capabilities.rma_uses_cpu = true;
    World world(over(fake));
    world[1].send(0, 0, 6'000, {.one_of_many = true});
    world[0].send(1, 1, 0);
    const TestSend& send = world[0].send(1, 0, 6'000, {.one_of_many = true});
    world[0].receive(1, 0, 6'000);
    run_alone(world[0]);
    ASSERT_EQ(world.statistics().denials, 1U);
    const TestReceive& receive = world[1].receive(0, 0, 6'000);
    world.settle();
    EXPECT_TRUE(receive.got(send));
}

TEST(Eager, OneOfManyStaysEagerUnderASettingOrWithoutGetsByTheCpu) {
    FakeOptions by_cpu;
    by_cpu.capabilities.rma_uses_cpu = true;
    for (const WorldOptions& options : {
             WorldOptions{},
             WorldOptions{.settings = {{"rndv_threshold", "7k"}}, .fakes = {by_cpu}},
             WorldOptions{.settings = {{"rndv_scheme", "copy"}}, .fakes = {by_cpu}},
         }) {
        World world(options);
        const TestSend& send = world[0].send(1, 0, 6'000, {.one_of_many = true});
        world.settle();
        EXPECT_TRUE(send.done);
    }
}

TEST(Rendezvous, WithoutACacheOnlyABlockingSendIsRegisteredInWindows) {
    FakeOptions fake{.memory_mode = {.remote_keys = true}};
    fake.capabilities.registration_cached = false;
    for (const bool attended : {false, true}) {
        World world(over(fake));
        const TestSend& send = world[0].send(1, 5, several_windows, {.attended = attended});
        const TestReceive& receive = world[1].receive(0, 5, several_windows);
        run_alone(world[1]);
        EXPECT_EQ(receive.done, !attended);
        world.settle();
        EXPECT_TRUE(receive.got(send));
        EXPECT_EQ(world.statistics().registrations, attended ? 3U : 1U);
    }
}

TEST(Rendezvous, ASlowGetLosesNoDataOfTheNextCopy) {
    FakeOptions fake{.late_rma = true};
    fake.capabilities.rma_uses_cpu = true;
    World world(over(fake));
    for (int tag = 0; tag < 2; ++tag) {
        world[0].send(1, tag, 20'000);
        world[1].receive(0, tag, 20'000, {.scattered = tag == 1});
    }
    world[1].progress();
    // The receiver tires of waiting and starts a get, and then the sender copies both messages.
    const std::size_t requests = world.statistics().in_flight;
    world.network().options.longest_delay = 1000;
    while (world.statistics().in_flight == requests) world[1].progress();
    world.network().options.longest_delay = 0;
    world.settle();
    for (const int tag : {0, 1}) EXPECT_TRUE(world[1].receives[tag].got(world[0].sends[tag]));
}

TEST(Rendezvous, AutoCopiesTheRestWhenGetsAreDeniedPartWay) {
    FakeOptions fake{.memory_mode = verbs_like, .late_rma = true, .rma_before_denial = 10};
    fake.capabilities.max_rma = 64 * KiB;
    World world(over(fake));
    for (int count = 0; count < 2; ++count) {
        EXPECT_TRUE(transfers(world, several_windows, several_windows));
        EXPECT_EQ(world.statistics().get_bytes, 640 * KiB);
    }
}

TEST(Rendezvous, AutoCopiesWhatCannotBeRegistered) {
    World world(over({.memory_mode = verbs_like, .failed_registration_percent = 100}));
    EXPECT_TRUE(transfers(world, 100'000, 100'000));
}

TEST(Rendezvous, AForcedSchemeThatStopsWorkingIsAnError) {
    for (const std::string scheme : {"get", "put", "split"}) {
        for (const auto& [fake, reason] :
             {std::pair{FakeOptions{.rma_before_denial = 0}, "stopped allowing it"},
              {{.memory_mode = verbs_like, .failed_registration_percent = 100}, "locked memory"}}) {
            World world(over(fake, scheme));
            EXPECT_TRUE(mentions(failure_of([&] { transfers(world, 100'000, 100'000); }),
                                 {"rndv_scheme forces " + scheme, "over fake", reason}));
        }
    }
}

}  // namespace
}  // namespace godwit::test
