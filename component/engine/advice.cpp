#include "component/engine/advice.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "base/error.hpp"

namespace godwit {
namespace {

struct Counterpart {
    const char* pattern;
    const char* parameter;  // null if Godwit needs none
};

// The first match counts. docs/migrating.md explains each.
constexpr auto counterparts = std::to_array<Counterpart>({
    {"UCX_TLS", "transports"},
    {"UCX_NET_DEVICES", "devices"},
    {"UCX_RNDV_THRESH", "rndv_threshold"},
    {"UCX_RNDV_SCHEME", "rndv_scheme"},
    {"UCX_IB_GID_INDEX", "gid_index"},
    {"UCX_IB_PKEY", "pkey"},
    {"UCX_IB_SL", "service_level"},
    {"UCX_IB_TRAFFIC_CLASS", "traffic_class"},
    {"UCX_*_TX_MIN_INLINE", "max_inline"},
    {"UCX_*RCACHE_MAX_SIZE", "registration_cache"},
    {"UCX_*", nullptr},
    {"pml_ucx_*", nullptr},
    {"btl", "transports"},
    {"btl_*_if_include", "devices"},
    {"btl_*_if_exclude", "devices"},
    {"btl_*_eager_limit", "rndv_threshold"},
    {"btl_*_single_copy_mechanism", "rndv_scheme"},
    {"smsc", "rndv_scheme"},
    {"btl_openib_gid_index", "gid_index"},
    {"btl_openib_pkey", "pkey"},
    {"btl_openib_ib_service_level", "service_level"},
    {"btl_openib_max_inline_data", "max_inline"},
    {"mpi_leave_pinned", "registration_cache"},
    {"pml_ob1_unexpected_limit", "unexpected_limit"},
    {"pml_ob1_*", nullptr},
    {"btl_openib_*", nullptr},
    {"btl_sm_*", nullptr},
    {"btl_tcp_*", nullptr},
    {"btl_vader_*", nullptr},
});

// A name this close to one of Godwit's belongs to no other component.
constexpr std::size_t most_slips = 2;

// The fewest letters to insert, delete or replace.
std::size_t edit_distance(std::string_view from, std::string_view to) {
    std::vector<std::size_t> row(to.size() + 1);
    std::ranges::iota(row, 0);
    for (const char letter : from) {
        std::size_t diagonal = row[0]++;
        for (std::size_t column = 1; column < row.size(); ++column) {
            const std::size_t replaced = diagonal + (letter == to[column - 1] ? 0 : 1);
            diagonal = row[column];
            row[column] = std::min({replaced, row[column] + 1, row[column - 1] + 1});
        }
    }
    return row.back();
}

std::string full_name(std::string_view parameter) { return concat(parameter_prefix, parameter); }

std::string_view last_word(std::string_view name) { return name.substr(name.rfind('_') + 1); }

// Whether the name ends in a part of the parameter's, or in its last word misspelt.
bool shares_word(std::string_view name, std::string_view parameter) {
    const std::string_view word = last_word(name);
    if (word.size() > most_slips && parameter.contains(word)) return true;
    return word.size() > 2 * most_slips && edit_distance(word, last_word(parameter)) <= most_slips;
}

// "pml_godwit_threshold" is nearest to the name that it is a part of, whatever the distance.
std::string nearest_name(const std::string& name, std::span<const Parameter> known) {
    const auto remoteness = [&](const Parameter& parameter) {
        const std::size_t distance = edit_distance(name, full_name(parameter.name));
        return std::pair(distance > most_slips && !shares_word(name, parameter.name), distance);
    };
    return full_name(std::ranges::min(known, {}, remoteness).name);
}

// One short comparison spares every job's start the long ones for other components' names. Slips
// in the prefix count twice here, since they can also shift its end.
bool starts_like_a_parameter(std::string_view name) {
    const std::string_view prefix = parameter_prefix;
    return edit_distance(name.substr(0, prefix.size()), prefix) <= 2 * most_slips;
}

std::string place_of(const Setting& setting) {
    return setting.file.empty() ? setting.name : concat(setting.name, " in ", setting.file);
}

}  // namespace

std::vector<std::string> find_misspellings(std::span<const Setting> settings,
                                           std::span<const Parameter> known) {
    std::vector<std::string> findings;
    for (const Setting& setting : settings) {
        const std::string name = normalise(setting.name);
        const bool names_godwit = name.contains("godwit");
        if (!names_godwit && !starts_like_a_parameter(name)) continue;
        const std::string nearest = nearest_name(name, known);
        const bool meant_for_godwit = names_godwit || edit_distance(name, nearest) <= most_slips;
        if (!meant_for_godwit || setting.name == nearest) continue;
        findings.push_back(concat("unknown parameter ", place_of(setting),
                                  " is ignored; did you mean ", nearest, '?'));
    }
    return findings;
}

std::vector<std::string> find_idle_settings(std::span<const Setting> settings) {
    std::vector<std::string> findings;
    for (const Setting& setting : settings) {
        const auto* const found = std::ranges::find_if(counterparts, [&](const Counterpart& entry) {
            return ::fnmatch(entry.pattern, setting.name.c_str(), 0) == 0;
        });
        // Distributions exclude some BTLs on every node, and Godwit uses none of them anyway.
        const bool excludes_btls =
            setting.name == "btl" && normalise(setting.value).starts_with('^');
        if (found == counterparts.end() || excludes_btls) continue;
        findings.push_back(concat(place_of(setting), " has no effect on Godwit",
                                  found->parameter == nullptr
                                      ? ""
                                      : "; its counterpart is " + full_name(found->parameter)));
    }
    return findings;
}

}  // namespace godwit
