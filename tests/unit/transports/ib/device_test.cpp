// What the RDMA transports promise beyond the contract. These need a device, real or modelled.
#include <gtest/gtest.h>

#include <algorithm>
#include <barrier>
#include <future>

#include "tests/support/failure.hpp"
#include "tests/support/page_losses.hpp"
#include "tests/support/process_memory.hpp"
#include "tests/support/random.hpp"
#include "tests/support/stream.hpp"
#include "transports/ib/connector.hpp"

namespace godwit::test {
namespace {

using std::chrono::steady_clock;

std::vector<std::string> transports_in(const char* group) {
    std::vector<std::string> names;
    for (const TransportInfo& info : registered_transports()) {
        if (std::ranges::contains(info.groups, group)) names.push_back(info.name);
    }
    return names;
}

class Rdma : public testing::TestWithParam<std::string> {
protected:
    void SetUp() override {
        const std::vector<Resource> resources = info.probe(parameters);
        ports = std::ranges::count_if(resources, &Resource::usable);
        if (ports == 0) GTEST_SKIP() << resources.front().rejection;
    }

    std::unique_ptr<TestHost> open(std::uint32_t job = 1) {
        return std::make_unique<TestHost>(info, Job{{job, next_rank++}, 4, 4}, parameters);
    }

    static void exchange(TestHost& from, TestHost& to, int count = 1, std::size_t size = 8) {
        Stream stream(from, to);
        while (count-- > 0) stream.send(Way::send, size);
        stream.finish();
    }

    static void poll_for(Hosts hosts, std::chrono::milliseconds time) {
        const auto end = steady_clock::now() + time;
        poll_until(hosts, "time to pass", [&] {
            std::this_thread::sleep_for(std::chrono::milliseconds(1));
            return steady_clock::now() > end;
        });
    }

    const TransportInfo& info = test::transport_named(GetParam());
    Parameters parameters = parameters_from_environment(info);
    std::ptrdiff_t ports = 0;
    std::uint32_t next_rank = 0;
};

class RdmaConnections : public Rdma {};

TEST_P(Rdma, NothingIsPolledBeforeThereIsAPeer) {
    const auto a = open();
    const auto b = open();
    EXPECT_FALSE(a->transport().needs_poll() || b->transport().needs_poll());
    exchange(*a, *b);
}

TEST_P(Rdma, WorksWithoutInlineDataOrSpareBuffers) {
    for (const char* max_inline : {"0", "7"}) {
        parameters.set("max_inline", max_inline);
        for (const Resource& port : info.probe(parameters)) {
            EXPECT_EQ(port.capabilities.inline_bytes, 0U);
        }
        const auto a = open();
        const auto b = open();
        for (TestHost* host : {a.get(), b.get()}) {
            ib::LockedBudget& budget = ib::Fabric::of(*host)->port(0).device().budget();
            for (std::size_t bytes = unlimited / 2 + 1; bytes > 0; bytes /= 2) budget.spend(bytes);
        }
        // More than a window, so credits or acknowledgements must come back on their own.
        exchange(*a, *b, 260);
        exchange(*b, *a, 3, a->channel(*b).capabilities().max_packet);
        EXPECT_EQ(a->transport().capabilities().inline_bytes, 0U);
        EXPECT_EQ(a->channel(*b).capabilities().inline_bytes, 0U);
    }
}

TEST_P(Rdma, ABatchSharesADoorbell) {
    const auto a = open();
    const auto b = open();
    exchange(*a, *b);
    settle({a.get(), b.get()});
    Stream stream(*a, *b);
    const std::uint64_t before = a->transport().counter("doorbells");
    stream.channel().begin_batch();
    for (int count = 0; count < 4; ++count) ASSERT_TRUE(stream.try_send(Way::send, 8));
    stream.channel().end_batch();
    EXPECT_LE(a->transport().counter("doorbells") - before, 2U);
    EXPECT_GE(a->transport().counter("doorbells") - before, 1U);
    stream.finish();
    EXPECT_GE(b->transport().counter("completions"), 5U);
}

TEST_P(Rdma, AProcessOfAnotherJobAtTheSameQueuesNeitherAnswersNorHears) {
    parameters.set("peer_timeout", "1");
    const auto a = open();
    const auto b = open();
    // The Q_Key stays the same, so the adapter lets the packets through.
    ib::Address former = ib::Address::decode(b->transport().address());
    former.token ^= std::uint64_t{1} << 63;
    const std::string failure = failure_of([&] {
        a->transport().connect(b->id(), former.encode()).send({}, {});
        poll_until({a.get(), b.get()}, "an error", [] { return false; });
    });
    EXPECT_TRUE(mentions(failure, {a->describe(b->id()), "no answer in 1 s", "the peer has died"}));
    EXPECT_TRUE(b->received_from(a->id()).empty());
    EXPECT_FALSE(b->transport().needs_poll());
}

TEST_P(Rdma, ARouteThatLooksBestButIsSilentIsPassedOver) {
    const auto a = open();
    const auto b = open();
    // The peer drops what claims to have come through a port that it does not have.
    ib::Address address = ib::Address::decode(b->transport().address());
    address.ports.resize(1);
    address.ports.push_back(address.ports.front());
    address.ports.front().port = address.ports.front().device = ib::max_ports - 1;
    Channel& channel = a->transport().connect(b->id(), address.encode());
    ASSERT_TRUE(channel.send({}, {}));
    poll_until({a.get(), b.get()}, "the packet",
               [&] { return !b->received_from(a->id()).empty(); });
}

TEST_P(Rdma, APeerThatComputesBeyondTheTimeoutIsNotLost) {
    parameters.set("peer_timeout", "2");
    const auto a = open();
    const auto b = open();
    Stream stream(*a, *b);
    stream.flood(8);
    poll_for({a.get()}, std::chrono::milliseconds(2500));
    stream.finish();
}

TEST_P(Rdma, ASpawnedPeerMayLeaveRightAfterItsLastPacket) {
    parameters.set("peer_timeout", "2");
    const auto parent = open();
    auto child = open(2);
    const ProcessId child_id = child->id();
    exchange(*parent, *child);
    Channel& channel = parent->channel(*child);
    Stream last(*child, *parent);
    for (int count = 0; count < 5; ++count) ASSERT_TRUE(last.try_send(Way::send, 300));
    child.reset();
    poll_until({parent.get()}, "the last packets",
               [&] { return parent->received_from(child_id).size() == 5; });
    int sent = 0;
    poll_until({parent.get()}, "packets to be dropped",
               [&] { return channel.send({}, pattern(1, 300)) && ++sent == 500; });
    poll_for({parent.get()}, std::chrono::milliseconds(2200));
    exchange(*parent, *open(3));
}

TEST_P(Rdma, ASpawnedPeerStaysUntilItsComputingParentHasRoomForAllPackets) {
    const auto parent = open();
    auto child = open(2);
    const ProcessId child_id = child->id();
    Stream stream(*child, *parent);
    stream.flood(8);
    const std::size_t accepted = stream.unchecked();
    const std::jthread leaver([&] {
        child->move_to_this_thread();
        child.reset();
    });
    std::this_thread::sleep_for(std::chrono::milliseconds(2300));
    poll_until({parent.get()}, "the last packets",
               [&] { return parent->received_from(child_id).size() == accepted; });
}

TEST_P(Rdma, TwoJobsThatLeaveWithUnreadPacketsDoNotWaitForEachOther) {
    std::array hosts{open(1), open(2)};
    Stream(*hosts[0], *hosts[1]).flood(8);
    // Polling would read what the other has sent.
    Stream back(*hosts[1], *hosts[0]);
    for (const auto end = steady_clock::now() + std::chrono::milliseconds(300);
         steady_clock::now() < end;) {
        if (!back.try_send(Way::send, 8)) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    std::array<std::future<void>, 2> leaving;
    for (std::size_t index = 0; index < hosts.size(); ++index)
        leaving[index] = std::async(std::launch::async, [&, index] { hosts[index].reset(); });
    for (const auto& one : leaving)
        EXPECT_EQ(one.wait_for(std::chrono::seconds(30)), std::future_status::ready);
}

// Reads wait behind packets that find no buffer, and the one who connects may well have work to
// read.
TEST_P(RdmaConnections, WhoeverConnectsHasBuffersForAWindowBeforeItsFirstPoll) {
    const auto a = open();
    const auto b = open();
    a->channel(*b);
    Stream stream(*b, *a);
    for (std::size_t left = ib::PacketCredits::window; left > 0; --left)
        poll_until({b.get()}, "room", [&] { return stream.try_send(Way::send, 8); });
    stream.finish();
}

TEST_P(RdmaConnections, RequestsThatCrossGiveOneConnection) {
    for (int round = 0; round < 4; ++round) {
        // With several ports, these ranks prefer different ones.
        const auto a = open();
        const auto b = open();
        std::barrier start(2);
        std::thread other([&] {
            b->move_to_this_thread();
            start.arrive_and_wait();
            EXPECT_NO_THROW(b->channel(*a));
        });
        start.arrive_and_wait();
        EXPECT_NO_THROW(a->channel(*b));
        other.join();
        b->move_to_this_thread();
        exchange(*a, *b);
        exchange(*b, *a);
        EXPECT_EQ(ib::Fabric::of(*a)->rc_tally().connections, 1U);
    }
}

TEST_P(RdmaConnections, TheBoundCountsBothDirectionsAndYieldsOnlyToInsistence) {
    parameters.set("rc_peers", "2");
    const auto root = open();
    const std::array others{open(), open(), open()};
    exchange(*root, *others[0]);
    exchange(*others[1], *root);
    EXPECT_EQ(root->reach(*others[1]).verdict, Reach::Verdict::yes);
    EXPECT_EQ(root->reach(*others[2]).verdict, Reach::Verdict::reluctantly);

    TestHost& late = *others[2];
    ASSERT_EQ(late.reach(*root).verdict, Reach::Verdict::yes);
    EXPECT_TRUE(mentions(
        failure_of([&] { late.transport().connect(root->id(), root->transport().address()); }),
        {"pml_godwit_rc_peers"}));
    ASSERT_EQ(late.reach(*root).verdict, Reach::Verdict::reluctantly);
    exchange(late, *root);
    exchange(*root, late);
}

// The engine asks again after a refusal, and gives up on a transport that then says a plain yes.
TEST_P(RdmaConnections, APeerThatDeclinesAndThenConnectsItselfIsTriedAgain) {
    const auto a = open();
    parameters.set("rc_peers", "0");
    const auto b = open();
    EXPECT_NE(failure_of([&] { a->transport().connect(b->id(), b->transport().address()); }), "");
    exchange(*b, *a);
    EXPECT_EQ(a->reach(*b).verdict, Reach::Verdict::reluctantly);
    exchange(*a, *b);
}

TEST_P(RdmaConnections, AQueuePairThatCannotBeConnectedLeavesRoomForAnother) {
    struct Asker final : ib::ControlClient {
        void on_message(const ib::Contact& /*sender*/, std::uint32_t /*type*/,
                        Bytes body) override {
            answer.assign(reinterpret_cast<const char*>(body.data()), body.size());
        }
        std::string answer;
    } asker;
    const auto a = open();
    const auto b = open();
    const ib::Address theirs = ib::Address::decode(b->transport().address());
    const ib::Route route =
        ib::possible_routes(ib::Address::decode(a->transport().address()), theirs).at(0);
    const ib::Contact contact = ib::Contact::of(b->id(), theirs, route);
    ib::Offer offer{.lane_count = 1, .reads = 1, .lanes{{{route.back}}}};
    offer.lanes[0].path.global = 1;
    offer.lanes[0].path.gid_index = 200;
    {
        ib::ControlPlane& control = ib::Fabric::of(*a)->control();
        const ib::ControlPlane::Enrolment enrolment(control, asker);
        ib::ControlPlane::Lock lock = control.lock();
        control.ask_until(
            lock, contact, [&] { control.send(asker, contact, 0, bytes_of(offer)); },
            [&] { return !asker.answer.empty(); });
    }
    EXPECT_TRUE(mentions(asker.answer, {"cannot set up a queue pair"}));
    EXPECT_EQ(ib::Fabric::of(*b)->rc_tally().connections, 0U);
    exchange(*b, *a);
}

TEST_P(RdmaConnections, APeerThatLeavesGivesItsPlaceBack) {
    parameters.set("rc_peers", "1");
    const auto parent = open();
    for (std::uint32_t job = 2; job < 5; ++job) {
        const auto child = open(job);
        poll_until({parent.get()}, "the place to be free",
                   [&] { return parent->reach(*child).verdict == Reach::Verdict::yes; });
        exchange(*parent, *child, 3, 1000);
    }
}

TEST_P(RdmaConnections, LongTransfersUseEveryPortAndReuseRegistrations) {
    const auto a = open();
    const auto b = open();
    Channel& channel = a->channel(*b);
    Blob source = blob_of(pattern(1, 1 * MiB + 1));
    Blob target(source.size());
    for (int round = 0; round < 2; ++round) {
        const auto from = b->transport().register_memory(source, Access::get_source, 0);
        const auto to = a->transport().register_memory(target, Access::get_target, 0);
        const RemoteMemory remote{reinterpret_cast<std::uintptr_t>(source.data()),
                                  from->remote_key()};
        Completion done;
        ASSERT_EQ(channel.get({target, to.get(), remote}, done), RmaResult::started);
        const bool apart = ib::Fabric::of(*a)->port(0).info().address.fragile_reads != 0;
        EXPECT_EQ(done.pending, apart ? 2 * ports : ports) << channel.describe();
        poll_until({a.get()}, "the get", [&] { return done.pending == 0; });
        EXPECT_TRUE(same_bytes(target, source));
    }
    EXPECT_EQ(a->transport().counter("registration_hits"),
              channel.capabilities().registration_cached ? 1U : 0U);
}

TEST_P(RdmaConnections, MemoryThatIsGivenUpIsUnpinnedWithoutAPoll) {
    const auto host = open();
    if (!host->transport().capabilities().registration_cached) GTEST_SKIP() << "nothing is cached";
    const std::size_t before = process_memory("VmPin");
    const Pages memory = map_pages(MiB);
    host->transport().register_memory(memory, Access::get_source, 0);
    ASSERT_GE(process_memory("VmPin"), before + MiB);
    unmap(memory);
    poll_until({}, "the pages to be unpinned", [&] { return process_memory("VmPin") == before; });
}

const auto named = [](const testing::TestParamInfo<std::string>& info) { return info.param; };
INSTANTIATE_TEST_SUITE_P(Transport, Rdma, testing::ValuesIn(transports_in("ib")), named);
INSTANTIATE_TEST_SUITE_P(Transport, RdmaConnections, testing::ValuesIn(transports_in("rc")), named);

}  // namespace
}  // namespace godwit::test
