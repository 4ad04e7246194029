// The promises of transports/channel.hpp and transport.hpp about set-up and packets.
#include "tests/unit/transports/conformance.hpp"

#include <unistd.h>

#include <algorithm>
#include <filesystem>

namespace godwit::test {

void Conformance::SetUp() {
    const std::vector<Resource> resources = info.probe(parameters);
    ASSERT_FALSE(resources.empty()) << "a probe gives a resource, if only to carry a rejection";
    if (std::ranges::none_of(resources, &Resource::usable)) {
        GTEST_SKIP() << info.name << " is unusable: " << resources.front().rejection;
    }
    open_pair(every_demand);
}

void Conformance::TearDown() {
    for (const auto& host : hosts) {
        for (const auto& peer : hosts) {
            EXPECT_TRUE(HasFailure() || host->received_from(peer->id()).empty()) << "stray packets";
        }
    }
}

TestHost& Conformance::add_host(std::uint32_t job) {
    const ProcessId self{static_cast<std::uint32_t>(getpid()) + job,
                         job == 0 ? static_cast<std::uint32_t>(hosts.size()) : 0};
    return *hosts.emplace_back(
        std::make_unique<TestHost>(info, Job{self, 4, 4}, parameters, offered));
}

void Conformance::open_pair(const MemoryMode& offer) {
    hosts.clear();
    offered = offer;
    a = &add_host();
    b = &add_host();
    const Reach reach = a->reach(*b);
    if (reach.verdict != Reach::Verdict::no) return;
    ASSERT_NE(a->reach(*a).verdict, Reach::Verdict::no) << "reaches no one: " << reach.reason;
    b = a;
}

namespace {

constexpr std::array every_way{Way::send, Way::reserve, Way::send_part, Way::send_crossing};

void expect_sound(const Capabilities& capabilities) {
    EXPECT_GE(capabilities.max_packet, min_packet);
    EXPECT_LE(capabilities.inline_bytes, capabilities.max_packet);
    EXPECT_GT(capabilities.max_rma, 0U);
    EXPECT_TRUE((capabilities.get && capabilities.put) || !capabilities.rma_obstacle.empty())
        << "a missing get or put has a reason";
}

std::size_t longest(const Stream& stream) { return std::min(stream.max_packet(), 256 * KiB); }

// Mostly short, as in real traffic, and in every way.
void send_mixed(Stream& stream, Random& random) {
    const std::size_t most = random.percent(10) ? std::min(longest(stream), 16 * KiB) : min_packet;
    stream.send(every_way[random.below(every_way.size())], random.between(0, most));
}

TEST_P(Conformance, ProbeListsOnlyWhatOpens) {
    const bool chooses_devices = std::ranges::any_of(
        info.parameters, [](const Parameter& one) { return one.name == std::string("devices"); });
    for (const Resource& resource : info.probe(parameters)) {
        if (!resource.usable()) continue;
        SCOPED_TRACE(resource.name);
        EXPECT_FALSE(resource.name.empty());
        expect_sound(resource.capabilities);
        if (chooses_devices) parameters.set("devices", resource.name);
        open_pair(every_demand);
        Stream stream(*a, *b);
        stream.send(Way::send, 8);
        stream.finish();
    }
}

TEST_P(Conformance, ChannelsOfferNoMoreThanTheirTransport) {
    const Capabilities& most = a->transport().capabilities();
    const Capabilities& channel = a->channel(*b).capabilities();
    expect_sound(most);
    expect_sound(channel);
    EXPECT_LE(channel.max_packet, most.max_packet);
    EXPECT_LE(channel.max_rma, most.max_rma);
    EXPECT_LE(channel.get, most.get);
    EXPECT_LE(channel.put, most.put);
}

TEST_P(Conformance, PacketsOfAllSizesArriveWholeInEachWay) {
    Stream stream(*a, *b);
    std::vector<std::size_t> edges{stream.channel().capabilities().inline_bytes, longest(stream)};
    for (std::size_t edge = 256; edge < longest(stream); edge *= 2) edges.push_back(edge);
    for (std::size_t size = 0; size <= min_packet; ++size) stream.send(Way::send, size);
    for (const Way way : every_way) {
        for (const std::size_t size : {0, 1, 31, 56, 57, 127, 128}) stream.send(way, size);
        for (const std::size_t edge : edges) {
            for (const std::size_t size : {edge - 1, edge, edge + 1}) {
                if (size <= longest(stream)) stream.send(way, size);
            }
        }
    }
    stream.finish();
}

TEST_P(Conformance, LongRequestsAreCutToWhatFits) {
    Stream stream(*a, *b);
    for (const Way way : {Way::reserve, Way::send_part, Way::send_crossing})
        stream.send(way, 1 * MiB);
    stream.finish();
}

TEST_P(Conformance, BothDirectionsKeepOrderAndDeliverOnce) {
    if (is_loopback()) GTEST_SKIP() << "a loopback has one direction";
    Stream there(*a, *b);
    Stream back(*b, *a);
    Random random(1);
    for (int count = 0; count < 500; ++count) send_mixed(random.percent(50) ? there : back, random);
    there.finish();
    back.finish();
    settle({a, b});
}

TEST_P(Conformance, AHurriedInboxLosesNothing) {
    b->hurry();
    Stream stream(*a, *b);
    Random random(2);
    for (int count = 0; count < 100; ++count) send_mixed(stream, random);
    stream.finish();
    settle({a, b});
}

TEST_P(Conformance, BusyLeavesNoTraceAndEnds) {
    Stream stream(*a, *b);
    stream.send(Way::send, 1);
    stream.flood(40);
    for (const Way way : every_way) {
        for (const std::size_t size : {0, 100}) stream.try_send(way, size);
    }
    stream.send(Way::send, longest(stream));
    stream.finish();
    settle({a, b});
}

TEST_P(Conformance, RoomThatIsNotCommittedComesBack) {
    Stream stream(*a, *b);
    stream.send(Way::send, 1);
    for (int count = 0; count < 3000; ++count) {
        const MutableBytes room = stream.channel().reserve(1, count % 2 == 0 ? 64 : 4 * KiB);
        if (!room.empty()) std::memset(room.data(), 0xff, room.size());
        if (count % 100 == 0) stream.send(Way::send, 8);
        if (count % 7 == 0) b->poll();
        if (count % 11 == 0) a->poll();
    }
    stream.send(Way::send, longest(stream));
    stream.finish();
    settle({a, b});
}

TEST_P(Conformance, AcceptedPacketsArriveWhileTheSenderComputes) {
    Stream stream(*a, *b);
    for (const bool batched : {false, true}) {
        stream.send(Way::send, 8);
        if (batched) stream.channel().begin_batch();
        for (std::size_t count = 0; count < 20; ++count) {
            stream.try_send(every_way[count % every_way.size()], count * 6);
        }
        if (batched) stream.channel().end_batch();
        poll_until({b}, "packets of a sender that computes", [&] { return stream.has_arrived(); });
        stream.check();
    }
}

TEST_P(Conformance, APeerThatDoesNotPollCanBeConnectedTo) {
    Stream stream(*a, *b);
    for (int count = 0; count < 5; ++count) {
        stream.try_send(Way::send, 16);
        settle({a});
    }
    stream.send(Way::send, 16);
    stream.finish();
}

TEST_P(Conformance, APeerCanConnectBackAfterItHasReceived) {
    Stream there(*a, *b);
    there.send(Way::send, 16);
    there.finish();
    Stream back(*b, *a);
    back.send(Way::send, 16);
    back.finish();
}

TEST_P(Conformance, EveryoneConnectsToEveryoneAtOnce) {
    if (is_loopback()) GTEST_SKIP() << "a loopback has no peers";
    const Hosts all = {a, b, &add_host(), &add_host()};
    std::deque<Stream> streams;
    for (TestHost* from : all) {
        for (TestHost* to : all) {
            if (from != to) streams.emplace_back(*from, *to).try_send(Way::send, 24);
        }
    }
    poll_until(all, "every pair to exchange packets", [&] {
        bool done = true;
        for (Stream& stream : streams) {
            if (stream.unchecked() < 10) stream.try_send(Way::send, 100);
            done = done && stream.unchecked() == 10 && stream.has_arrived();
        }
        return done;
    });
    for (Stream& stream : streams) stream.check();
}

TEST_P(Conformance, ASleepingThirdPartyHoldsUpNoOne) {
    if (is_loopback()) GTEST_SKIP() << "a loopback has no peers";
    Stream to_sleeper(*a, add_host());
    to_sleeper.send(Way::send, 8);
    to_sleeper.flood(longest(to_sleeper));
    to_sleeper.flood(min_packet);

    Stream there(*a, *b);
    Stream back(*b, *a);
    for (int count = 0; count < 20; ++count) {
        for (Stream* stream : {&there, &back}) {
            stream->send(Way::send, min_packet);
            stream->send(Way::reserve, 2 * KiB);
            stream->send(Way::send_part, 2 * KiB);
        }
    }
    there.finish();
    back.finish();
    to_sleeper.finish();
}

TEST_P(Conformance, APeerOfAnotherJobIsToldApart) {
    if (is_loopback()) GTEST_SKIP() << "a loopback has no peers";
    TestHost& namesake = add_host(1);
    ASSERT_EQ(namesake.id().rank, a->id().rank);
    std::array streams{Stream(*a, *b), Stream(namesake, *b), Stream(*b, namesake)};
    for (std::size_t size = 1; size <= 12; ++size) streams[size % 3].send(Way::send, size);
    for (Stream& stream : streams) stream.finish();
}

TEST_P(Conformance, CallsCanComeFromAnyThread) {
    Stream stream(*a, *b);
    const auto exchange = [&] {
        for (const auto& host : hosts) host->move_to_this_thread();
        stream.send(Way::send, 64);
        stream.finish();
    };
    std::thread([&] { EXPECT_NO_THROW(exchange()); }).join();
    exchange();
}

TEST_P(Conformance, MalformedAddressesAreRefused) {
    const auto is_refused = [&](Bytes address) {
        try {
            const Reach reach = a->transport().reach(b->id(), blob_of(address));
            EXPECT_TRUE(reach.verdict == Reach::Verdict::yes || !reach.reason.empty());
            return reach.verdict == Reach::Verdict::no;
        } catch (const Error&) {
            return true;
        }
    };
    const Blob address = b->transport().address();
    for (std::size_t length = 0; length < address.size(); ++length) {
        EXPECT_TRUE(is_refused(Bytes(address).first(length))) << "cut to " << length << " bytes";
        // A changed address may be someone's true one, so it need only be read within bounds.
        Blob changed = address;
        changed[length] ^= std::byte{0xff};
        is_refused(changed);
    }
    Stream stream(*a, *b);
    stream.send(Way::send, 8);
    stream.finish();
}

TEST_P(Conformance, ClosingWaitsForNoPeerAndLeavesNoDescriptor) {
    const auto descriptors_after_use = [&] {
        open_pair(every_demand);
        Stream stream(*a, *b);
        stream.send(Way::send, 8);
        stream.finish();
        for (int count = 0; count < 8; ++count) stream.try_send(Way::send, 8);
        hosts.front().reset();
        hosts.clear();
        return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
    };
    const auto first = descriptors_after_use();
    EXPECT_EQ(descriptors_after_use(), first);
}

std::vector<Subject> subjects() {
    std::vector<Subject> all;
    for (const TransportInfo& info : registered_transports()) all.push_back({info.name, &info});
    all.push_back({"fake_kind", nullptr, {.shared_words = 2}});
    for (std::uint64_t seed = 1; seed <= 3; ++seed) {
        all.push_back({concat("fake_awkward", seed), nullptr, FakeOptions::awkward(seed)});
    }
    return all;
}

}  // namespace

INSTANTIATE_TEST_SUITE_P(Transport, Conformance, testing::ValuesIn(subjects()),
                         testing::PrintToStringParamName());

}  // namespace godwit::test
