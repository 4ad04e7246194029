// Measures what a transport keeps for each idle peer. Several hosts in this process first form a
// ring, which warms their pools, and then a full mesh. usage: godwit-peer-memory TRANSPORT
#include <malloc.h>

#include <algorithm>
#include <fstream>
#include <iostream>

#include "tests/support/test_host.hpp"

namespace godwit::test {
namespace {

constexpr std::uint32_t host_count = 24;

// A "NAME: N kB" line of a file in /proc, in bytes.
double field(const char* file, const std::string& name) {
    std::ifstream lines(file);
    double kibibytes = 0;
    for (std::string word; lines >> word;) {
        if (word == name + ':') lines >> kibibytes;
    }
    return kibibytes * KiB;
}

std::map<std::string, double> memory_in_use() {
    return {
        {"heap", static_cast<double>(mallinfo2().uordblks + mallinfo2().hblkhd)},
        {"pinned", field("/proc/self/status", "VmPin")},
        {"kernel", field("/proc/meminfo", "SUnreclaim") + field("/proc/meminfo", "VmallocUsed")}};
}

void print_growth(const char* what, const std::map<std::string, double>& before, double units) {
    std::cout << what << ':';
    for (const auto& [kind, bytes] : memory_in_use()) {
        std::cout << ' ' << kind << ' ' << static_cast<long>((bytes - before.at(kind)) / units);
    }
    std::cout << " B\n";
}

void greet(TestHost& from, TestHost& to) {
    Channel& channel = from.transport().connect(to.id(), to.transport().address());
    poll_until({&from, &to}, "room", [&] { return channel.send({}, {}); });
    poll_until({&from, &to}, "a packet", [&] { return !to.received_from(from.id()).empty(); });
}

void measure(const TransportInfo& info) {
    auto before = memory_in_use();
    std::deque<TestHost> hosts;
    for (std::uint32_t rank = 0; rank < host_count; ++rank) {
        hosts.emplace_back(info, Job{{1, rank}, host_count, host_count}, Parameters());
    }
    const auto greet_at_distance = [&](std::uint32_t distance) {
        for (std::uint32_t rank = 0; rank < host_count; ++rank) {
            greet(hosts[rank], hosts[(rank + distance) % host_count]);
        }
    };
    greet_at_distance(1);
    greet_at_distance(host_count - 1);
    print_growth("a rank with two peers", before, host_count);

    // The hosts' own mailboxes must not count.
    for (TestHost& host : hosts) {
        for (const TestHost& peer : hosts) host.received_from(peer.id());
    }
    before = memory_in_use();
    for (std::uint32_t distance = 2; distance < host_count - 1; ++distance) {
        greet_at_distance(distance);
    }
    print_growth("each further peer", before, host_count * (host_count - 3));
}

}  // namespace
}  // namespace godwit::test

int main(int argc, char** argv) {
    const auto& all = godwit::registered_transports();
    const auto info =
        std::ranges::find(all, argc == 2 ? argv[1] : "", &godwit::TransportInfo::name);
    if (info == all.end()) {
        std::cerr << "usage: godwit-peer-memory TRANSPORT\n";
        return 2;
    }
    godwit::test::measure(*info);
}
