// Whole engines under the simulator, and what they cost at scale.
#include <gtest/gtest.h>

#include <cstdlib>

#include "tests/support/heap.hpp"
#include "tests/support/simulator.hpp"
#include "tests/support/world.hpp"

namespace godwit::test {
namespace {

std::uint64_t number_from(const char* variable, std::uint64_t otherwise) {
    const char* const text = secure_getenv(variable);
    return text == nullptr ? otherwise : std::stoull(text);
}

TEST(Simulator, RandomProgramsKeepOrderDeliverOnceAndEnd) {
    const std::uint64_t first = number_from("GODWIT_FIRST_SEED", 0);
    const std::uint64_t count = number_from("GODWIT_SEEDS", 400);
    for (std::uint64_t seed = first; seed - first < count; ++seed) {
        ASSERT_NO_THROW(simulate(seed)) << "replay with GODWIT_SEEDS=1 GODWIT_FIRST_SEED=" << seed;
    }
}

TEST(Simulator, SeedsReplayAndReachTheRarePaths) {
    SimulationResult total;
    for (std::uint64_t seed = 0; seed < 40; ++seed) {
        const SimulationResult result = simulate(seed);
        EXPECT_EQ(simulate(seed).trace, result.trace) << seed;
        EXPECT_NE(result.trace, std::exchange(total.trace, result.trace));
        total.received += result.received;
        total.cancelled += result.cancelled;
        total.rma_bytes += result.rma_bytes;
        total.denials += result.denials;
        total.trades += result.trades;
    }
    EXPECT_GT(total.received, 1000U);
    EXPECT_GT(total.cancelled, 10U);
    EXPECT_GT(total.rma_bytes, 1 * MiB);
    EXPECT_GT(total.denials, 0U);
    EXPECT_GT(total.trades, 0U);
}

class Footprint : public testing::Test {
    void SetUp() override {
        if (!heap_is_observable()) GTEST_SKIP() << "a sanitizer owns the heap";
    }
};

std::size_t bytes_freed_by_stopping(Process& process) {
    const std::size_t before = heap_bytes();
    process.stop();
    return before - heap_bytes();
}

TEST_F(Footprint, APeerThatIsNotUsedCostsNothing) {
    const auto cost_in_job_of = [](int ranks) {
        World world({.ranks = ranks});
        world[0].send(1, 0, 8);
        world.settle();
        return bytes_freed_by_stopping(world[0]);
    };
    EXPECT_LT(cost_in_job_of(1'000'000), cost_in_job_of(2) + 4 * KiB);
}

TEST_F(Footprint, TenThousandPeersInUseCostUnderTwoKilobytesEach) {
    constexpr int peers = 10'000;
    World world({.ranks = peers + 1, .settings = {{"rndv_threshold", "100"}}});
    Process& hub = world[0];
    for (int rank = 1; rank <= peers; ++rank) {
        for (const std::size_t size : {8, 200}) {
            const TestSend& out = hub.send(rank, 0, size);
            const TestSend& in = world[rank].send(0, 0, size);
            const TestReceive& there = world[rank].receive(0, 0, size);
            const TestReceive& here = hub.receive(-1, -1, size);
            world.settle();
            ASSERT_TRUE(there.got(out) && here.got(in) && out.done && in.done) << rank;
        }
        hub.sends.clear();
        hub.receives.clear();
        world.remove(rank);
    }
    ASSERT_EQ(hub.engine().peers().size(), std::size_t{peers});
    EXPECT_TRUE(hub.engine().commons().awake.empty()) << "idle peers are polled";
    // This includes the fake transport's channels.
    const std::size_t per_peer = bytes_freed_by_stopping(hub) / peers;
    RecordProperty("bytes_per_peer", static_cast<int>(per_peer));
    EXPECT_LT(per_peer, 2 * KiB);
}

TEST_F(Footprint, AFloodStaysWithinTheLimitWithItsBookkeeping) {
    for (const std::size_t size : {0, 65, 3000}) {
        World world({.ranks = 3, .settings = {{"unexpected_limit", "4m"}}});
        // Like a loop of blocking sends, each sender stops at the first that does not finish.
        for (const int rank : {1, 2}) {
            for (int tag = 0;; ++tag) {
                const TestSend& send = world[rank].send(0, tag, size);
                if (!send.done) world.settle();
                if (!send.done) break;
            }
        }
        // Each kind of search builds its index.
        for (const auto& [source, tag] : {std::pair{0, 0}, {0, -1}, {-1, 1 << 30}}) {
            EXPECT_EQ(world[0].probe(source, tag), nullptr);
        }
        const std::size_t held = bytes_freed_by_stopping(world[0]);
        EXPECT_LT(held, 4 * MiB) << size;
        EXPECT_GT(held, 2 * MiB) << size;
    }
}

// Sends to `rank` and receives there, as often as asked, with operations that live on the stack.
void exchange_eagerly(World& world, int rank, int rounds) {
    static std::array<std::byte, 4 * KiB> out;
    static std::array<std::byte, 4 * KiB> in;
    static int open = 0;
    Process& sender = world[0];
    Process& receiver = world[rank];
    const auto progress_until = [&](const auto& done) {
        while (!done()) {
            sender.progress();
            receiver.progress();
        }
    };
    for (int round = 0; round < rounds; ++round) {
        const bool expected = round % 2 == 0;
        // An unexpected message is free only if it fits within its bookkeeping.
        const std::size_t size =
            round * 37 % (expected ? out.size() : sizeof Message::short_payload);
        Send send{.on_done = [](Send&) { --open; }, .buffer = {out.data(), size}};
        Receive receive{.on_done = [](Receive&) { --open; },
                        .communicator = &receiver.communicator(),
                        .buffer = {in.data(), size}};
        open = 2;
        if (expected) receiver.engine().start(receive);
        Communicator& on = sender.communicator();
        if (sender.engine().send_brief(on, Rank{rank}, {}, {out.data(), size}) != nullptr) {
            --open;
        } else {
            sender.engine().start(on, Rank{rank}, send);
        }
        progress_until([&] { return expected || receiver.probe(0, 0) != nullptr; });
        if (!expected) receiver.engine().start(receive);
        progress_until([] { return open == 0; });
    }
}

TEST_F(Footprint, SteadyEagerTrafficAllocatesNothing) {
    World world({.fakes = {}, .real_transports = {"self", "shm"}});
    for (const int rank : {0, 1}) {
        exchange_eagerly(world, rank, 10'000);
        const std::size_t before = allocations_so_far();
        exchange_eagerly(world, rank, 10'000);
        EXPECT_EQ(allocations_so_far(), before) << "to rank " << rank;
    }
}

}  // namespace
}  // namespace godwit::test
