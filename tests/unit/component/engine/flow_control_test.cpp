// Credit and the budget for unexpected messages.
#include <gtest/gtest.h>

#include <algorithm>

#include "tests/support/world.hpp"

namespace godwit::test {
namespace {

TEST(FlowControl, AFloodReceivedLastFirstEndsAtEveryLimit) {
    constexpr int count = 3000;
    for (const Credit limit : {0, 1, 800, 4000, 100'000}) {
        World world({.settings = {{"unexpected_limit", concat(limit)}}, .fakes = {{.window = 8}}});
        for (int tag = 0; tag < count; ++tag) world[0].send(1, tag, 100);
        world.settle();
        const auto buffered = std::ranges::count(world[0].sends, true, &TestSend::done);
        EXPECT_LE(buffered * cost_of(100), limit);
        for (int tag = count - 1; tag >= 0; --tag) world[1].receive(0, tag, 100);
        world.settle();
        for (int tag = 0; tag < count; ++tag) {
            const TestSend& send = world[0].sends[tag];
            ASSERT_TRUE(send.done && world[1].receives[count - 1 - tag].got(send)) << limit;
        }
        EXPECT_TRUE(world.is_clean());
    }
}

TEST(FlowControl, SendsAreBufferedAgainOnceAFloodHasDrained) {
    World world({.settings = {{"unexpected_limit", "64k"}}});
    std::vector<std::ptrdiff_t> buffered;
    for (int round = 0; round < 5; ++round) {
        world[0].sends.clear();
        for (int count = 0; count < 200; ++count) world[0].send(1, 0, 1000);
        world.settle();
        buffered.push_back(std::ranges::count(world[0].sends, true, &TestSend::done));
        EXPECT_GT(buffered.back() * cost_of(1000), 32 * 1024) << round;
        for (int count = 0; count < 200; ++count) world[1].receive(0, 0, 1000);
        world.settle();
        ASSERT_TRUE(world.is_clean());
    }
}

TEST(FlowControl, ProcessesOfOtherJobsLeaveTheBudgetToThoseThatStay) {
    Budget budget(64 * MiB, 4);
    for (int count = 0; count < 5000; ++count) {
        Allowance passing(budget, false);
        passing.spend(cost_of(40 * KiB));
        passing.refill();
    }
    Allowance own(budget, true);
    own.spend(budget.terms().share);
    EXPECT_GE(own.refill(), budget.terms().share);
}

TEST(FlowControl, AProcessOfAnotherJobGetsNoCreditBeyondTheLimit) {
    Budget budget(MiB, 1);
    Allowance other(budget, false);
    for (const Credit cost = cost_of(KiB);
         other.covers(cost) && budget.stored() < 2 * Credit{MiB};) {
        budget.store(cost);
        if (!other.spend(cost)) other.refill();
    }
    EXPECT_GT(budget.stored(), Credit{MiB} / 2);
    EXPECT_LE(budget.stored(), Credit{MiB});
}

TEST(FlowControl, ASleepingPeerHoldsUpNoOther) {
    World world({.ranks = 3, .settings = {{"unexpected_limit", "8k"}}, .fakes = {{.window = 1}}});
    for (int tag = 0; tag < 100; ++tag) world[0].send(2, tag, 500);
    const TestSend& send = world[0].send(1, 0, 50'000, {.scattered = true});
    const TestReceive& receive = world[1].receive(0, 0, 50'000);
    for (int step = 0; step < 1000; ++step) world[step % 2].progress();
    EXPECT_TRUE(send.done && receive.got(send));
}

}  // namespace
}  // namespace godwit::test
