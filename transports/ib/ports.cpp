#include "transports/ib/ports.hpp"

#include <endian.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <set>
#include <tuple>

#include "transports/ib/locality.hpp"

namespace godwit::ib {
namespace {

constexpr const char* excluded = "excluded by pml_godwit_devices";
constexpr std::uint32_t soft_roce_vendor = 0xffffff;

bool is_ethernet(const PortFacts& facts) {
    return facts.state.link_layer == IBV_LINK_LAYER_ETHERNET;
}

std::uint16_t gigabits_of(const ibv_port_attr& state) {
    static const std::map<unsigned, unsigned> lanes{{1, 1}, {2, 4}, {4, 8}, {8, 12}, {16, 2}};
    static const std::map<unsigned, unsigned> lane_rate{{1, 2},   {2, 4},   {4, 8},   {8, 10},
                                                        {16, 14}, {32, 25}, {64, 50}, {128, 100}};
    if (!lanes.contains(state.active_width) || !lane_rate.contains(state.active_speed)) return 1;
    return static_cast<std::uint16_t>(lanes.at(state.active_width) *
                                      lane_rate.at(state.active_speed));
}

Gid classify(const ibv_gid_entry& entry, bool ethernet) {
    Gid gid{.index = static_cast<std::uint8_t>(entry.gid_index)};
    std::ranges::copy(entry.gid.raw, gid.raw.begin());
    constexpr std::array<std::uint8_t, 12> ipv4_prefix{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
    if (!ethernet) {
        gid.kind = Gid::Kind::infiniband;
    } else if (entry.gid_type != IBV_GID_TYPE_ROCE_V2) {
        gid.kind = Gid::Kind::roce1;
    } else if (std::equal(ipv4_prefix.begin(), ipv4_prefix.end(), gid.raw.begin())) {
        gid.kind = Gid::Kind::roce2_ipv4;
    } else {
        const bool link_local = gid.raw[0] == 0xfe && (gid.raw[1] & 0xc0) == 0x80;
        gid.kind = link_local ? Gid::Kind::roce2_link_local : Gid::Kind::roce2_ipv6;
    }
    return gid;
}

// Moves the first item of each kind to the front, keeps `most`, and restores their order.
template <class T, class KindOf>
void keep_variety(std::vector<T>& items, std::size_t most, KindOf kind_of) {
    std::set<decltype(kind_of(items.front()))> seen;
    std::vector<std::pair<bool, std::size_t>> order;
    order.reserve(items.size());
    for (std::size_t i = 0; i < items.size(); ++i) {
        order.emplace_back(!seen.insert(kind_of(items[i])).second, i);
    }
    std::ranges::sort(order);
    order.resize(std::min(order.size(), most));
    std::ranges::sort(order, {}, [](const auto& entry) { return entry.second; });
    std::vector<T> kept;
    kept.reserve(order.size());
    for (const auto& entry : order) kept.push_back(std::move(items[entry.second]));
    items = std::move(kept);
}

// Tables differ between hosts, so a port offers one GID of each kind and each pair of peers
// chooses.
std::string offer_gids(PortInfo& port, const Settings& settings) {
    const bool ethernet = is_ethernet(port.facts);
    std::vector<Gid> gids;
    for (const ibv_gid_entry& entry : port.facts.gids) {
        const Gid gid = classify(entry, ethernet);
        const bool wanted = entry.gid_index == settings.gid_index.value_or(gid.index);
        if (wanted && gid.raw != RawGid{}) gids.push_back(gid);
    }
    if (gids.empty() && settings.gid_index) {
        return concat("no usable GID at index ", +*settings.gid_index,
                      "; set pml_godwit_gid_index to auto");
    }
    if (gids.empty() && (ethernet || port.address.needs_grh != 0)) {
        return "no usable GID; give the port's network interface an IP address";
    }
    if (!ethernet) gids.resize(1);
    std::ranges::stable_sort(gids, {}, &Gid::kind);
    keep_variety(gids, port.address.gid_table.size(), [](const Gid& gid) { return gid.kind; });
    std::ranges::copy(gids, port.address.gid_table.begin());
    port.address.gid_count = static_cast<std::uint8_t>(gids.size());
    return {};
}

std::string choose_pkey(PortInfo& port, const Settings& settings) {
    const std::vector<std::uint16_t>& pkeys = port.facts.pkeys;
    // Ethernet has no partitions, so a setting for a cluster's InfiniBand ports leaves it alone.
    const auto partition = is_ethernet(port.facts) ? std::nullopt : settings.partition;
    const auto merit = [&](std::uint16_t pkey) {
        const std::uint16_t own = pkey & 0x7fff;
        return own == 0 || own != partition.value_or(own) ? 0 : 1 + (pkey >> 15);
    };
    const auto best = std::ranges::max_element(pkeys, {}, merit);
    if (best == pkeys.end() || merit(*best) == 0) {
        if (!partition) return "no valid P_Key; check the subnet manager's partitions";
        return concat("not a member of partition 0x", std::hex, *partition,
                      "; check pml_godwit_pkey");
    }
    port.address.pkey = *best;
    port.pkey_index = static_cast<std::uint16_t>(best - pkeys.begin());
    return {};
}

std::string port_rejection(PortInfo& port, const Settings& settings) {
    const PortFacts& facts = port.facts;
    if (!settings.devices.admits({normalise(facts.device), normalise(port.resource.name)})) {
        return excluded;
    }
    if (facts.state.state == IBV_PORT_DOWN) return "the port is down; check the cable and the link";
    if (facts.state.state != IBV_PORT_ACTIVE || (!is_ethernet(facts) && facts.state.lid == 0)) {
        return "the port is not active yet; check that a subnet manager runs";
    }
    const std::string rejection = offer_gids(port, settings);
    return rejection.empty() ? choose_pkey(port, settings) : rejection;
}

// Gives an errno value.
int query_port(ibv_context& device, PortFacts& facts) {
    if (const int error = ibv_query_port(&device, facts.number, &facts.state)) return error;
    if (facts.state.state != IBV_PORT_ACTIVE) return 0;
    // The kernel lists the entries in use on all ports, in an answer of less than 64 KiB.
    facts.gids.resize(64 * KiB / sizeof(ibv_gid_entry) - 1);
    const ssize_t found = ibv_query_gid_table(&device, facts.gids.data(), facts.gids.size(), 0);
    if (found < 0 && is_ethernet(facts)) return static_cast<int>(-found);
    facts.gids.resize(static_cast<std::size_t>(std::max<ssize_t>(found, 0)));
    std::erase_if(facts.gids, [&](const auto& entry) { return entry.port_num != facts.number; });
    facts.gids.shrink_to_fit();
    for (int index = 0; index < facts.state.pkey_tbl_len; ++index) {
        __be16 pkey = 0;
        if (ibv_query_pkey(&device, facts.number, index, &pkey) != 0) break;
        facts.pkeys.push_back(be16toh(pkey));
    }
    return 0;
}

PortInfo rejected(std::string name, std::string reason) {
    return {.resource{.name = std::move(name), .rejection = std::move(reason)}};
}

void list_device(ibv_device& device, const Settings& settings, const PortCheck& check,
                 std::vector<PortInfo>& ports) {
    PortFacts facts{.device = ibv_get_device_name(&device)};
    const std::string rejection = device_rejection(facts.device, device.transport_type, settings);
    if (!rejection.empty()) return ports.push_back(rejected(facts.device, rejection));

    const ContextHandle context(ibv_open_device(&device));
    if (const int error = context ? ibv_query_device(context.get(), &facts.limits) : errno) {
        return ports.push_back(rejected(
            facts.device,
            concat("cannot open it: ", explain_errno(error), "; check access to /dev/infiniband")));
    }
    facts.distance = distance_to(device);
    for (unsigned number = 1; number <= facts.limits.phys_port_cnt; ++number) {
        PortFacts port = facts;
        port.number = static_cast<std::uint8_t>(number);
        if (const int error = query_port(*context, port)) {
            ports.push_back(rejected(concat(facts.device, ':', number),
                                     "cannot query it: " + explain_errno(error)));
            continue;
        }
        ports.push_back(judge_port(std::move(port), settings));
        if (check && ports.back().resource.usable()) check(*context, ports.back());
    }
}

}  // namespace

std::string device_rejection(const std::string& name, ibv_transport_type transport,
                             const Settings& settings) {
    if (transport == IBV_TRANSPORT_IWARP) return "iWARP is not supported; use pml ob1 with TCP";
    if (transport != IBV_TRANSPORT_IB) return "neither InfiniBand nor RoCE, and so not supported";
    const std::string device = normalise(name);
    const bool port_named = std::ranges::any_of(
        settings.devices.names, [&](const auto& item) { return item.starts_with(device + ':'); });
    const bool wanted =
        settings.devices.admits({device}) || (port_named && !settings.devices.excludes);
    return wanted ? "" : excluded;
}

PortInfo judge_port(PortFacts facts, const Settings& settings) {
    PortInfo port{.facts = std::move(facts)};
    port.resource = {.name = concat(port.facts.device, ':', +port.facts.number),
                     .numa_distance = port.facts.distance};
    const ibv_port_attr& state = port.facts.state;
    const bool needs_grh = (state.flags & IBV_QPF_GRH_REQUIRED) != 0 || settings.gid_index;
    port.address = {
        .lid = state.lid,
        .manager_lid = state.sm_lid,
        .gigabits = gigabits_of(state),
        .mtu = static_cast<std::uint8_t>(state.active_mtu),
        .needs_grh = static_cast<std::uint8_t>(needs_grh),
        .distance = static_cast<std::uint16_t>(port.facts.distance.value_or(local_distance)),
        .fragile_reads =
            static_cast<std::uint8_t>(port.facts.limits.vendor_id == soft_roce_vendor)};
    port.resource.rejection = port_rejection(port, settings);
    if (port.resource.usable()) {
        port.resource.details = {{"address", port.address.describe()},
                                 {"MTU", format_size(mtu_bytes(port.address.mtu))},
                                 {"rate", concat(port.address.gigabits, " Gb/s")}};
    }
    return port;
}

void for_each_device(const std::function<void(ibv_device&)>& visit) {
    // Each listing makes such a kernel search for a module to load.
    static std::atomic<bool> kernel_lacks_rdma = false;
    if (kernel_lacks_rdma) return;
    int count = 0;
    const std::unique_ptr<ibv_device*, Release<ibv_free_device_list>> list(
        ibv_get_device_list(&count));
    if (!list) {
        kernel_lacks_rdma = errno == ENOSYS;
        return;
    }
    for (ibv_device* device : std::span(list.get(), static_cast<std::size_t>(count)))
        visit(*device);
}

std::vector<PortInfo> list_ports(const Settings& settings, const PortCheck& check) {
    std::vector<PortInfo> ports;
    for_each_device([&](ibv_device& device) { list_device(device, settings, check, ports); });
    if (ports.empty()) {
        ports.push_back(rejected("rdma", "this node has no RDMA device that ibv_devices lists"));
    }
    return ports;
}

std::vector<PortInfo> choose_ports(std::vector<PortInfo> ports, std::uint32_t rank) {
    std::erase_if(ports, [](const PortInfo& port) { return !port.resource.usable(); });
    const auto cost = [](const PortInfo& port) {
        return std::tuple(port.address.distance, -port.address.gigabits);
    };
    std::ranges::stable_sort(ports, {}, cost);
    if (ports.empty()) return ports;
    const auto equals = std::ranges::count(ports, cost(ports.front()), cost);
    std::rotate(ports.begin(), ports.begin() + rank % equals, ports.begin() + equals);
    // A peer may be on only one of this node's networks.
    keep_variety(ports, max_ports, [](const PortInfo& port) {
        return std::tuple(is_ethernet(port.facts), port.address.manager_lid, port.address.pkey);
    });
    return ports;
}

}  // namespace godwit::ib
