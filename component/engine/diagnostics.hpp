#pragma once

#include <functional>

#include "component/engine/engine.hpp"

namespace godwit {

// The posted, unexpected and unfinished messages, a line each, shortened when there are many.
std::string describe_queues(const Engine& engine);

// Changes whenever a message advances. A transport's own probes and acknowledgements leave it
// alone.
std::uint64_t activity(const Engine& engine);

// Which transports are open, and why the others are not.
std::string describe_lanes(const Engine& engine);

struct Gauge {
    std::string name;
    std::string help;
    bool is_level = false;  // can fall, unlike a counter
    std::function<std::uint64_t(const Engine&)> read;
};

// The figures that MPI_T exposes.
std::vector<Gauge> all_gauges(std::span<const TransportInfo> transports);

}  // namespace godwit
