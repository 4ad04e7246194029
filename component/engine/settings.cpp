#include "component/engine/settings.hpp"

#include <algorithm>
#include <set>

namespace godwit {
namespace {

constexpr Parameter transports_parameter{"transports", "all",
                                         "Transports or groups to use: all, a comma list, or ^ and "
                                         "a list to exclude. self is always on"};
constexpr Parameter scheme_parameter{
    "rndv_scheme", "auto",
    "How large messages move: auto, copy, get, put or split. Only auto ever falls back"};
constexpr Parameter threshold_parameter{
    "rndv_threshold", "auto",
    "Messages of at least this size wait for their receive: auto, or a size such as 16k"};
constexpr Parameter limit_parameter{
    "unexpected_limit", "64MiB",
    "Memory per rank for messages that arrive before their receive, bookkeeping included"};
constexpr Parameter report_parameter{
    "report", "0", "1 prints the transport, device and protocols for each class of peer, and why"};
constexpr Parameter stall_parameter{
    "stall_seconds", "0",
    "A rank that waits this long without progress prints what it is waiting for; 0 is off"};

constexpr std::uint64_t longest_stall = 1'000'000;
// Keeps sums of credit far from overflow.
constexpr std::size_t largest_limit = std::size_t{1} << 56;

std::vector<std::string> aliases_of(const TransportInfo& transport) {
    std::vector<std::string> aliases = transport.groups;
    aliases.push_back(transport.name);
    return aliases;
}

NameList read_transports(const Parameters& parameters, std::span<const TransportInfo> known) {
    NameList list = parameters.list(transports_parameter);
    std::vector<std::string> names;
    std::set<std::string> groups;
    for (const TransportInfo& transport : known) {
        names.push_back(transport.name);
        groups.insert_range(transport.groups);
    }
    for (const std::string& name : list.names) {
        if (std::ranges::contains(names, name) || groups.contains(name)) continue;
        parameters.reject(transports_parameter,
                          concat("there is no transport \"", name, "\". Valid names: ", join(names),
                                 ". Groups: ", join({std::from_range, groups})));
    }
    return list;
}

std::optional<Scheme> read_scheme(const Parameters& parameters) {
    if (parameters.is_auto(scheme_parameter)) return std::nullopt;
    const auto* found = std::ranges::find(scheme_names, parameters.text(scheme_parameter));
    if (found == scheme_names.end()) {
        parameters.reject(scheme_parameter, "there is no such scheme. Valid names: auto, " +
                                                join({std::from_range, scheme_names}));
    }
    return static_cast<Scheme>(found - scheme_names.begin());
}

}  // namespace

Settings::Settings(const Parameters& parameters, std::span<const TransportInfo> known)
    : transports(read_transports(parameters, known)),
      scheme(read_scheme(parameters)),
      unexpected_limit(std::min(parameters.size(limit_parameter), largest_limit)),
      report(parameters.flag(report_parameter)),
      stall_seconds(static_cast<unsigned>(parameters.number(stall_parameter, longest_stall))) {
    if (!parameters.is_auto(threshold_parameter)) threshold = parameters.size(threshold_parameter);
}

bool Settings::allows(const TransportInfo& transport) const {
    return transport.always_on || transports.admits(aliases_of(transport));
}

bool Settings::names(const TransportInfo& transport) const {
    return !transports.excludes && transports.admits({transport.name});
}

std::vector<Parameter> all_parameters(std::span<const TransportInfo> transports) {
    std::vector<Parameter> all{transports_parameter, scheme_parameter, threshold_parameter,
                               limit_parameter,      report_parameter, stall_parameter};
    std::set<std::string_view> seen;
    for (const TransportInfo& transport : transports) {
        for (const Parameter& parameter : transport.parameters) {
            if (seen.insert(parameter.name).second) all.push_back(parameter);
        }
    }
    return all;
}

}  // namespace godwit
