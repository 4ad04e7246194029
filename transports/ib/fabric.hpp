#pragma once

#include <memory>
#include <set>

#include "transports/ib/registrar.hpp"
#include "transports/ib/router.hpp"

namespace godwit::ib {

// Between the polls of a transport that shuts down, and waits for peers of other jobs.
inline constexpr std::chrono::microseconds linger_pause(100);
// Those may send again, and must not take this process for dead, so they acknowledge its goodbye.
inline constexpr int goodbyes_to_other_jobs = 40;
inline constexpr Milliseconds between_goodbyes(50);

// What the RC transports of a rank have used of pml_godwit_rc_peers. Under the control lock.
struct PeerTally {
    std::size_t connections = 0;   // also those that a peer declined: their queue pairs stay
    std::set<ProcessId> declined;  // peers that are at their own bound
};

// What the RDMA transports of one Host share: devices, ports, the service thread and registrations.
class Fabric : Pinned {
public:
    // Lasts while any transport holds it.
    static std::shared_ptr<Fabric> of(Host& host);
    explicit Fabric(Host& host);

    Host& host() const { return host_; }
    const Settings& settings() const { return settings_; }
    Port& port(std::size_t index) { return ports_[index]; }
    ControlPlane& control() { return control_; }
    Router& router() { return router_; }
    RegistrationCache& cache() { return cache_; }
    PeerTally& rc_tally() { return rc_tally_; }

    // The open ports that pass a transport's probe, nearest first. Fails if there is none.
    std::vector<Port*> ports(const PortCheck& check);
    // With each data_queue left 0.
    Address address(const std::vector<Port*>& ports, std::uint8_t service) const;
    // The transport's own counters, or the cache's.
    std::uint64_t counter(const Counters& counters, std::string_view name) const;

private:
    // A program that frees a buffer and then computes must get its memory back.
    struct Sweeper final : ControlClient {
        explicit Sweeper(RegistrationCache& swept) : cache(swept) {}
        Milliseconds serve() override {
            return cache.sweep() ? Milliseconds::max() : Milliseconds(10);
        }

        RegistrationCache& cache;
    };

    std::deque<Port> open_ports();

    Host& host_;
    Settings settings_;
    LockedBudget budget_;
    std::deque<Device> devices_;
    std::deque<Port> ports_;
    RegistrationCache cache_;
    PeerTally rc_tally_;
    ControlPlane control_;
    Router router_;
    Sweeper sweeper_{cache_};
    ControlPlane::Enrolment sweeping_{control_, sweeper_};
};

// Whether some route might lead from `own` to `theirs`.
Reach reach_between(const Address& own, const Address& theirs);

// Everything but `probe` and `open`.
TransportInfo rdma_transport_info(std::string name, std::vector<std::string> groups);

// For TransportInfo::probe.
std::vector<Resource> probe_ports(const Parameters& parameters, const PortCheck& check);

}  // namespace godwit::ib
