#pragma once

#include <span>
#include <vector>

#include "component/engine/flow_control.hpp"
#include "component/engine/runtime.hpp"
#include "component/engine/settings.hpp"

namespace godwit {

// The engine copes with all of these, and with the absence of each.
inline constexpr MemoryMode engine_memory_offer{
    .local_keys = true, .remote_keys = true, .virtual_address = true, .provider_keys = true};

// A transport as this process found it.
struct Lane {
    const TransportInfo* info = nullptr;
    MemoryMode mode;
    std::vector<Resource> resources;  // as probed
    std::unique_ptr<Transport> transport;
    std::string absence;  // why there is no transport
    std::uint64_t last_key = 0;
};

// Opens nothing. The lane's absence is empty if the transport is wanted and usable.
Lane probe_lane(const TransportInfo& info, const Settings& settings, const Parameters& parameters,
                const MemoryMode& offer);
// Fails unless each name that the user listed brings at least one transport.
void check_listed_names(const std::vector<Lane>& lanes, const NameList& list);

// One lane for each transport, the open ones first and by latency.
std::vector<Lane> open_lanes(std::span<const TransportInfo> transports, const Settings& settings,
                             Host& host, const MemoryMode& offer);

// What a process publishes to its peers.
struct Address {
    CreditTerms terms;
    std::vector<std::pair<std::string, Blob>> transports;

    Blob encode() const;
    static Address decode(Bytes encoded);
};

}  // namespace godwit
