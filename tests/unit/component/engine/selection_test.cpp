// Which transport carries a message, and what the user is told when none can or a peer misbehaves.
#include "tests/support/failure.hpp"
#include "tests/support/world.hpp"

namespace godwit::test {
namespace {

// Three transports, slowest first, so that their order cannot decide.
class Selection : public testing::Test {
protected:
    Selection() {
        slow.capabilities.latency_ns = 3000;
        medium.capabilities.latency_ns = 2000;
    }

    void set(const char* name, const char* value) { options.settings.emplace_back(name, value); }

    // The transport that carries a message from rank 0 to rank 1, or the error.
    std::string outcome() {
        options.fakes = {slow, medium, fast};
        World world(options);
        std::string result = failure_of([&] {
            const TestReceive& receive = world[1].receive(0, 0, 8);
            const TestSend& send = world[0].send(1, 0, 8);
            world.settle();
            EXPECT_TRUE(receive.got(send));
        });
        for (std::size_t index = 0; index < options.fakes.size(); ++index) {
            if (world.statistics(index).packets > 0) result += options.fakes[index].name;
        }
        said.clear();
        for (const auto& [topic, text] : world.said) said += text + '\n';
        return result;
    }

    static auto answer(Reach::Verdict verdict, const char* reason) {
        return [=](ProcessId, ProcessId) { return Reach{verdict, reason}; };
    }

    FakeOptions slow{.name = "slow", .groups = {"net"}};
    FakeOptions medium{.name = "medium", .groups = {"net"}};
    FakeOptions fast{.name = "fast"};
    WorldOptions options;
    std::string said;
};

TEST_F(Selection, TheFastestThatReachesThePeerWinsQuietly) {
    EXPECT_EQ(outcome(), "fast");
    fast.reach = answer(Reach::Verdict::no, "another node");
    EXPECT_EQ(outcome(), "medium");
    medium.rejection = "no device";
    EXPECT_EQ(outcome(), "slow");
    EXPECT_EQ(said, "");
}

TEST_F(Selection, AReluctantTransportIsTheLastResort) {
    fast.reach = answer(Reach::Verdict::reluctantly, "another subnet");
    medium.connect_failure = "out of queues";
    EXPECT_EQ(outcome(), "slow");
    slow.rejection = "no device";
    EXPECT_EQ(outcome(), "fast");
}

TEST_F(Selection, ListsTakeNamesGroupsAndExclusions) {
    for (const auto& [list, winner] : {std::pair{" Slow ,", "slow"},
                                       {"NET", "medium"},
                                       {"^fast,medium", "slow"},
                                       {"^net", "fast"},
                                       {"slow,fast", "fast"}}) {
        set("transports", list);
        EXPECT_EQ(outcome(), winner) << list;
    }
}

TEST_F(Selection, SelfCannotBeExcluded) {
    World world({.settings = {{"transports", "^self"}}, .real_transports = {"self"}});
    const TestSend& send = world[0].send(0, 0, 8);
    const TestReceive& receive = world[0].receive(0, 0, 8);
    world.settle();
    EXPECT_TRUE(receive.got(send));
    EXPECT_EQ(world.statistics().packets, 0U);
}

TEST_F(Selection, ABadSettingIsNamedWithTheValidOnes) {
    for (const auto& [name, value, cure] :
         {std::tuple{"transports", "fsat", "slow, medium, fast. Groups: net"},
          {"transports", "^fsat", "slow, medium, fast"},
          {"rndv_scheme", "read", "auto, copy, get, put, split"},
          {"rndv_threshold", "-1", "auto or a size"},
          {"unexpected_limit", "lots", "a size"},
          {"report", "2", "0 or 1"},
          {"stall_seconds", "1.5", "a whole number"}}) {
        options.settings = {{name, value}};
        EXPECT_TRUE(mentions(outcome(), {concat("pml_godwit_", name), value, cure}));
    }
}

TEST_F(Selection, ExtremeSizesAreSettingsLikeAnyOther) {
    set("rndv_threshold", "18446744073709551615");
    set("unexpected_limit", "18446744073709551615");
    EXPECT_EQ(outcome(), "fast");
}

TEST_F(Selection, AnUnreachablePeerIsAnErrorWithEveryReason) {
    set("transports", "^slow");
    fast.reach = answer(Reach::Verdict::no, "another node");
    medium.connect_failure = "out of queues";
    EXPECT_TRUE(
        mentions(outcome(), {"rank 0 on node0 cannot reach rank 1 on node1", "fast: another node",
                             "medium: out of queues", "slow: excluded by pml_godwit_transports"}));
}

TEST_F(Selection, AFailureToOpenIsAWarningUnlessTheTransportWasNamed) {
    fast.open_failure = "no locked memory";
    EXPECT_EQ(outcome(), "medium");
    EXPECT_TRUE(mentions(said, {"without fast", "no locked memory"}));
    EXPECT_EQ(said.find('\n'), said.size() - 1) << "two ranks, one warning";
    set("transports", "fast,slow");
    EXPECT_TRUE(mentions(outcome(), {"asks for fast", "no locked memory"}));
}

TEST_F(Selection, AListedGroupNeedsOneUsableMember) {
    set("transports", "net");
    medium.rejection = "no device";
    EXPECT_EQ(outcome(), "slow");
    slow.rejection = "the port is down";
    EXPECT_TRUE(mentions(outcome(), {"asks for net", "no device", "the port is down"}));
}

TEST_F(Selection, AForcedSchemeRulesOutTransportsThatCannotRunIt) {
    fast.capabilities.put = false;
    fast.capabilities.rma_obstacle = "it has no write";
    for (const auto& [scheme, winner] :
         {std::pair{"copy", "fast"}, {"get", "fast"}, {"put", "medium"}, {"split", "medium"}}) {
        set("rndv_scheme", scheme);
        EXPECT_EQ(outcome(), winner) << scheme;
    }
    set("transports", "fast");
    EXPECT_TRUE(mentions(outcome(), {"fast: pml_godwit_rndv_scheme forces split", "has no write"}));
}

TEST_F(Selection, AMemoryDemandBeyondTheOfferRejectsTheTransport) {
    fast.memory_mode = {true, true, true, true};
    options.offer = {.remote_keys = true, .virtual_address = true};
    EXPECT_EQ(outcome(), "medium");
    set("transports", "fast");
    EXPECT_TRUE(mentions(outcome(), {"fast: needs local keys, provider-chosen keys"}));
}

TEST_F(Selection, TheReportSaysWhatWasChosenAndWhy) {
    set("report", "1");
    set("rndv_threshold", "16k");
    fast.reach = answer(Reach::Verdict::no, "another node");
    EXPECT_EQ(outcome(), "medium");
    EXPECT_TRUE(mentions(
        said, {"medium carries rank 0", "below 16 KiB", "rendezvous: get", "fast: another node"}));
}

TEST(BadPeer, AnotherWireVersionOrACutAddressIsRefused) {
    const auto failure_with = [](const std::function<void(Blob&)>& garble) {
        World world;
        world.garble_address = garble;
        return failure_of([&] { world[0].send(1, 0, 8); });
    };
    EXPECT_TRUE(mentions(failure_with([](Blob& address) { address[0] ^= std::byte{0x40}; }),
                         {"wire version", "same Godwit build"}));
    const std::size_t whole = World()[0].engine().address().size();
    for (std::size_t length = 0; length < whole; ++length) {
        EXPECT_NE(failure_with([&](Blob& address) { address.resize(length); }), "") << length;
    }
}

// Rank 0 has announced message 0, of 100,000 bytes, and has two receives posted.
std::string failure_at(const std::vector<std::pair<Label, Blob>>& packets) {
    World world;
    world[0].send(1, 0, 100'000);
    for (int count = 0; count < 2; ++count) world[0].receive(-1, -1, 8);
    for (const auto& [label, payload] : packets) {
        world.network().inject(World::id_of(1), World::id_of(0), label, payload);
    }
    return failure_of([&] {
        for (std::size_t count = 0; count <= packets.size(); ++count) world[0].progress();
    });
}

template <class Content>
std::pair<Label, Blob> packet(Kind kind, const Content& content, Tag tag = {}) {
    return {label_of(kind, tag), blob_of(bytes_of(content))};
}

TEST(BadPeer, MalformedPacketsEndTheJobWithAMessage) {
    const auto whole = packet(Kind::eager, Envelope{.source = Rank{1}});
    const auto start = packet(Kind::eager, Envelope{.size = 4, .source = Rank{1}});
    const auto finish = packet(Kind::finish, MessageNumber{0});
    const auto copy = packet(Kind::copy, CopyRequest{.end = 10, .await_finish = 1});
    ASSERT_EQ(failure_at({whole, start, packet(Kind::more, 0), copy, finish}), "");

    const std::vector<std::vector<std::pair<Label, Blob>>> cases{
        {packet(static_cast<Kind>(200), 0)},
        {packet(Kind::brief, 0)},
        {packet(Kind::eager, 0)},
        {packet(Kind::announce, Envelope{})},
        {packet(Kind::eager, Envelope{.size = std::uint64_t{1} << 63})},
        {packet(Kind::eager, Envelope{.size = 20 * MiB})},
        {packet(Kind::eager, Envelope{.source = any_source})},
        {packet(Kind::eager, Envelope{}, any_tag)},
        {packet(Kind::more, 0)},
        {start, packet(Kind::more, 0.0)},
        {start, whole},
        {packet(Kind::grant, Credit{-1})},
        {packet(Kind::grant, INT64_MAX)},
        {packet(Kind::cancelled, 0)},
        {packet(Kind::reply, RangeReply{})},
        {packet(Kind::finish, MessageNumber{1})},
        {finish, finish},
        {copy, copy},
        {packet(Kind::copy, CopyRequest{.end = 100'001})},
        {packet(Kind::put, RangeRequest{.offset = 1, .length = UINT64_MAX})},
        {packet(Kind::expose, RangeRequest{.offset = 100'000, .length = 1})},
        {packet(Kind::split, RangeRequest{})},
    };
    for (const auto& packets : cases) {
        EXPECT_TRUE(mentions(failure_at(packets), {"a peer sent"})) << &packets - cases.data();
    }
}

}  // namespace
}  // namespace godwit::test
