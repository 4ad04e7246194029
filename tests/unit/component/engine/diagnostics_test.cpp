// What an engine tells of its queues and its traffic.
#include "component/engine/diagnostics.hpp"

#include <algorithm>

#include "tests/support/failure.hpp"
#include "tests/unit/component/engine/transfers.hpp"

namespace godwit::test {
namespace {

TEST(Diagnostics, AStalledRankListsWhatItWaitsFor) {
    World world;
    world[0].send(1, 7, 100'000);
    world[1].send(0, 8, 24, {.context = 3});
    world[0].communicator(3);
    for (int count = 0; count < 500; ++count) world[0].receive(-1, 9, 16);
    world.settle();
    const std::string text = describe_queues(world[0].engine());
    EXPECT_TRUE(mentions(
        text,
        {"posted receives: 500", "communicator 0, from any source, tag 9, up to 16 bytes",
         "communicator 3, from rank 1, tag 8, 24 bytes", "to rank 1 on node1, tag 7, 100000"}));
    EXPECT_LT(std::ranges::count(text, '\n'), 30);
}

TEST(Diagnostics, GaugesCountByTransportAndProtocol) {
    World world;
    for (const std::size_t size : {10, 20, 100'000}) ASSERT_TRUE(transfers(world, size, size));
    world[1].receive(0, 0, 0);
    std::map<std::string, std::uint64_t> nonzero;
    for (const Gauge& gauge : all_gauges(std::array{world.network().info()})) {
        const std::uint64_t sum = gauge.read(world[0].engine()) + gauge.read(world[1].engine());
        if (sum != 0) nonzero[gauge.name] = sum;
    }
    EXPECT_EQ(nonzero, (decltype(nonzero){{"posted_receives", 1},
                                          {"fake_eager_messages", 2},
                                          {"fake_eager_bytes", 30},
                                          {"fake_rendezvous_messages", 1},
                                          {"fake_rendezvous_bytes", 100'000},
                                          {"fake_get_messages", 1},
                                          {"fake_get_bytes", 100'000}}));
}

}  // namespace
}  // namespace godwit::test
