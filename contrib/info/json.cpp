// The survey, for programs. godwit-info.1 lists the keys.

#include <iomanip>
#include <locale>

#include "contrib/info/survey.hpp"

namespace godwit::info {
namespace {

// The length of the UTF-8 character at the start, or 0 if the bytes are none.
std::size_t character_length(std::string_view text) {
    using Utf8 = std::codecvt<char32_t, char8_t, std::mbstate_t>;
    const auto* const bytes = reinterpret_cast<const char8_t*>(text.data());
    std::mbstate_t state{};
    return std::use_facet<Utf8>(std::locale::classic())
        .length(state, bytes, bytes + text.size(), 1);
}

std::string quote(std::string_view text) {
    std::string json = "\"";
    while (!text.empty()) {
        const std::size_t length = character_length(text);
        const auto first = static_cast<unsigned char>(text.front());
        if (length == 0) {
            json += "\\ufffd";
        } else if (first < ' ') {
            json += concat("\\u", std::hex, std::setw(4), std::setfill('0'), unsigned{first});
        } else {
            if (first == '"' || first == '\\') json += '\\';
            json += text.substr(0, length);
        }
        text.remove_prefix(std::max<std::size_t>(length, 1));
    }
    return json + '"';
}

std::string quote_or_null(std::string_view text) { return text.empty() ? "null" : quote(text); }
std::string boolean(bool value) { return value ? "true" : "false"; }

std::string enclose(char open, const std::vector<std::string>& items, char close) {
    if (items.empty()) return {open, close};
    std::string json(1, open);
    for (const char letter : '\n' + join(items, ",\n")) {
        json += letter;
        if (letter == '\n') json += "  ";
    }
    return json + '\n' + close;
}

// The values are JSON already.
using Members = std::vector<std::pair<std::string, std::string>>;

std::string object(const Members& members) {
    std::vector<std::string> items;
    for (const auto& [key, value] : members) items.push_back(quote(key) + ": " + value);
    return enclose('{', items, '}');
}

template <class Item, class Convert>
std::string array(const std::vector<Item>& items, Convert convert) {
    std::vector<std::string> converted(items.size());
    std::ranges::transform(items, converted.begin(), convert);
    return enclose('[', converted, ']');
}

std::string capabilities_json(const Capabilities& offered) {
    return object({{"max_packet", concat(offered.max_packet)},
                   {"inline_bytes", concat(offered.inline_bytes)},
                   {"eager_bytes", concat(offered.eager_bytes)},
                   {"get", boolean(offered.get)},
                   {"put", boolean(offered.put)},
                   {"rma_obstacle", quote_or_null(offered.rma_obstacle)},
                   {"max_rma", offered.max_rma == unlimited ? "null" : concat(offered.max_rma)},
                   {"latency_ns", concat(offered.latency_ns)},
                   {"megabytes_per_second", concat(offered.megabytes_per_second)}});
}

std::string device_json(const Resource& resource) {
    Members details;
    for (const auto& [key, value] : resource.details) details.emplace_back(key, quote(value));
    return object(
        {{"name", quote_or_null(resource.name)},
         {"usable", boolean(resource.usable())},
         {"reason", quote_or_null(resource.rejection)},
         {"numa_distance", resource.numa_distance ? concat(*resource.numa_distance) : "null"},
         {"capabilities", resource.usable() ? capabilities_json(resource.capabilities) : "null"},
         {"details", object(details)}});
}

std::string transport_json(const Lane& lane) {
    return object({{"name", quote(lane.info->name)},
                   {"groups", array(lane.info->groups, quote)},
                   {"usable", boolean(lane.absence.empty())},
                   {"reason", quote_or_null(lane.absence)},
                   {"memory_mode", object({{"local_keys", boolean(lane.mode.local_keys)},
                                           {"remote_keys", boolean(lane.mode.remote_keys)},
                                           {"virtual_address", boolean(lane.mode.virtual_address)},
                                           {"provider_keys", boolean(lane.mode.provider_keys)}})},
                   {"devices", array(lane.resources, device_json)}});
}

}  // namespace

std::string as_json(const Survey& survey) {
    Members parameters;
    for (const auto& [name, value, source] : survey.parameters) {
        parameters.emplace_back(name, object({{"value", quote(value)}, {"source", quote(source)}}));
    }
    Members health;
    for (const Check& check : survey.health) {
        health.emplace_back(check.name, object({{"ok", boolean(check.ok())},
                                                {"finding", quote(check.finding)},
                                                {"cure", quote_or_null(check.cure)}}));
    }
    return object({{"version", quote(PACKAGE_VERSION)},
                   {"open_mpi", quote(survey.open_mpi)},
                   {"transports", array(survey.lanes, transport_json)},
                   {"parameters", object(parameters)},
                   {"warnings", array(survey.warnings, quote)},
                   {"notes", array(survey.notes, quote)},
                   {"health", object(health)},
                   {"error", quote_or_null(survey.error)}}) +
           '\n';
}

}  // namespace godwit::info
