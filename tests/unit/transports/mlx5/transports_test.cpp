// What rc_mlx5 and dc_mlx5 do beyond the conformance suite. Runs on the mlx5 model.
#include <gtest/gtest.h>

#include <algorithm>
#include <thread>

#include "tests/support/failure.hpp"
#include "tests/support/mlx5_model/console.hpp"
#include "tests/support/random.hpp"
#include "tests/support/stream.hpp"
#include "transports/mlx5/dc_path.hpp"

namespace godwit::mlx5 {
namespace {

using test::failure_of;
using test::Stream;
using test::TestHost;
using test::transport_named;
using test::Way;

Resource first_resource(const std::string& name) { return transport_named(name).probe({}).front(); }

TEST(Mlx5Listing, OtherVendorsDevicesAreRejected) {
    const Resource verbs = first_resource("rc_verbs");
    if (!verbs.usable() || verbs.name.starts_with("mlx5"))
        GTEST_SKIP() << "needs another vendor's device";
    for (const char* name : {"rc_mlx5", "dc_mlx5"}) {
        EXPECT_TRUE(test::mentions(first_resource(name).rejection, {"not an mlx5 adapter"}));
    }
}

class Mlx5Transports : public testing::Test {
protected:
    void SetUp() override {
        if (!mlx5_model::is_running()) GTEST_SKIP() << "needs contrib/on-mlx5-model";
        console.emplace();
    }

    TestHost& add_host(const std::string& transport, std::uint32_t job_id = 1) {
        const Job job{.self{job_id, static_cast<std::uint32_t>(hosts.size())}, .ranks = 100};
        return *hosts.emplace_back(
            std::make_unique<TestHost>(transport_named(transport), job, Parameters()));
    }

    // From one new host to each of `peers` others.
    std::deque<Stream> fan_out(std::size_t peers) {
        TestHost& root = add_host("dc_mlx5");
        std::deque<Stream> streams;
        while (streams.size() < peers) streams.emplace_back(root, add_host("dc_mlx5"));
        return streams;
    }

    // A process remembers its trials for good, so these tests each need a new one.
    void in_new_process(const std::function<void()>& body) {
        GTEST_FLAG_SET(death_test_style, "threadsafe");
        const auto child = [&] {
            body();
            const testing::TestResult& result =
                *testing::UnitTest::GetInstance()->current_test_info()->result();
            for (int i = 0; i < result.total_part_count(); ++i)
                std::cerr << result.GetTestPartResult(i);
            std::_Exit(HasFailure() ? 1 : 0);
        };
        EXPECT_EXIT(child(), testing::ExitedWithCode(0), "");
    }

    void expect_fallback(const char* fault, const char* symptom) {
        in_new_process([&] {
            console->settle(fault);
            EXPECT_TRUE(test::mentions(failure_of([&] { add_host("dc_mlx5"); }),
                                       {"self-test", "mlx5_0:1", symptom}));
            // The engine then skips it without a second warning.
            EXPECT_TRUE(test::mentions(first_resource("rc_mlx5").rejection, {"self-test"}));
            TestHost& sender = add_host("rc_verbs");
            Stream stream(sender, add_host("rc_verbs"));
            stream.send(Way::send, 8);
            stream.finish();
        });
    }

    std::vector<std::unique_ptr<TestHost>> hosts;
    // Ends first, so that a test that fails with the adapter held does not make the hosts wait.
    std::optional<mlx5_model::Console> console;
};

TEST_F(Mlx5Transports, ListingCreatesNoVerbsObject) {
    const mlx5_model::Statistics before = console->settle();
    for (const char* name : {"rc_mlx5", "dc_mlx5", "rc_verbs", "ud_verbs"}) {
        EXPECT_EQ(first_resource(name).rejection, "") << name;
    }
    const mlx5_model::Statistics after = console->settle();
    EXPECT_GT(after.contexts, before.contexts);
    EXPECT_EQ(after.objects, before.objects);
    add_host("rc_mlx5");
    EXPECT_GT(console->settle().objects, before.objects);
}

TEST_F(Mlx5Transports, TheListingFollowsTheFirmware) {
    const auto dma_engine = [] {
        const auto details = first_resource("rc_mlx5").details;
        return std::map(std::from_range, details)["DMA copy engine"];
    };
    EXPECT_EQ(dma_engine(), "no");
    const std::uint64_t objects = console->settle("--no-dc --dma-engine").objects;
    EXPECT_EQ(dma_engine(), "yes, unused");
    EXPECT_TRUE(first_resource("rc_mlx5").usable());
    EXPECT_TRUE(test::mentions(first_resource("dc_mlx5").rejection, {"no DC"}));
    EXPECT_EQ(console->settle().objects, objects);
}

TEST_F(Mlx5Transports, WithoutTheFirmwareDcIsTriedOnce) {
    for (const bool has_dc : {true, false}) {
        in_new_process([&] {
            const char* options = has_dc ? "--no-devx" : "--no-devx --no-dc";
            const std::uint64_t before = console->settle(options).objects;
            EXPECT_EQ(first_resource("dc_mlx5").usable(), has_dc);
            const std::uint64_t after = console->settle(options).objects;
            EXPECT_GT(after, before);
            EXPECT_EQ(first_resource("dc_mlx5").usable(), has_dc);
            EXPECT_EQ(console->settle().objects, after);
        });
    }
}

TEST_F(Mlx5Transports, TheSelfTestNoticesWrongBytes) {
    expect_fallback("--garble-direct", "wrong bytes");
}
TEST_F(Mlx5Transports, TheSelfTestNoticesLostDoorbells) {
    expect_fallback("--lose-direct", "did not complete");
}

TEST_F(Mlx5Transports, ALoneRequestGoesByBlueFlameAndABatchSharesADoorbell) {
    for (const char* name : {"rc_mlx5", "dc_mlx5"}) {
        TestHost& sender = add_host(name);
        Stream stream(sender, add_host(name));
        stream.send(Way::send, 8);
        stream.finish();
        const auto cost_of = [&](unsigned packets) {
            const mlx5_model::Statistics before = console->settle("--hold");
            const std::uint64_t counted = sender.transport().counter("doorbells");
            stream.channel().begin_batch();
            for (unsigned i = 0; i < packets; ++i) EXPECT_TRUE(stream.try_send(Way::send, 8));
            stream.channel().end_batch();
            const mlx5_model::Statistics after = console->settle();
            EXPECT_EQ(sender.transport().counter("doorbells"), counted + 1);
            stream.finish();
            return std::pair(after.doorbells - before.doorbells,
                             after.blueflame - before.blueflame);
        };
        EXPECT_EQ(cost_of(1), std::pair(1UL, 1UL)) << name;
        EXPECT_EQ(cost_of(5), std::pair(1UL, 0UL)) << name;
    }
}

// The adapter stands still until the sender gives up, and then looks at how far it went.
TEST_F(Mlx5Transports, ASenderStopsBeforeItsRingIsFull) {
    for (const char* name : {"rc_mlx5", "dc_mlx5"}) {
        console->settle("--rings=32");
        TestHost& sender = add_host(name);
        Stream stream(sender, add_host(name));
        stream.send(Way::send, 8);
        stream.finish();
        console->settle("--rings=32 --hold");
        while (stream.try_send(Way::send, stream.channel().capabilities().inline_bytes)) {
        }
        console->settle("--rings=32");
        stream.finish();
    }
}

TEST_F(Mlx5Transports, AnErrorCompletionNamesThePeerAndThePort) {
    for (const char* name : {"rc_mlx5", "dc_mlx5"}) {
        TestHost& sender = add_host(name);
        TestHost& receiver = add_host(name);
        Stream stream(sender, receiver);
        console->settle("--fail-after=0");
        const std::string failure = failure_of([&] {
            stream.send(Way::send, 8);
            stream.finish();
        });
        EXPECT_TRUE(test::mentions(failure, {sender.describe(receiver.id()), "mlx5_0:1", "retry"}));
    }
}

TEST_F(Mlx5Transports, DcReplacesTheInitiatorThatADepartedPeerBroke) {
    std::deque<Stream> streams = fan_out(2);
    hosts.pop_back();
    // The root has not polled, so it does not know yet.
    console->settle("--hold");
    ASSERT_TRUE(streams.back().try_send(Way::send, 8));
    console->settle("--fail-after=0");
    test::settle({hosts.front().get()});
    streams.front().send(Way::send, 8);
    streams.front().finish();
}

TEST_F(Mlx5Transports, AProcessOfAnotherJobRepeatsAGoodbyeThatIsLost) {
    for (const char* name : {"rc_mlx5", "ud_verbs"}) {
        TestHost& parent = add_host(name);
        Stream stream(parent, add_host(name, 2));
        stream.send(Way::send, 8);
        stream.finish();
        console->settle("--ud-loss=100");
        {
            const std::jthread leaver(
                [child = std::move(hosts.back())]() mutable { child.reset(); });
            std::this_thread::sleep_for(std::chrono::milliseconds(200));
            console->settle();
        }
        test::settle({&parent});
        for (int count = 0; count < 1000; ++count)
            ASSERT_TRUE(stream.try_send(Way::send, 8)) << name;
    }
}

TEST_F(Mlx5Transports, DcTakesNoInitiatorWithASmallerRingThanItsChannelsFill) {
    std::deque<Stream> streams = fan_out(1);
    console->settle("--send-blocks=512");
    EXPECT_TRUE(test::mentions(failure_of([&] { streams.front().try_send(Way::send, 8); }),
                               {"DC initiator", "ulimit -l"}));
}

// Such a rank keeps its service thread from standing in. The model tells when all has arrived.
TEST_F(Mlx5Transports, UdKeepsUpInARankThatPollsSeldom) {
    TestHost& sender = add_host("ud_verbs");
    TestHost& receiver = add_host("ud_verbs");
    Stream stream(sender, receiver);
    for (int count = 0; count < 1000; ++count) stream.send(Way::send, 8);
    stream.finish();
    // On a slow machine the service thread can stand in after all, and stores some for later polls.
    bool kept_up = false;
    for (int tries = 0; tries < 20 && !kept_up; ++tries) {
        for (int count = 0; count < 80; ++count)
            test::poll_until({&sender}, "room", [&] { return stream.try_send(Way::send, 8); });
        console->settle();
        std::this_thread::sleep_for(std::chrono::milliseconds(15));
        receiver.poll();
        kept_up = stream.has_arrived();
        stream.finish();
    }
    EXPECT_TRUE(kept_up);
}

constexpr std::size_t crowd = DcPath::Rail::usual_initiators + 4;

// Late requests on one initiator would be overtaken if their peer moved to another too soon.
TEST_F(Mlx5Transports, DcKeepsEachPeersOrderAmongMorePeersThanInitiators) {
    std::deque<Stream> streams = fan_out(crowd);
    const std::uint64_t objects = console->settle("--late=300").objects;
    test::Random random(1);
    for (unsigned burst = 0; burst < 1500; ++burst) {
        Stream& stream = streams[random.below(crowd)];
        for (std::size_t left = random.between(1, 3); left > 0; --left) {
            stream.send(Way::send, random.one_of<std::size_t>({0, 8, 200, 3000}));
        }
        if (burst % 20 == 0) std::ranges::for_each(hosts, &TestHost::poll);
    }
    std::ranges::for_each(streams, &Stream::finish);
    EXPECT_GT(console->settle().objects, objects + DcPath::Rail::usual_initiators);
}

// The same, with the adapter's steps drawn from the seed instead of the clock.
TEST_F(Mlx5Transports, DcKeepsEachPeersOrderWhileTheAdapterLags) {
    std::deque<Stream> streams = fan_out(4);
    test::Random random(1);
    for (unsigned step = 0; step < 2000; ++step) {
        if (step % 16 == 0) console->settle("--hold --late=0");
        if (random.percent(20)) std::ranges::for_each(hosts, &TestHost::poll);
        streams[random.below(streams.size())].try_send(Way::send, 8);
    }
    console->settle();
    std::ranges::for_each(streams, &Stream::finish);
}

// The peers owe credits at once, and the root has too few initiators to repay them all.
TEST_F(Mlx5Transports, DcRepaysCreditsToMorePeersThanInitiators) {
    TestHost& root = add_host("dc_mlx5");
    std::deque<Stream> streams;
    while (streams.size() < crowd) streams.emplace_back(add_host("dc_mlx5"), root);
    console->settle("--late=2000");
    for (unsigned packet = 0; packet < 2 * ib::PacketCredits::window; ++packet) {
        for (Stream& stream : streams) stream.send(Way::send, 8);
    }
    std::ranges::for_each(streams, &Stream::finish);
}

// Each of them has a full receive queue, and so holds its initiator for as long as it sleeps.
TEST_F(Mlx5Transports, DcPeersThatSleepHoldUpNoOther) {
    std::deque<Stream> streams = fan_out(crowd);
    for (std::size_t i = 1; i < crowd; ++i) {
        test::poll_until({hosts.front().get()}, "an initiator",
                         [&] { return streams[i].try_send(Way::send, 8); });
        for (unsigned packet = 0; packet < 24; ++packet) streams[i].try_send(Way::send, 8);
    }
    streams.front().send(Way::send, 3000);
    streams.front().finish();
    EXPECT_GE(console->settle().receiver_not_ready, crowd - 1);
    std::ranges::for_each(streams, &Stream::finish);
}

}  // namespace
}  // namespace godwit::mlx5
