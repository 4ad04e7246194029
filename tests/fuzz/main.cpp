// libFuzzer's entry points. --target=NAME picks a target, and --seeds=FOLDER first fills a corpus.
#include <filesystem>
#include <fstream>
#include <functional>
#include <iostream>
#include <map>

#include "tests/fuzz/targets.hpp"

namespace godwit::test {
namespace {

struct Target {
    std::function<void(Bytes)> run;
    std::function<std::vector<Blob>()> seeds;
};

Target conversation(void (*converse)(Damage&), std::uint8_t variants, std::size_t field_bytes) {
    const auto run = [=](Bytes input) {
        Damage damage(input);
        try {
            converse(damage);
        } catch (const Error&) {
            if (!damage.any()) throw;
        }
    };
    const auto seeds = [=] {
        std::vector<Blob> all;
        for (std::uint8_t variant = 0; variant < variants; ++variant) {
            Damage none(bytes_of(variant));
            converse(none);
            std::ranges::move(none.seeds(field_bytes), std::back_inserter(all));
        }
        return all;
    };
    return {run, seeds};
}

std::map<std::string_view, Target> all_targets() {
    return {{"packets", conversation(fuzz_packets, 10, 8)},
            {"addresses", conversation(fuzz_addresses, 1, 1)},
            {"rdma-addresses", conversation(fuzz_rdma_addresses, 1, 1)},
            {"ring", conversation(fuzz_ring, 6, 1)},
            {"door", conversation(fuzz_door, 2, 1)},
            {"datagrams", conversation(fuzz_datagrams, 2, 1)},
            {"connecting", conversation(fuzz_connecting, 3, 2)},
            {"connection", conversation(fuzz_connection, 1, 1)},
            {"parameters", {fuzz_parameters, parameter_seeds}}};
}

Target target;

void write_seeds(const std::filesystem::path& folder) {
    std::filesystem::create_directories(folder);
    std::size_t number = 0;
    for (const Blob& seed : target.seeds()) {
        std::ofstream(folder / concat("seed-", ++number))
            .write(reinterpret_cast<const char*>(seed.data()),
                   static_cast<std::streamsize>(seed.size()));
    }
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments) {
    const auto option = [&](std::string_view prefix) {
        for (const std::string_view argument : std::span(*arguments, *count)) {
            if (argument.starts_with(prefix)) return argument.substr(prefix.size());
        }
        return std::string_view();
    };
    const auto targets = all_targets();
    if (!targets.contains(option("--target="))) {
        std::cerr << "pass --target= with one of:";
        for (const auto& known : targets) std::cerr << ' ' << known.first;
        std::cerr << '\n';
        std::quick_exit(2);
    }
    target = targets.at(option("--target="));
    if (!option("--seeds=").empty()) write_seeds(option("--seeds="));
    return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    target.run(std::as_bytes(std::span(data, size)));
    return 0;
}

}  // namespace godwit::test
