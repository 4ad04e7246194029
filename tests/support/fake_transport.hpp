#pragma once

#include <functional>
#include <map>
#include <stdexcept>

#include "tests/support/random.hpp"
#include "transports/registry.hpp"

namespace godwit::test {

// How a fake transport behaves. The defaults are those of a kind one.
struct FakeOptions {
    std::string name = "fake";
    std::vector<std::string> groups;
    std::uint64_t seed = 0;
    Capabilities capabilities{.max_packet = 4 * KiB,
                              .eager_bytes = 8 * KiB,
                              .get = true,
                              .put = true,
                              .latency_ns = 1000,
                              .megabytes_per_second = 1000};
    MemoryMode memory_mode{.virtual_address = true};
    std::size_t shared_words = 0;

    unsigned longest_delay = 0;      // in polls, for packets and for late gets and puts
    std::size_t window = unlimited;  // packets in flight on one channel
    unsigned busy_percent = 0;
    bool short_rooms = false;  // reserve gives any length that the contract allows
    bool late_rma = false;     // gets and puts touch memory only as they finish, in any order

    unsigned failed_registration_percent = 0;
    std::size_t rma_before_denial = unlimited;  // on each channel

    std::string rejection;        // from the probe
    std::string open_failure;     // thrown by open
    std::string connect_failure;  // thrown by connect
    std::function<Reach(ProcessId self, ProcessId peer)> reach;

    // Every kind of awkwardness that the contract allows, short of failures, drawn from the seed.
    static FakeOptions awkward(std::uint64_t seed);
    // A quicker transport with other keys that reaches only higher ranks. Beside another, it makes
    // the two directions of a pair differ.
    FakeOptions upward() const;
};

// The modes in which remote memory can be named at all.
std::vector<MemoryMode> workable_memory_modes();

struct FakeStatistics {
    std::size_t packets = 0;
    std::size_t packet_bytes = 0;
    std::size_t crossing_attempts = 0;
    std::size_t trades = 0;
    std::size_t get_bytes = 0;
    std::size_t put_bytes = 0;
    std::size_t denials = 0;
    std::size_t connects = 0;
    std::size_t registrations = 0;
    std::size_t live_regions = 0;
    std::size_t in_flight = 0;  // packets, gets and puts
};

// A get or put named remote memory that its key does not open.
struct RemoteAccessError : std::logic_error {
    using std::logic_error::logic_error;
};

class FakeTransport;

// Joins the fake transports that are opened through its info, and outlives them. Nothing depends on
// time or addresses, so a seed replays. A caller that breaks the contract gets std::logic_error.
class FakeNetwork : Pinned {
public:
    explicit FakeNetwork(FakeOptions options = {});

    TransportInfo info();
    const FakeStatistics& statistics() const { return statistics_; }
    // Delivers a packet that no transport sent.
    void inject(ProcessId from, ProcessId to, Label label, Bytes payload);
    // SharedWords::own of the channel in that direction.
    std::span<std::atomic<std::uint64_t>> words(ProcessId from, ProcessId to) {
        return lane(from, to).words;
    }

    FakeOptions options;
    // Sees every packet that a channel accepts, and says whether it travels on.
    std::function<bool(ProcessId from, ProcessId to, Label, Bytes)> tap;

private:
    friend class FakeTransport;
    friend class FakeChannel;
    friend class FakeRegion;

    // One direction between two processes.
    struct Lane {
        std::size_t in_flight = 0;
        std::uint64_t last_due = 0;
        std::vector<std::atomic<std::uint64_t>> words;
    };

    Lane& lane(ProcessId from, ProcessId to);
    FakeTransport* find(ProcessId process) const;

    Random random_;
    FakeStatistics statistics_;
    std::map<ProcessId, FakeTransport*> transports_;
    std::map<std::pair<ProcessId, ProcessId>, Lane> lanes_;
};

}  // namespace godwit::test
