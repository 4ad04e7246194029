#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "base/text.hpp"

namespace godwit {

inline constexpr std::string_view parameter_prefix = "pml_godwit_";

// The MCA parameter pml_godwit_NAME.
struct Parameter {
    const char* name;
    const char* default_value;
    const char* help;
};

// The parameters' values as the user typed them. A getter fails on a bad value, and names the
// parameter and what it accepts.
class Parameters {
public:
    Parameters& set(std::string_view name, std::string_view value);

    // Normalised; the default if the parameter is unset or blank.
    std::string text(const Parameter& parameter) const;
    bool is_auto(const Parameter& parameter) const { return text(parameter) == "auto"; }
    bool flag(const Parameter& parameter) const;
    std::uint64_t number(const Parameter& parameter, std::uint64_t largest) const;
    std::size_t size(const Parameter& parameter) const;
    NameList list(const Parameter& parameter) const;

    // Fails with: pml_godwit_NAME is "VALUE": `problem`.
    [[noreturn]] void reject(const Parameter& parameter, std::string_view problem) const;

private:
    std::map<std::string, std::string, std::less<>> values_;
};

}  // namespace godwit
