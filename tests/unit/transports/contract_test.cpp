// The code that comes with the contract, and the fake's strictness, on which engine tests rely.
#include <algorithm>
#include <set>

#include "tests/support/failure.hpp"
#include "tests/support/fake_transport.hpp"
#include "tests/support/test_host.hpp"

namespace godwit::test {
namespace {

constexpr Parameter limit{"limit", "64MiB", ""};
constexpr Parameter slot{"slot", "auto", ""};

TEST(Parameters, UnsetOrBlankMeansTheDefault) {
    EXPECT_EQ(Parameters().size(limit), 64 * MiB);
    EXPECT_EQ(Parameters().set("limit", " \r\n").size(limit), 64 * MiB);
    EXPECT_TRUE(Parameters().is_auto(slot));
}

TEST(Parameters, ValuesAreReadAsPeopleTypeThem) {
    EXPECT_EQ(Parameters().set("limit", " 1 GiB\r").size(limit), 1024 * MiB);
    EXPECT_TRUE(Parameters().set("slot", "\"Auto\" ").is_auto(slot));
    EXPECT_EQ(Parameters().set("slot", "255").number(slot, 255), 255U);
    EXPECT_TRUE(Parameters().set("slot", "On").flag(slot));
    EXPECT_TRUE(Parameters().set("slot", "A, b").list(slot).admits({"a"}));
}

TEST(Parameters, ABadValueIsNamedAlongWithWhatIsAccepted) {
    Parameters given;
    given.set("limit", "^%s").set("slot", "256");
    EXPECT_TRUE(mentions(failure_of([&] { given.size(limit); }),
                         {"pml_godwit_limit is \"^%s\"", "expected a size"}));
    EXPECT_TRUE(mentions(failure_of([&] { given.number(slot, 255); }),
                         {"pml_godwit_slot is \"256\"", "auto or", "0 to 255"}));
    EXPECT_TRUE(mentions(failure_of([&] { given.flag(limit); }), {"0 or 1"}));
    given.set("limit", "a,^b");
    EXPECT_TRUE(mentions(failure_of([&] { given.list(limit); }), {"one leading ^"}));
}

TEST(MemoryMode, BeyondNamesExactlyTheUnmetDemands) {
    const MemoryMode offer{.remote_keys = true, .provider_keys = true};
    EXPECT_EQ(every_demand.beyond(offer).describe(), "local keys, virtual addresses");
    EXPECT_EQ(every_demand.beyond(every_demand.beyond(offer)), offer);
    EXPECT_EQ(offer.describe(), "remote keys, provider-chosen keys");
    EXPECT_EQ(offer.beyond(every_demand).describe(), "none");
}

TEST(Registry, NamesAreOrderedDistinctAndAsListsSpellThem) {
    const auto& all = registered_transports();
    EXPECT_TRUE(std::ranges::is_sorted(all, {}, &TransportInfo::name));
    std::set<std::string> names{"all"};
    for (const TransportInfo& info : all) {
        EXPECT_TRUE(names.insert(info.name).second) << info.name;
        EXPECT_EQ(normalise(info.name), info.name);
    }
    for (const TransportInfo& info : all) {
        for (const std::string& group : info.groups) {
            EXPECT_EQ(normalise(group), group);
            EXPECT_FALSE(names.contains(group)) << group;
        }
    }
}

TEST(Registry, TransportsThatShareAParameterAgreeOnIt) {
    std::map<std::string, std::string> meanings;
    for (const TransportInfo& info : registered_transports()) {
        for (const Parameter& parameter : info.parameters) {
            const std::string meaning = concat(parameter.default_value, ": ", parameter.help);
            EXPECT_EQ(meanings.try_emplace(parameter.name, meaning).first->second, meaning);
        }
    }
}

class StrictFake : public testing::Test {
protected:
    // Whether the fake lets a get of 8 bytes finish once `spoil` has changed it.
    bool allows_get(Access remote_access, const std::function<void(Rma&)>& spoil) {
        const auto local = caller.transport().register_memory(target, Access::get_target, 0);
        remote = peer.transport().register_memory(source, remote_access, 1);
        Rma rma{target, local.get(), {0, remote->remote_key()}};
        spoil(rma);
        Completion done;
        try {
            caller.channel(peer).get(rma, done);
            return true;
        } catch (const std::logic_error&) {
            return false;
        }
    }

    FakeNetwork network{{.memory_mode = {true, true, false, true}}};
    TestHost caller{network.info(), {{1, 0}}, {}};
    TestHost peer{network.info(), {{1, 1}}, {}};
    Blob source = Blob(8);
    Blob target = Blob(8);
    std::unique_ptr<Region> remote;
};

TEST_F(StrictFake, ChecksKeysAccessAndBounds) {
    EXPECT_TRUE(allows_get(Access::get_source, [](Rma&) {}));
    EXPECT_FALSE(allows_get(Access::put_target, [](Rma&) {}));
    EXPECT_FALSE(allows_get(Access::get_source, [](Rma& rma) { ++rma.remote.address; }));
    EXPECT_FALSE(allows_get(Access::get_source, [](Rma& rma) { ++rma.remote.key.words[3]; }));
    EXPECT_FALSE(allows_get(Access::get_source, [](Rma& rma) { rma.region = nullptr; }));
    EXPECT_FALSE(allows_get(Access::get_source, [&](Rma& rma) { rma.local = source; }));
    EXPECT_FALSE(allows_get(Access::get_source, [&](Rma&) { remote.reset(); }));
}

TEST_F(StrictFake, TakesRoomBackAtTheNextCall) {
    Channel& channel = caller.channel(peer);
    ASSERT_FALSE(channel.reserve(1, 1).empty());
    caller.poll();
    EXPECT_THROW(channel.commit({}, 1), std::logic_error);
}

}  // namespace
}  // namespace godwit::test
