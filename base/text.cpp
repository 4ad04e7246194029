#include "base/text.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <limits>
#include <ranges>

#include "base/bytes.hpp"

namespace godwit {
namespace {

std::string_view trim(std::string_view text) {
    constexpr std::string_view padding = " \t\r\n\"'";
    text.remove_prefix(std::min(text.find_first_not_of(padding), text.size()));
    return text.substr(0, text.find_last_not_of(padding) + 1);
}

std::optional<std::uint64_t> parse_digits(std::string_view text, int base) {
    std::uint64_t value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base);
    if (error != std::errc{} || end != text.data() + text.size()) return std::nullopt;
    return value;
}

std::optional<std::uint64_t> parse_unit(std::string_view unit) {
    if (unit.empty() || unit == "b") return 1;
    const std::size_t power = std::string_view("kmgt").find(unit.front());
    unit.remove_prefix(1);
    if (power == std::string_view::npos || !(unit.empty() || unit == "b" || unit == "ib")) {
        return std::nullopt;
    }
    return KiB << (10 * power);
}

}  // namespace

std::string normalise(std::string_view text) {
    // Text that was copied from a web page can hold no-break spaces.
    constexpr std::string_view no_break_space = "\u00a0";
    std::string result(text);
    for (std::size_t at = 0; (at = result.find(no_break_space, at)) != std::string::npos;) {
        result.replace(at, no_break_space.size(), "  ");
    }
    result = std::string(trim(result));
    for (char& letter : result) {
        // Not tolower: the application's locale must not change what a setting means.
        if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
    }
    return result;
}

std::optional<std::uint64_t> parse_number(std::string_view text) {
    return text.starts_with("0x") ? parse_digits(text.substr(2), 16) : parse_digits(text, 10);
}

std::optional<std::size_t> parse_size(std::string_view text) {
    if (text.starts_with("0x")) return parse_number(text);
    const std::string_view number = text.substr(0, text.find_first_not_of("0123456789."));
    const auto unit = parse_unit(trim(text.substr(number.size())));
    const std::size_t point = number.find('.');
    const auto whole = parse_digits(number.substr(0, point), 10);
    std::size_t bytes = 0;
    if (!unit || !whole || __builtin_mul_overflow(*whole, *unit, &bytes)) return std::nullopt;
    if (point == std::string_view::npos) return bytes;

    // Three digits after a point could be a thousands separator, and a byte has no fractions.
    const std::string_view digits = number.substr(point + 1);
    const auto fraction = parse_digits(digits, 10);
    if (!fraction || digits.size() > 2 || *unit == 1) return std::nullopt;
    return bytes + *fraction * *unit / (digits.size() == 1 ? 10 : 100);
}

std::optional<bool> parse_switch(std::string_view text) {
    for (const std::string_view word : {"1", "true", "yes", "on", "enabled"}) {
        if (text == word) return true;
    }
    for (const std::string_view word : {"0", "false", "no", "off", "disabled"}) {
        if (text == word) return false;
    }
    return std::nullopt;
}

std::string format_size(std::size_t bytes) {
    constexpr std::array units{"B", "KiB", "MiB", "GiB", "TiB"};
    std::size_t unit = 0;
    for (; bytes != 0 && bytes % KiB == 0 && unit + 1 < units.size(); bytes /= KiB) ++unit;
    return concat(bytes, ' ', units[unit]);
}

std::string join(const std::vector<std::string>& items, std::string_view separator) {
    return items | std::views::join_with(separator) | std::ranges::to<std::string>();
}

std::optional<NameList> NameList::parse(std::string_view text) {
    text = trim(text);
    NameList list{.excludes = text.starts_with('^'), .names = {}};
    if (list.excludes) text.remove_prefix(1);
    while (!text.empty()) {
        const std::size_t comma = std::min(text.find(','), text.size());
        std::string name = normalise(text.substr(0, comma));
        text.remove_prefix(std::min(comma + 1, text.size()));
        if (name.contains('^')) return std::nullopt;
        if (!name.empty()) list.names.push_back(std::move(name));
    }
    if (list.names.empty()) return list.excludes ? std::nullopt : std::optional(NameList{});
    if (!std::ranges::contains(list.names, "all")) return list;
    if (list.excludes || list.names.size() > 1) return std::nullopt;
    return NameList{};
}

bool NameList::admits(const std::vector<std::string>& aliases) const {
    const bool listed = std::ranges::find_first_of(names, aliases) != names.end();
    return listed != excludes;
}

}  // namespace godwit
