// The engine's packets, addresses and parameters.
#include <set>

#include "component/engine/advice.hpp"
#include "tests/fuzz/targets.hpp"
#include "tests/support/require.hpp"
#include "tests/support/world.hpp"
#include "transports/ib/registration_cache.hpp"
#include "transports/ib/settings.hpp"

namespace godwit::test {
namespace {

// Each scheme has two variants in turn. The second has late receives and little credit.
WorldOptions options_for(unsigned variant) {
    FakeOptions fake = FakeOptions::awkward(variant);
    fake.capabilities.max_packet = min_packet;
    fake.shared_words = variant % 2;
    fake.longest_delay = variant % 3;
    // Without keys, a forged address would be followed within this very process.
    fake.memory_mode.remote_keys = true;
    const std::array schemes{"auto", "copy", "get", "put", "split"};
    return {.settings = {{"rndv_scheme", schemes.at(variant / 2 % schemes.size())},
                         {"rndv_threshold", "300"},
                         {"unexpected_limit", variant % 2 == 0 ? "1m" : "2k"}},
            .fakes = {fake}};
}

// Damages packets, with their labels, and the claims of a split.
class Saboteur {
public:
    Saboteur(FakeNetwork& network, Damage& damage) : network_(network), damage_(damage) {}

    bool operator()(ProcessId from, ProcessId to, Label label, Bytes payload) {
        const Kind kind = kind_in(label);
        Blob packet = blob_of(bytes_of(std::array<std::uint32_t, 2>{label.word, label.kind}));
        packet.append_range(payload);
        for (Blob& copy : damage_.copies(packet, header_bytes(kind, payload.size()))) {
            copy.resize(std::max(copy.size(), label_bytes));
            Bytes rest = copy;
            const auto words = take<std::array<std::uint32_t, 2>>(rest);
            network_.inject(from, to, {words[0], static_cast<std::uint8_t>(words[1])}, rest);
        }
        for (std::atomic<std::uint64_t>& word : network_.words(from, to)) {
            if (kind != Kind::split) break;
            const auto halves = std::bit_cast<std::array<std::uint16_t, 4>>(word.load());
            // Each number is a packet of its own, so that seeds reach it.
            word = std::bit_cast<std::uint64_t>(std::array{
                halves[0], halves[1], damage_.value(halves[2]), damage_.value(halves[3])});
        }
        return false;
    }

private:
    static constexpr std::size_t label_bytes = 8;

    // Seeds leave out payloads, packets like an earlier one, and what another scheme has covered.
    std::size_t header_bytes(Kind kind, std::size_t size) {
        const bool eager = kind < Kind::announce || kind == Kind::more;
        if (!seen_.emplace(kind, size).second || (eager && damage_.variant() > 1)) return 0;
        if (kind == Kind::eager || kind == Kind::synchronous) return label_bytes + sizeof(Envelope);
        return eager || kind == Kind::data ? label_bytes : label_bytes + size;
    }

    FakeNetwork& network_;
    Damage& damage_;
    std::set<std::pair<Kind, std::size_t>> seen_;
};

std::vector<Parameter> every_parameter() {
    return all_parameters(std::array{TransportInfo{.parameters = ib::Settings::parameters()}});
}

void pass_a_message(const WorldOptions& options) {
    World world(options);
    const TestSend& send = world[0].send(1, 0, 100);
    const TestReceive& receive = world[1].receive(0, 0, 100);
    world.settle();
    require(receive.got(send), "a message was lost");
}

}  // namespace

void fuzz_packets(Damage& damage) {
    struct Planned {
        std::size_t size;
        std::size_t room;
        How how;
    };
    const std::array<Planned, 8> plan{{{8, 8, {}},
                                       {9, 9, {}},
                                       {250, 250, {}},
                                       {20, 10, {.synchronous = true}},
                                       {21, 21, {.scattered = true, .synchronous = true}},
                                       {400, 400, {.attended = true}},
                                       {401, 401, {.scattered = true}},
                                       {402, 350, {}}}};
    World world(options_for(damage.variant()));
    world.network().tap = Saboteur(world.network(), damage);
    const auto progress_until = [&](const auto& done, int most_steps) {
        for (int step = 0; step < most_steps && !done(); ++step) world[step % 2].progress();
    };
    const auto all_done = [&] {
        return std::ranges::all_of(world[1].receives, &TestReceive::done) &&
               std::ranges::all_of(world[0].sends, [](const TestSend& send) {
                   return send.done && (!send.cancel || send.cancel->done);
               });
    };
    try {
        world[1].communicator();
        for (const Planned& message : plan) world[0].send(1, 0, message.size, message.how);
        TestSend& unwanted = world[0].send(1, 1, 400);
        if (damage.variant() % 2 == 1) progress_until(all_done, 20);
        for (const Planned& message : plan) world[1].receive(0, 0, message.room, message.how);
        progress_until([&] { return world[1].probe(0, 1) != nullptr; }, 200);
        world[0].cancel(unwanted);
        progress_until(all_done, damage.any() ? 200 : 10'000);
    } catch (const RemoteAccessError& error) {
        fail("the adapter refuses a forged key or address: ", error.what());
    }
    for (const int rank : {0, 1}) world[rank].check_memory();
    require(damage.any() || all_done(), "the honest conversation did not end");
}

void fuzz_addresses(Damage& damage) {
    World world({.settings = {{"report", "1"}}});
    world.garble_address = [&](Blob& address) { address = damage(address); };
    for (const std::size_t size : {8, 20'000}) world[0].send(1, 0, size);
    world[1].progress();
}

// Either the settings are refused by name, or messages pass under them.
void fuzz_parameters(Bytes input) {
    static const std::vector<Parameter> known = every_parameter();
    WorldOptions options{.fakes = {{.groups = {"net"}}}};
    Parameters parameters;
    std::vector<Setting> settings;
    std::istringstream lines(
        std::string(reinterpret_cast<const char*>(input.data()), input.size()));
    for (std::string name, value; std::getline(std::getline(lines, name, '='), value);) {
        options.settings.emplace_back(name, value);
        parameters.set(name, value);
        settings.push_back({name, value});
        const auto bytes = parse_size(normalise(value));
        require(!bytes || parse_size(normalise(format_size(*bytes))) == bytes, "a size changed");
    }
    find_misspellings(settings, std::span(known).first(1));
    find_idle_settings(settings);
    try {
        const ib::Settings rdma = ib::Settings::read(parameters);
        require(rdma.max_inline <= ib::largest_inline && rdma.service_level < 16 &&
                    rdma.peer_timeout.count() > 0,
                "an RDMA setting is out of range");
        ib::CachePolicy::choose(parameters, 1, false);
        pass_a_message(options);
    } catch (const Error& error) {
        require(std::string_view(error.what()).contains(parameter_prefix),
                "an error names no parameter: ", error.what());
    }
}

std::vector<Blob> parameter_seeds() {
    std::vector<Blob> seeds;
    for (const Parameter& parameter : every_parameter()) {
        for (const char* value : {parameter.default_value,
                                  "0",
                                  "16",
                                  "256",
                                  "-1",
                                  "0x",
                                  "0x8001",
                                  " 16 KiB\r",
                                  "k",
                                  "18446744073709551615",
                                  "18446744073709551616",
                                  "17179869184g",
                                  "^",
                                  "^ net,,",
                                  ",",
                                  "mlx5_0:1,mlx5_1:",
                                  "\"",
                                  "\"Split\" #",
                                  "\xc2",
                                  "\xc2\xa0on",
                                  "%n"}) {
            const std::string line = concat(parameter.name, '=', value, '\n');
            seeds.push_back(blob_of(std::as_bytes(std::span(line))));
        }
    }
    return seeds;
}

}  // namespace godwit::test
