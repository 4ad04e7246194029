// The address and parameter targets, and libFuzzer's entry points. --target=NAME picks one.
#include <fuzzer/FuzzedDataProvider.h>

#include <iostream>

#include "tests/fuzz/targets.hpp"
#include "tests/support/require.hpp"
#include "tests/support/world.hpp"
#include "transports/ib/address.hpp"

namespace godwit::test {
namespace {

// Starting from a good address gets past the checks of version and length.
void garble(Blob& address, FuzzedDataProvider& input) {
    if (input.ConsumeBool()) address.resize(input.ConsumeIntegralInRange<std::size_t>(1, 500));
    while (input.remaining_bytes() > 0) {
        const auto at = input.ConsumeIntegralInRange<std::size_t>(0, address.size() - 1);
        address[at] = std::byte{input.ConsumeIntegral<std::uint8_t>()};
    }
}

void send_to_garbled_address(FuzzedDataProvider& input) {
    World world({.settings = {{"report", "1"}}});
    world.garble_address = [&](Blob& address) { garble(address, input); };
    for (const std::size_t size : {8, 20'000}) world[0].send(1, 0, size);
    world[1].progress();
}

void route_to_garbled_address(FuzzedDataProvider& input) {
    const ib::PortAddress port{.pkey = 0xffff, .mtu = 3, .gid_count = 2};
    const ib::Address own{.ports = {port, port}};
    Blob encoded = own.encode();
    garble(encoded, input);
    const ib::Address peer = ib::Address::decode(encoded);
    require(peer.encode() == encoded, "an address changed in decoding");
    require(!ib::explain_no_route(own, peer).empty(), "no explanation");
    for (const ib::Route& route : ib::parallel_routes(ib::possible_routes(own, peer), 2)) {
        require(route.there.valid(ib::max_ports) && route.back.valid(ib::max_ports), "a bad route");
    }
}

void fuzz_addresses(const std::uint8_t* data, std::size_t size) {
    FuzzedDataProvider input(data, size);
    try {
        input.ConsumeBool() ? send_to_garbled_address(input) : route_to_garbled_address(input);
    } catch (const Error&) {
    }
}

// Either the settings are refused by name, or messages pass under them.
void fuzz_parameters(const std::uint8_t* data, std::size_t size) {
    FuzzedDataProvider input(data, size);
    const std::vector<Parameter> known = all_parameters({});
    WorldOptions options{.fakes = {{.groups = {"net"}}}};
    while (input.remaining_bytes() > 0) {
        const auto index = input.ConsumeIntegralInRange<std::size_t>(0, known.size() - 1);
        const std::string value = input.ConsumeRandomLengthString();
        options.settings.emplace_back(known[index].name, value);
        const auto bytes = parse_size(normalise(value));
        require(!bytes || parse_size(normalise(format_size(*bytes))) == bytes, "a size changed");
    }
    try {
        World world(options);
        const TestSend& send = world[0].send(1, 0, 100);
        const TestReceive& receive = world[1].receive(0, 0, 100);
        world.settle();
        require(receive.got(send), "a message was lost");
    } catch (const Error& error) {
        require(std::string_view(error.what()).find(parameter_prefix) != std::string_view::npos,
                "an error names no parameter: ", error.what());
    }
}

void (*target)(const std::uint8_t*, std::size_t) = nullptr;

}  // namespace

extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments) {
    for (const std::string_view argument : std::span(*arguments, *count)) {
        if (argument == "--target=packets") target = fuzz_packets;
        if (argument == "--target=addresses") target = fuzz_addresses;
        if (argument == "--target=parameters") target = fuzz_parameters;
    }
    if (target != nullptr) return 0;
    std::cerr << "pass --target=packets, --target=addresses or --target=parameters\n";
    std::quick_exit(2);
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    target(data, size);
    return 0;
}

}  // namespace godwit::test
