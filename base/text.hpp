#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace godwit {

// Lower case, without surrounding white space or quotes.
std::string normalise(std::string_view text);

// These take normalised text and give nothing if it is malformed or too large.
std::optional<std::uint64_t> parse_number(std::string_view text);  // "12" or "0xffff"
std::optional<std::size_t> parse_size(std::string_view text);      // "16384", "16k", "1.5 mib"
std::optional<bool> parse_switch(std::string_view text);           // "1", "yes", "off", ...

// "16 KiB", or "1000 B" when no larger unit divides it.
std::string format_size(std::size_t bytes);

std::string join(const std::vector<std::string>& items, std::string_view separator = ", ");

// "all", "a,b" or "^a,b". Letter case, spaces and empty items mean nothing.
struct NameList {
    bool excludes = true;
    std::vector<std::string> names;

    static std::optional<NameList> parse(std::string_view text);

    // Whether the list lets through something that goes by any of these lower-case names.
    bool admits(const std::vector<std::string>& aliases) const;
};

}  // namespace godwit
