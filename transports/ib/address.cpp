#include "transports/ib/address.hpp"

#include <arpa/inet.h>
#include <infiniband/verbs.h>

#include <algorithm>
#include <ranges>
#include <tuple>

#include "base/text.hpp"

namespace godwit::ib {
namespace {

constexpr std::size_t most_routes = 16;
constexpr std::size_t subnet_prefix_bytes = 8;
constexpr std::size_t ipv4_offset = 12;

static_assert(std::has_unique_object_representations_v<PortAddress>);
static_assert(std::has_unique_object_representations_v<Path>);

bool valid_mtu(std::uint8_t mtu) { return mtu >= IBV_MTU_256 && mtu <= IBV_MTU_4096; }

bool valid_port(const PortAddress& port) {
    return port.port < max_ports && port.device < max_ports && valid_mtu(port.mtu) &&
           port.gid_count > 0 && port.gid_count <= port.gid_table.size() &&
           std::ranges::all_of(port.gids(), [](auto& gid) { return gid.kind <= Gid::Kind::roce1; });
}

std::size_t common_bytes(const Gid& a, const Gid& b) {
    return static_cast<std::size_t>(std::ranges::mismatch(a.raw, b.raw).in1 - a.raw.begin());
}

// Two limited members of a partition cannot talk.
bool same_partition(std::uint16_t a, std::uint16_t b) {
    return ((a ^ b) & 0x7fff) == 0 && ((a | b) & 0x8000) != 0;
}

struct End {
    const PortAddress& port;
    const Gid& gid;

    bool has_gid() const { return gid.raw != RawGid{}; }
};

bool compatible(const End& a, const End& b) {
    if (a.gid.kind != b.gid.kind || !same_partition(a.port.pkey, b.port.pkey)) return false;
    if (a.gid.kind != Gid::Kind::infiniband) return true;
    if (!a.has_gid() || !b.has_gid()) return a.port.needs_grh == 0 && b.port.needs_grh == 0;
    return common_bytes(a.gid, b.gid) >= subnet_prefix_bytes;
}

// Netmasks are not published, so this goes by the usual ones: /24 and /64. Pings settle the rest.
bool looks_adjacent(const End& a, const End& b) {
    if (a.gid.kind == Gid::Kind::infiniband) return a.port.manager_lid == b.port.manager_lid;
    const bool ipv4 = a.gid.kind == Gid::Kind::roce2_ipv4;
    return common_bytes(a.gid, b.gid) >= (ipv4 ? ipv4_offset + 3 : subnet_prefix_bytes);
}

Path path_between(const End& from, const End& to) {
    const bool global =
        from.gid.kind != Gid::Kind::infiniband || from.port.needs_grh + to.port.needs_grh > 0;
    return {.gid = to.gid.raw,
            .lid = to.port.lid,
            .port = from.port.port,
            .gid_index = from.gid.index,
            .global = static_cast<std::uint8_t>(global),
            .mtu = std::min(from.port.mtu, to.port.mtu),
            .peer_device = to.port.device};
}

std::vector<End> ends_of(const Address& address) {
    std::vector<End> ends;
    for (const PortAddress& port : address.ports) {
        for (const Gid& gid : port.gids()) ends.push_back({port, gid});
    }
    return ends;
}

std::string describe_ports(const Address& address) {
    return join({std::from_range, address.ports | std::views::transform(&PortAddress::describe)},
                "; ");
}

}  // namespace

std::string Gid::describe() const {
    const bool ipv4 = kind == Kind::roce2_ipv4;
    std::array<char, INET6_ADDRSTRLEN> text{};
    ::inet_ntop(ipv4 ? AF_INET : AF_INET6, &raw[ipv4 ? ipv4_offset : 0], text.data(), text.size());
    const char* family = kind == Kind::roce1 ? "RoCE v1 " : "RoCE v2 ";
    return concat(kind == Kind::infiniband ? "GID " : family, text.data());
}

std::string PortAddress::describe() const {
    std::vector<std::string> parts;
    for (const Gid& gid : gids()) {
        if (gid.kind == Gid::Kind::infiniband) {
            parts.push_back(concat("InfiniBand LID ", lid, ", P_Key 0x", std::hex, pkey));
        }
        if (gid.raw != RawGid{}) parts.push_back(gid.describe());
    }
    return join(parts);
}

Blob Address::encode() const {
    Blob blob;
    blob.append_range(bytes_of(service));
    blob.append_range(bytes_of(token));
    blob.append_range(bytes_of(static_cast<std::uint8_t>(ports.size())));
    for (const PortAddress& port : ports) blob.append_range(bytes_of(port));
    return blob;
}

Address Address::decode(Bytes bytes) {
    Address address;
    address.service = take<std::uint8_t>(bytes);
    address.token = take<std::uint64_t>(bytes);
    const std::size_t count = take<std::uint8_t>(bytes);
    bool valid = count > 0 && count <= max_ports && bytes.size() == count * sizeof(PortAddress);
    while (valid && !bytes.empty()) {
        valid = valid_port(address.ports.emplace_back(take<PortAddress>(bytes)));
    }
    if (!valid) {
        fail("a peer published a malformed RDMA address; run the same Godwit build on every host");
    }
    return address;
}

bool Path::valid(std::size_t ports) const {
    return port < ports && peer_device < max_ports && valid_mtu(mtu);
}

std::vector<Route> possible_routes(const Address& own, const Address& peer) {
    struct Ranked {
        std::tuple<Gid::Kind, bool, int, int, int> cost;
        Route route;
    };
    std::vector<Ranked> ranked;
    const std::vector<End> far_ends = ends_of(peer);
    for (const End& near : ends_of(own)) {
        for (const End& far : far_ends) {
            if (!compatible(near, far)) continue;
            const Route route{path_between(near, far),
                              path_between(far, near),
                              far.port.control_queue,
                              far.port.data_queue,
                              std::min(near.port.gigabits, far.port.gigabits),
                              static_cast<std::uint16_t>(near.port.distance + far.port.distance),
                              near.port.fragile_reads + far.port.fragile_reads > 0};
            ranked.push_back({{near.gid.kind, !looks_adjacent(near, far), -route.gigabits,
                               near.port.distance, far.port.distance},
                              route});
        }
    }
    std::ranges::stable_sort(ranked, {}, &Ranked::cost);
    ranked.resize(std::min(ranked.size(), most_routes));
    std::vector<Route> routes(ranked.size());
    std::ranges::transform(ranked, routes.begin(), &Ranked::route);
    return routes;
}

std::string explain_no_route(const Address& own, const Address& peer) {
    return concat("no port here (", describe_ports(own), ") shares a network with one there (",
                  describe_ports(peer),
                  "); check pml_godwit_devices, pml_godwit_gid_index and pml_godwit_pkey");
}

std::vector<Route> parallel_routes(std::span<const Route> routes, std::size_t most) {
    std::vector<Route> chosen;
    for (const Route& route : routes) {
        const auto clashes = [&](const Route& other) {
            return route.there.port == other.there.port || route.back.port == other.back.port ||
                   route.gigabits != other.gigabits || route.distance > other.distance;
        };
        if (chosen.size() < most && std::ranges::none_of(chosen, clashes)) chosen.push_back(route);
    }
    return chosen;
}

std::vector<Route> with_read_lanes(std::vector<Route> routes) {
    if (std::ranges::none_of(routes, &Route::fragile_reads)) return routes;
    routes.resize(std::min(routes.size(), max_ports / 2));
    for (Route route : std::vector(routes)) {
        route.there.only_reads = route.back.only_reads = 1;
        routes.push_back(route);
    }
    return routes;
}

}  // namespace godwit::ib
