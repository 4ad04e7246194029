#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "transports/transport.hpp"

namespace godwit {

// Something that a transport could run on, such as a port of an adapter.
struct Resource {
    std::string name;       // "mlx5_0:1"
    std::string rejection;  // why it cannot be used, and the cure; empty if it can
    Capabilities capabilities;
    std::optional<unsigned> numa_distance;  // from the calling thread; 10 is local
    std::vector<std::pair<std::string, std::string>> details;  // further facts to show

    bool usable() const { return rejection.empty(); }
};

struct CounterInfo {
    const char* name;
    const char* help;
};

struct TransportInfo {
    std::string name;
    std::vector<std::string> groups;
    bool always_on = false;             // pml_godwit_transports cannot exclude it
    std::vector<Parameter> parameters;  // several transports may list the same one
    std::vector<CounterInfo> counters;

    // Exactly what the transport needs, given what the engine can cope with.
    std::function<MemoryMode(const MemoryMode& offer)> memory_mode;
    // Cheap: creates no queue, protection domain or registration. Gives at least one resource, if
    // only to carry a rejection. Throws Error only for a bad parameter.
    std::function<std::vector<Resource>(const Parameters&)> probe;
    // Called only after a probe that found a usable resource. After an Error the job goes on
    // without the transport, with a warning, unless the user asked for it by name.
    std::function<std::unique_ptr<Transport>(Host&, const MemoryMode&)> open;
};

// The transports linked into this program, ordered by name.
const std::vector<TransportInfo>& registered_transports();

// A transport adds itself by defining one of these at namespace scope.
struct TransportRegistration {
    explicit TransportRegistration(TransportInfo info);
};

}  // namespace godwit
