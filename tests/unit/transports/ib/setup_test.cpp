// What the RDMA transports decide without a device: ports, GIDs, routes, credits and messages.
#include <gtest/gtest.h>

#include <arpa/inet.h>

#include <deque>

#include "tests/support/failure.hpp"
#include "tests/support/random.hpp"
#include "transports/ib/connector.hpp"

namespace godwit::ib {
namespace {

using test::failure_of;
using test::mentions;
using test::Random;

Settings settings_with(const char* name = "devices", const char* value = "all") {
    return Settings::read(Parameters().set(name, value));
}

ibv_gid_entry gid_entry(std::uint32_t index, const char* text,
                        ibv_gid_type type = IBV_GID_TYPE_ROCE_V2) {
    ibv_gid_entry entry{.gid_index = index, .gid_type = type};
    EXPECT_EQ(inet_pton(AF_INET6, text, &entry.gid), 1);
    return entry;
}

PortFacts lid_port(std::uint16_t lid, const char* device = "mlx5_0", unsigned distance = 10) {
    return {.device = device,
            .number = 1,
            .state{.state = IBV_PORT_ACTIVE,
                   .active_mtu = IBV_MTU_4096,
                   .lid = lid,
                   .sm_lid = 1,
                   .active_width = 2,
                   .active_speed = 32,
                   .link_layer = IBV_LINK_LAYER_INFINIBAND},
            .pkeys{0xffff},
            .distance = distance};
}

PortFacts roce_port(std::vector<ibv_gid_entry> gids, const char* device = "mlx5_0") {
    PortFacts facts = lid_port(0, device);
    facts.state.link_layer = IBV_LINK_LAYER_ETHERNET;
    facts.gids = std::move(gids);
    return facts;
}

std::string rejection_of(const PortFacts& facts, const Settings& settings = settings_with()) {
    return judge_port(facts, settings).resource.rejection;
}

std::vector<PortInfo> chosen_ports(const std::vector<PortFacts>& node, std::uint32_t rank = 0,
                                   const Settings& settings = settings_with()) {
    std::vector<PortInfo> ports;
    ports.reserve(node.size());
    for (const PortFacts& facts : node) ports.push_back(judge_port(facts, settings));
    return choose_ports(ports, rank);
}

// As a peer gets it.
Address address_of(const std::vector<PortFacts>& node, const Settings& settings = settings_with()) {
    Address address{.token = 7};
    for (PortInfo& port : chosen_ports(node, 0, settings)) {
        port.address.port = port.address.device = static_cast<std::uint8_t>(address.ports.size());
        address.ports.push_back(port.address);
    }
    return Address::decode(address.encode());
}

TEST(IbSettings, AreReadAsTyped) {
    EXPECT_EQ(settings_with("pkey", " 0X8001\r\n").partition, 1);
    EXPECT_EQ(settings_with("max_inline", "0").max_inline, 0U);
    EXPECT_EQ(settings_with("max_inline", "1K").max_inline, largest_inline);
    EXPECT_EQ(settings_with("gid_index", "AUTO").gid_index, std::nullopt);
    EXPECT_EQ(settings_with("peer_timeout", "0").peer_timeout, Milliseconds::max());
    EXPECT_EQ(settings_with("devices", "^ MLX5_0 : 01, rxe0").devices.names,
              (std::vector<std::string>{"mlx5_0:1", "rxe0"}));
    for (const auto& bad : {std::pair("pkey", "0x8000"),
                            {"devices", "^mlx5_0 mlx5_1"},
                            {"devices", "^mlx5_0;mlx5_1"},
                            {"devices", "mlx5_0/1"},
                            {"devices", "mlx5_*"},
                            {"devices", "mlx5_0:"},
                            {"devices", "mlx5_0:0"},
                            {"devices", ":1"},
                            {"devices", "auto"},
                            {"pkey", "65536"},
                            {"gid_index", "-1"},
                            {"service_level", "16"},
                            {"traffic_class", "256"},
                            {"max_inline", "x"}}) {
        EXPECT_TRUE(mentions(failure_of([&] { settings_with(bad.first, bad.second); }),
                             {concat("pml_godwit_", bad.first), bad.second}));
    }
}

TEST(IbSettings, AnAdapterGivesUpWithinThePeerTimeout) {
    for (const int seconds : {1, 5, 20, 60}) {
        const double worst = 4.096e-6 * (1 << ack_timeout_exponent(std::chrono::seconds(seconds))) *
                             4 * (transport_retries + 1);
        EXPECT_LE(worst, seconds);
        EXPECT_GT(worst, seconds / 2.0);
    }
    EXPECT_EQ(ack_timeout_exponent(Milliseconds::max()), 20);
}

TEST(IbPorts, IwarpAndExcludedDevicesAreNeverOpened) {
    const auto rejection = [](const char* devices, ibv_transport_type type = IBV_TRANSPORT_IB) {
        return device_rejection("mlx5_1", type, settings_with("devices", devices));
    };
    EXPECT_TRUE(mentions(rejection("mlx5_1", IBV_TRANSPORT_IWARP), {"iWARP"}));
    EXPECT_NE(rejection("all", IBV_TRANSPORT_UNSPECIFIED), "");
    for (const char* devices : {"mlx5_0", "^MLX5_1", "mlx5_10:1"}) {
        EXPECT_TRUE(mentions(rejection(devices), {"pml_godwit_devices"})) << devices;
    }
    for (const char* devices : {"all", "mlx5_0, mlx5_1", "mlx5_1:2", "^mlx5_1:2", "^mlx5_10"}) {
        EXPECT_EQ(rejection(devices), "") << devices;
    }
}

TEST(IbPorts, EachRejectionHasItsReason) {
    PortFacts port = lid_port(5);
    EXPECT_EQ(rejection_of(port, settings_with("devices", "MLX5_0:1")), "");
    EXPECT_TRUE(mentions(rejection_of(port, settings_with("devices", "mlx5_0:2")), {"excluded"}));
    EXPECT_TRUE(mentions(rejection_of(port, settings_with("pkey", "0x8002")), {"partition 0x2"}));
    EXPECT_TRUE(mentions(rejection_of(port, settings_with("gid_index", "3")), {"GID at index 3"}));
    EXPECT_TRUE(mentions(rejection_of(lid_port(0)), {"subnet manager"}));
    EXPECT_TRUE(mentions(rejection_of(roce_port({gid_entry(0, "::")})), {"no usable GID"}));
    port.state.state = IBV_PORT_INIT;
    EXPECT_TRUE(mentions(rejection_of(port), {"subnet manager"}));
    port.state.state = IBV_PORT_DOWN;
    EXPECT_TRUE(mentions(rejection_of(port), {"down"}));
}

TEST(IbPorts, ThePartitionIsFoundByValueAndFullMembershipWins) {
    PortFacts port = lid_port(5);
    port.pkeys = {0x7fff, 0x8000, 0x0002, 0x8001, 0x8002};
    EXPECT_EQ(judge_port(port, settings_with()).pkey_index, 3);
    EXPECT_EQ(judge_port(port, settings_with("pkey", "2")).pkey_index, 4);
    const Address limited = address_of({port}, settings_with("pkey", "0xffff"));
    EXPECT_TRUE(possible_routes(limited, limited).empty());
    EXPECT_TRUE(possible_routes(address_of({port}), address_of({lid_port(6)})).empty());
    EXPECT_EQ(possible_routes(limited, address_of({lid_port(6)})).size(), 1U);
}

TEST(IbPorts, TheNearestComeFirstAndEveryNetworkIsKept) {
    PortFacts ethernet = roce_port({gid_entry(0, "::ffff:10.0.0.1")}, "ethernet");
    ethernet.distance = 32;
    const std::vector node{ethernet,         lid_port(1, "a", 21), lid_port(2, "b", 21),
                           lid_port(3, "c"), lid_port(4, "d"),     lid_port(0, "unconfigured")};
    const auto names = [&](std::uint32_t rank) {
        std::string text;
        for (const PortInfo& port : chosen_ports(node, rank)) text += port.facts.device + ' ';
        return text;
    };
    EXPECT_EQ(names(0), "c d a ethernet ");
    EXPECT_EQ(names(1), "d c a ethernet ");
}

TEST(IbRoutes, PortsWithOnlyALidTalkWithoutAGlobalHeader) {
    PortFacts small = lid_port(9);
    small.state.active_mtu = IBV_MTU_1024;
    small.gids = {gid_entry(0, "fe80::9", IBV_GID_TYPE_IB)};
    const std::vector<Route> routes =
        possible_routes(address_of({lid_port(5)}), address_of({small}));
    ASSERT_EQ(routes.size(), 1U);
    EXPECT_EQ(routes[0].there.lid, 9);
    EXPECT_EQ(routes[0].back.lid, 5);
    EXPECT_EQ(routes[0].there.global + routes[0].back.global, 0);
    EXPECT_EQ(mtu_bytes(routes[0].there.mtu), 1024U);

    PortFacts virtual_function = small;
    virtual_function.state.flags = IBV_QPF_GRH_REQUIRED;
    const Address needs_grh = address_of({virtual_function});
    EXPECT_EQ(possible_routes(address_of({small}), needs_grh).at(0).there.global, 1);
    EXPECT_TRUE(possible_routes(address_of({lid_port(5)}), needs_grh).empty());
}

TEST(IbRoutes, HostsWithDifferentGidTablesAgree) {
    constexpr ibv_gid_type v1 = IBV_GID_TYPE_ROCE_V1;
    const Address rich = address_of(
        {roce_port({gid_entry(0, "fe80::1", v1), gid_entry(1, "fe80::1"),
                    gid_entry(2, "::ffff:172.17.0.1", v1), gid_entry(3, "::ffff:172.17.0.1"),
                    gid_entry(5, "::ffff:10.0.0.1"), gid_entry(7, "::ffff:10.9.0.1")})});
    const auto indexes = [&](std::vector<ibv_gid_entry> table) {
        const Route best = possible_routes(rich, address_of({roce_port(std::move(table))})).at(0);
        EXPECT_EQ(best.there.global, 1);
        return std::pair<int, int>(best.there.gid_index, best.back.gid_index);
    };
    EXPECT_EQ(indexes({gid_entry(0, "fe80::2"), gid_entry(1, "::ffff:10.0.0.2")}), std::pair(5, 1));
    EXPECT_EQ(indexes({gid_entry(0, "fe80::2", v1), gid_entry(4, "fe80::2")}), std::pair(1, 4));
    EXPECT_EQ(indexes({gid_entry(2, "fe80::2", v1), gid_entry(3, "fd00::2")}), std::pair(0, 2));
}

TEST(IbRoutes, NoRouteIsExplainedWithBothSidesPorts) {
    const Address own = address_of({lid_port(5)});
    Address theirs = address_of({roce_port({gid_entry(1, "::ffff:10.0.0.2")})});
    ++theirs.token;
    const Reach reach = reach_between(own, theirs);
    EXPECT_EQ(reach.verdict, Reach::Verdict::no);
    EXPECT_TRUE(mentions(reach.reason, {"LID 5", "RoCE v2 10.0.0.2", "pml_godwit_devices"}));
}

TEST(IbRoutes, StripesPairPortsOfOneSubnetAndOnlyEqualOnes) {
    const auto lanes = [](const Address& own, const Address& theirs) {
        std::string text;
        for (const Route& route : parallel_routes(possible_routes(own, theirs), max_ports)) {
            text += concat(+route.there.port, '-', +route.there.peer_device, ' ');
        }
        return text;
    };
    const auto port = [](const char* gid) { return roce_port({gid_entry(1, gid)}); };
    EXPECT_EQ(lanes(address_of({port("::ffff:10.0.1.1"), port("::ffff:10.0.2.1")}),
                    address_of({port("::ffff:10.0.2.2"), port("::ffff:10.0.1.2")})),
              "0-1 1-0 ");

    const Address two = address_of({lid_port(1), lid_port(2)});
    PortFacts slow = lid_port(4);
    slow.state.active_speed = 16;
    EXPECT_EQ(lanes(two, two), "0-0 1-1 ");
    EXPECT_EQ(lanes(two, address_of({lid_port(3)})), "0-0 ");
    EXPECT_EQ(lanes(two, address_of({lid_port(3), slow})), "0-0 ");
    EXPECT_EQ(lanes(address_of({lid_port(3), lid_port(4, "far", 21)}), two), "0-0 ");
}

TEST(IbRoutes, SoftRoceAtEitherEndKeepsReadsApart) {
    const auto node = [](std::uint32_t vendor) {
        PortFacts port = roce_port({gid_entry(1, "::ffff:10.0.0.1")});
        port.limits.vendor_id = vendor;
        return address_of({port, port, port});
    };
    const auto lanes = [](const Address& own, const Address& theirs) {
        std::string text;
        for (const Route& route :
             with_read_lanes(parallel_routes(possible_routes(own, theirs), max_ports))) {
            EXPECT_EQ(route.there.only_reads, route.back.only_reads);
            text += concat(+route.there.port, route.there.only_reads != 0 ? "r " : " ");
        }
        return text;
    };
    const Address hard = node(0x02c9);
    const Address soft = node(0xffffff);
    EXPECT_EQ(lanes(hard, hard), "0 1 2 ");
    EXPECT_EQ(lanes(hard, soft), "0 1 0r 1r ");
    EXPECT_EQ(lanes(soft, hard), "0 1 0r 1r ");
}

TEST(IbMessages, DamagedAddressesFailOrGiveSafeRoutes) {
    const Address own = address_of({lid_port(1), roce_port({gid_entry(1, "::ffff:10.0.0.1")})});
    Random random(1);
    int refused = 0;
    for (int round = 0; round < 3000; ++round) {
        Blob blob = own.encode();
        for (int i = 0; i < 4; ++i) blob[random.below(blob.size())] = std::byte(random.below(256));
        if (random.percent(10)) blob.resize(random.below(2 * blob.size()));
        const std::string failure = failure_of([&] {
            const Address theirs = Address::decode(blob);
            for (const Route& route : possible_routes(own, theirs)) {
                ASSERT_TRUE(route.there.valid(own.ports.size()));
            }
            EXPECT_NE(explain_no_route(own, theirs), "");
        });
        if (failure.empty()) continue;
        ++refused;
        ASSERT_TRUE(mentions(failure, {"same Godwit build"}));
    }
    EXPECT_GT(refused, 300);
}

TEST(IbMessages, ControlPacketsNeedTheTokenAndAPortThatExists) {
    const ControlHeader header{.token = 7, .sender{.there{.port = 1, .mtu = IBV_MTU_256}}};
    const auto passes = [](Bytes packet, std::uint64_t token, std::size_t ports) {
        return take_control_header(packet, token, ports).has_value();
    };
    EXPECT_TRUE(passes(bytes_of(header), 7, 2));
    EXPECT_FALSE(passes(bytes_of(header), 7 + (1ULL << 63), 2));
    EXPECT_FALSE(passes(bytes_of(header), 7, 1));
    EXPECT_FALSE(passes(bytes_of(header).first(sizeof header - 1), 7, 2));

    Offer offer{.lane_count = 1};
    offer.lanes[0].path = header.sender.there;
    EXPECT_TRUE(Offer::decode(bytes_of(offer), 2));
    EXPECT_FALSE(Offer::decode(bytes_of(offer), 1));
    EXPECT_FALSE(Offer::decode(bytes_of(offer).subspan(1), 2));
    for (const std::uint16_t lanes : {0, 2, 5, 65535}) {
        offer.lane_count = lanes;
        EXPECT_FALSE(Offer::decode(bytes_of(offer), 2)) << lanes;
    }
}

// Soft-RoCE frees the slots of unsignalled requests by itself. This queue, like hardware, does not.
TEST(IbCredits, ASendQueueNeverOverflowsOrStallsAsItsCountersWrap) {
    for (const std::uint32_t depth : {2, 3, 16, 31, 128}) {
        SCOPED_TRACE(depth);
        SendCredits credits(depth);
        std::deque<Completion*> queue;  // null for an unsignalled request
        std::deque<Completion> signalled;
        Random random(depth);
        for (int step = 0; step < 20'000; ++step) {
            ASSERT_LE(queue.size() + credits.room(), depth);
            if (credits.available() && random.percent(step % 2000 < 1000 ? 97 : 60)) {
                SendCredits::Group& group = credits.open_group();
                const bool wanted = random.percent(5);
                const bool signals = credits.take(wanted);
                ASSERT_TRUE(signals || !wanted);
                if (signals) group.done = &signalled.emplace_back();
                queue.push_back(signals ? group.done : nullptr);
            } else if (credits.unfinished_groups() > 0) {
                while (queue.front() == nullptr) queue.pop_front();
                ASSERT_EQ(credits.retire().done, queue.front());
                queue.pop_front();
            } else {
                ASSERT_TRUE(credits.available()) << "full, and no completion will come";
                ASSERT_EQ(credits.unsignalled(), queue.size());
            }
        }
        EXPECT_GT(signalled.size(), 1000U);
    }
}

TEST(IbCredits, OneRequestInSixteenIsSignalled) {
    SendCredits credits(send_queue_depth);
    EXPECT_NE(failure_of([&] { credits.retire(); }), "");
    std::uint32_t posted = 0;
    for (; credits.available(); ++posted) EXPECT_EQ(credits.take(), posted % 16 == 15);
    EXPECT_EQ(posted, send_queue_depth);
}

// Credits lie where a label has its flags, and must not pass for `lasting`.
TEST(IbHeader, KeepsItsLabelApartFromCreditsAndSlot) {
    const PacketHeader header = PacketHeader::of({0x81828384, 0x85}, 0xff, 0x8687);
    EXPECT_EQ(std::tuple(header.word, header.kind, header.credits, header.slot),
              std::tuple(0x81828384, 0x85, 0xff, 0x8687));
    const Label label = header.label();
    EXPECT_EQ(std::tuple(label.word, label.kind, label.flags), std::tuple(0x81828384, 0x85, 0));
}

TEST(IbCredits, AOneWayStreamGetsItsCreditsBackBeforeTheyRunOut) {
    PacketCredits sender;
    PacketCredits receiver;
    std::uint32_t in_flight = 0;
    for (; sender.available(); ++in_flight) sender.spend();
    EXPECT_EQ(in_flight, PacketCredits::window);
    for (; !receiver.overdue(); --in_flight) receiver.owe();
    EXPECT_GT(in_flight, 0U);
    sender.gain(receiver.repay());
    for (; sender.available(); ++in_flight) sender.spend();
    EXPECT_EQ(in_flight, PacketCredits::window);
    receiver.owe();
    EXPECT_EQ(receiver.spend(), 1);
    EXPECT_EQ(receiver.spend(), 0);
}

}  // namespace
}  // namespace godwit::ib
