#include "transports/ib/fabric.hpp"

#include <algorithm>
#include <map>

namespace godwit::ib {

std::shared_ptr<Fabric> Fabric::of(Host& host) {
    static std::mutex mutex;
    static std::map<const Host*, std::weak_ptr<Fabric>> fabrics;
    const std::lock_guard lock(mutex);
    std::erase_if(fabrics, [](const auto& entry) { return entry.second.expired(); });
    std::shared_ptr<Fabric> fabric = fabrics[&host].lock();
    if (!fabric) fabrics[&host] = fabric = std::make_shared<Fabric>(host);
    return fabric;
}

// Of the locked memory, the cache may take a half and spare buffers a quarter. Queues need the
// rest.
Fabric::Fabric(Host& host)
    : host_(host),
      settings_(Settings::read(host.parameters())),
      budget_(locked_memory_limit() / 4),
      ports_(open_ports()),
      cache_(cache_policy(host.parameters(), host.job().local_ranks, devices_.size()),
             [this](MutableBytes memory, Access access) {
                 return register_on(devices_, memory, access);
             }),
      control_(host, devices_, ports_, cache_.sweep_signal()),
      router_(control_) {}

std::deque<Port> Fabric::open_ports() {
    // An old kernel lets fork move registered pages, unless libibverbs keeps them from the child.
    if (ibv_is_fork_initialized() == IBV_FORK_DISABLED) ibv_fork_init();

    std::deque<Port> ports;
    for (PortInfo& info : choose_ports(list_ports(settings_), host_.job().self.rank)) {
        const auto open = std::ranges::find(devices_, info.facts.device, &Device::name);
        const auto index = static_cast<std::uint8_t>(open - devices_.begin());
        if (index == devices_.size()) devices_.emplace_back(info.facts, index, budget_);
        info.address.device = index;
        info.address.port = static_cast<std::uint8_t>(ports.size());
        ports.emplace_back(devices_[index], std::move(info), settings_);
    }
    if (ports.empty()) fail("no RDMA port is usable any more; see godwit-info");
    return ports;
}

std::vector<Port*> Fabric::ports(const PortCheck& check) {
    std::vector<Port*> passed;
    std::vector<std::string> reasons;
    for (Port& port : ports_) {
        PortInfo info = port.info();
        check(port.device().context(), info);
        if (info.resource.usable()) passed.push_back(&port);
        reasons.push_back(concat(port.name(), ": ", info.resource.rejection));
    }
    if (passed.empty()) {
        fail("none of this rank's ports will do (", join(reasons, "; "),
             "); name another in pml_godwit_devices");
    }
    return passed;
}

Address Fabric::address(const std::vector<Port*>& ports, std::uint8_t service) const {
    Address result{control_.token(), service};
    for (const Port* port : ports) {
        result.ports.push_back(port->info().address);
        result.ports.back().control_queue = control_.queue_number(*port);
    }
    return result;
}

std::uint64_t Fabric::counter(const Counters& counters, std::string_view name) const {
    if (name == registration_hits_counter.name) return cache_.hits();
    if (name == registration_misses_counter.name) return cache_.misses();
    return counters.value(name);
}

Reach reach_between(const Address& own, const Address& theirs) {
    if (own.token == theirs.token) return {Reach::Verdict::no, "it is this very process"};
    if (possible_routes(own, theirs).empty()) {
        return {Reach::Verdict::no, explain_no_route(own, theirs)};
    }
    return {};
}

TransportInfo rdma_transport_info(std::string name, std::vector<std::string> groups) {
    return {.name = std::move(name),
            .groups = std::move(groups),
            .parameters = Settings::parameters(),
            .counters = {doorbells_counter, completions_counter, registration_hits_counter,
                         registration_misses_counter},
            .memory_mode = [](const MemoryMode& /*offer*/) { return rdma_memory_mode; }};
}

std::vector<Resource> probe_ports(const Parameters& parameters, const PortCheck& check) {
    std::vector<Resource> resources;
    for (PortInfo& port : list_ports(Settings::read(parameters), check)) {
        // Only creating a queue pair would tell.
        if (port.resource.capabilities.inline_bytes > 0) {
            port.resource.details.emplace_back("inline data",
                                               "at most as shown; it may grant less");
        }
        resources.push_back(std::move(port.resource));
    }
    return resources;
}

}  // namespace godwit::ib
