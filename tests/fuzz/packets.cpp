// The input is a script: two engines exchange messages, and packets are forged or replayed with
// changes in between. An engine may end the job with an Error. It may not crash, write outside a
// buffer, finish an operation twice or break the transport contract.
#include <fuzzer/FuzzedDataProvider.h>

#include "tests/fuzz/targets.hpp"
#include "tests/support/world.hpp"

namespace godwit::test {
namespace {

class Script {
public:
    Script(const std::uint8_t* data, std::size_t size) : input_(data, size), world_(options()) {
        world_.network().tap = [this](ProcessId, ProcessId to, Label label, Bytes payload) {
            seen_.push_back({static_cast<int>(to.rank), label, blob_of(payload)});
        };
    }

    void run() {
        // With a message waiting on each side, a forged request gets past the first check.
        for (const int rank : {0, 1}) world_[rank].send(1 - rank, 1, 400, {.scattered = rank == 1});
        try {
            while (input_.remaining_bytes() > 0) step(static_cast<int>(below(2)));
            for (int count = 0; count < 20; ++count) world_[count % 2].progress();
        } catch (const Error&) {
        } catch (const RemoteAccessError&) {
            // The adapter refuses a forged key or address, which also ends the job.
        }
        for (const int rank : {0, 1}) world_[rank].check_memory();
    }

private:
    struct Seen {
        int to;
        Label label;
        Blob payload;
    };

    std::size_t below(std::size_t bound) {
        return input_.ConsumeIntegralInRange<std::size_t>(0, bound - 1);
    }

    WorldOptions options() {
        FakeOptions fake = FakeOptions::awkward(below(256));
        // Without keys, a forged address would be followed within this very process.
        fake.memory_mode.remote_keys = true;
        return {.settings = {{"rndv_scheme",
                              input_.PickValueInArray({"auto", "copy", "get", "put", "split"})},
                             {"rndv_threshold", "300"},
                             {"unexpected_limit", input_.PickValueInArray({"1m", "4k"})}},
                .fakes = {fake}};
    }

    void step(int rank) {
        Process& process = world_[rank];
        const std::size_t bits = below(256);
        const How how{(bits & 1) != 0, (bits & 2) != 0, (bits & 4) != 0};
        const int tag = (bits & 8) != 0 ? 1 : 0;
        const std::size_t size = (bits >> 4) * (bits >> 4) * 5;
        switch (below(6)) {
            case 0: process.send(1 - rank, tag, size, how); break;
            case 1: process.receive(-1, tag - 1, size, how); break;
            case 2:
                if (!process.sends.empty() && !process.sends.back().cancel) {
                    process.cancel(process.sends.back());
                }
                break;
            case 3: forge(rank); break;
            default:
                for (std::size_t count = 0; count <= bits % 8; ++count) {
                    world_[static_cast<int>(rank + count) % 2].progress();
                }
        }
    }

    void forge(int to) {
        Seen packet = seen_.empty() || input_.ConsumeBool() ? Seen{to} : seen_[below(seen_.size())];
        if (packet.payload.empty() || input_.ConsumeBool()) {
            packet.label = {static_cast<std::uint32_t>(below(8) - 3),
                            static_cast<std::uint8_t>(below(20))};
            packet.payload.resize(input_.ConsumeBool() ? min_packet : below(min_packet));
        }
        for (std::size_t count = below(4); count > 0 && packet.payload.size() >= 8; --count) {
            const std::uint64_t word =
                input_.ConsumeBool() ? input_.ConsumeIntegral<std::uint64_t>() : below(256) - 2;
            // The first fields of a packet decide the most.
            const std::size_t field = below(1 + below(packet.payload.size() / 8));
            std::memcpy(&packet.payload[field * 8], &word, 8);
        }
        world_.network().inject(World::id_of(1 - packet.to), World::id_of(packet.to), packet.label,
                                packet.payload);
    }

    FuzzedDataProvider input_;
    std::vector<Seen> seen_;
    World world_;
};

}  // namespace

void fuzz_packets(const std::uint8_t* data, std::size_t size) { Script(data, size).run(); }

}  // namespace godwit::test
