// shm: processes on one node, through shared memory and CMA.

#include <list>

#include "transports/registry.hpp"
#include "transports/shm/outbound.hpp"

namespace godwit::shm {
namespace {

class ShmTransport final : public Transport {
public:
    explicit ShmTransport(Host& host)
        : host_(host), door_(host.job().self.job), inbound_(door_, host) {}

    const Capabilities& capabilities() const override { return capabilities_; }

    Blob address() const override {
        const Bytes bytes = bytes_of(door_.address());
        return {std::from_range, bytes};
    }

    Reach reach(ProcessId /*peer*/, Bytes address) override {
        const Place there = take<Address>(address).place;
        const Place& here = door_.address().place;
        if (there.boot_id != here.boot_id)
            return {Reach::Verdict::no, "the peer is on another node"};
        if (there.network_namespace != here.network_namespace) {
            return {Reach::Verdict::no,
                    "the peer is in another network namespace; let the node's ranks share one"};
        }
        return {};
    }

    Channel& connect(ProcessId peer, Bytes encoded) override {
        const auto address = take<Address>(encoded);
        return channels_.emplace_back(Outbound::Base{pool_, inbound_, scratch_}, peer, address,
                                      call_at(address, host_.job().self, pool_.file(), door_));
    }

    unsigned poll() override { return pool_.has_chores() ? poll_or_prepare() : inbound_.poll(); }

private:
    [[gnu::noinline]] unsigned poll_or_prepare() {
        pool_.note_poll();
        const unsigned delivered = inbound_.poll();
        if (delivered == 0) pool_.prepare_some();
        return delivered;
    }

    Host& host_;
    const Capabilities capabilities_ = best_capabilities();
    Pool pool_;
    Door door_;
    Inbound inbound_;
    std::list<Outbound> channels_;
    alignas(cache_line) std::array<std::byte, Outbound::packed_bytes> scratch_{};
};

// Whether CMA works is settled for each peer on connecting, so a doubt about it rejects nothing.
std::vector<Resource> probe(const Parameters& /*parameters*/) {
    Resource resource{.name = "memory", .capabilities = best_capabilities()};
    resource.capabilities.rma_obstacle = cma_obstacle();
    resource.capabilities.get = resource.capabilities.put =
        resource.capabilities.rma_obstacle.empty();
    return {resource};
}

const TransportRegistration registration{{
    .name = "shm",
    .groups = {"sm"},
    .memory_mode = [](const MemoryMode&) { return MemoryMode{.virtual_address = true}; },
    .probe = probe,
    .open = [](Host& host, const MemoryMode&) -> std::unique_ptr<Transport> {
        return std::make_unique<ShmTransport>(host);
    },
}};

}  // namespace
}  // namespace godwit::shm
