#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "transports/registry.hpp"

namespace godwit {

enum class Scheme : std::uint8_t { copy, get, put, split };
inline constexpr std::array scheme_names{"copy", "get", "put", "split"};

inline const char* name_of(Scheme scheme) { return scheme_names[std::to_underlying(scheme)]; }

// The engine's own parameters, checked. An empty optional means "auto".
struct Settings {
    NameList transports;
    std::optional<Scheme> scheme;
    std::optional<std::size_t> threshold;
    std::size_t unexpected_limit = 0;
    bool report = false;
    unsigned stall_seconds = 0;

    Settings(const Parameters& parameters, std::span<const TransportInfo> known);

    bool allows(const TransportInfo& transport) const;
    // The user listed this very transport, not just a group that it is in.
    bool names(const TransportInfo& transport) const;
};

// The engine's parameters and then the transports', each once.
std::vector<Parameter> all_parameters(std::span<const TransportInfo> transports);

}  // namespace godwit
