#include "component/engine/lanes.hpp"

#include <algorithm>

namespace godwit {
namespace {

// Empty if one of the resources is usable.
std::string rejections(const std::vector<Resource>& resources) {
    std::vector<std::string> reasons;
    for (const Resource& resource : resources) {
        if (resource.usable()) return {};
        reasons.push_back(resource.name.empty() ? resource.rejection
                                                : resource.name + ": " + resource.rejection);
    }
    return join(reasons, "; ");
}

void open(Lane& lane, const Settings& settings, Host& host) {
    try {
        lane.transport = lane.info->open(host, lane.mode);
    } catch (const Error& error) {
        lane.absence = error.what();
        if (!settings.names(*lane.info))
            host.warn(concat("going on without ", lane.info->name, ": ", lane.absence));
    }
}

void append_counted(Blob& blob, Bytes bytes) {
    blob.append_range(bytes_of(static_cast<std::uint32_t>(bytes.size())));
    blob.append_range(bytes);
}

Bytes take_counted(Bytes& input) { return take_bytes(input, take<std::uint32_t>(input)); }

}  // namespace

Lane probe_lane(const TransportInfo& info, const Settings& settings, const Parameters& parameters,
                const MemoryMode& offer) {
    Lane lane{.info = &info, .mode = info.memory_mode(offer)};
    if (!settings.allows(info)) {
        lane.absence = concat("excluded by ", parameter_prefix, "transports");
    } else if (const MemoryMode unmet = lane.mode.beyond(offer); unmet != MemoryMode{}) {
        lane.absence = "needs " + unmet.describe() + ", which the engine does not offer";
    } else {
        lane.resources = info.probe(parameters);
        lane.absence = rejections(lane.resources);
    }
    return lane;
}

void check_listed_names(const std::vector<Lane>& lanes, const NameList& list) {
    if (list.excludes) return;
    for (const std::string& name : list.names) {
        std::string reasons;
        bool served = false;
        for (const Lane& lane : lanes) {
            if (lane.info->name != name && !std::ranges::contains(lane.info->groups, name))
                continue;
            served = served || lane.absence.empty();
            reasons += concat("\n  ", lane.info->name, ": ", lane.absence);
        }
        if (!served) {
            fail(parameter_prefix, "transports asks for ", name,
                 ", which cannot be used here:", reasons);
        }
    }
}

std::vector<Lane> open_lanes(std::span<const TransportInfo> transports, const Settings& settings,
                             Host& host, const MemoryMode& offer) {
    std::vector<Lane> lanes;
    for (const TransportInfo& info : transports) {
        Lane& lane = lanes.emplace_back(probe_lane(info, settings, host.parameters(), offer));
        if (lane.absence.empty()) open(lane, settings, host);
    }
    check_listed_names(lanes, settings.transports);
    std::ranges::stable_sort(lanes, {}, [](const Lane& lane) {
        return lane.transport ? lane.transport->capabilities().latency_ns : unlimited;
    });
    return lanes;
}

Blob Address::encode() const {
    Blob blob;
    blob.append_range(bytes_of(wire_version));
    blob.append_range(bytes_of(terms));
    for (const auto& [name, address] : transports) {
        append_counted(blob, std::as_bytes(std::span(name)));
        append_counted(blob, address);
    }
    return blob;
}

Address Address::decode(Bytes encoded) {
    // Another byte order shows up here too.
    if (const auto version = take<std::uint32_t>(encoded); version != wire_version) {
        fail("a peer speaks wire version ", version, " and this build speaks ", wire_version,
             "; run the same Godwit build on every host");
    }
    Address address{.terms = take<CreditTerms>(encoded)};
    if (address.terms.share < 0 || address.terms.share > address.terms.limit) {
        fail_protocol("impossible credit in its address");
    }
    while (!encoded.empty()) {
        const Bytes name = take_counted(encoded);
        const Bytes bytes = take_counted(encoded);
        address.transports.emplace_back(
            std::string(reinterpret_cast<const char*>(name.data()), name.size()),
            Blob(std::from_range, bytes));
    }
    return address;
}

}  // namespace godwit
