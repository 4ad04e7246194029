#include "transports/parameters.hpp"

#include "base/error.hpp"

namespace godwit {
namespace {

std::string expected(const Parameter& parameter, std::string_view form) {
    const bool takes_auto = std::string_view(parameter.default_value) == "auto";
    return concat("expected ", takes_auto ? "auto or " : "", form);
}

}  // namespace

Parameters& Parameters::set(std::string_view name, std::string_view value) {
    values_[std::string(name)] = normalise(value);
    return *this;
}

std::string Parameters::text(const Parameter& parameter) const {
    const auto found = values_.find(parameter.name);
    const bool given = found != values_.end() && !found->second.empty();
    return given ? found->second : normalise(parameter.default_value);
}

bool Parameters::flag(const Parameter& parameter) const {
    const auto value = parse_switch(text(parameter));
    if (!value) reject(parameter, expected(parameter, "0 or 1"));
    return *value;
}

std::uint64_t Parameters::number(const Parameter& parameter, std::uint64_t largest) const {
    const auto value = parse_number(text(parameter));
    if (!value || *value > largest) {
        reject(parameter, expected(parameter, concat("a whole number from 0 to ", largest)));
    }
    return *value;
}

std::size_t Parameters::size(const Parameter& parameter) const {
    const auto value = parse_size(text(parameter));
    if (!value) reject(parameter, expected(parameter, "a size such as 16384, 16k or 64MiB"));
    return *value;
}

NameList Parameters::list(const Parameter& parameter) const {
    const auto value = NameList::parse(text(parameter));
    if (!value) {
        reject(parameter,
               "expected all, or names with commas between; one leading ^ excludes them");
    }
    return *value;
}

void Parameters::reject(const Parameter& parameter, std::string_view problem) const {
    fail(parameter_prefix, parameter.name, " is \"", text(parameter), "\": ", problem);
}

}  // namespace godwit
