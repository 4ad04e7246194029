#pragma once

#include <span>
#include <string>
#include <vector>

#include "transports/parameters.hpp"

// Finds the settings that do not do what their user expects.

namespace godwit {

// An MCA parameter or an environment variable, as the user set it.
struct Setting {
    std::string name;
    std::string value;
    std::string file;  // empty for the environment and the command line
};

// A sentence for each setting that is meant for Godwit, but names none of its parameters.
std::vector<std::string> find_misspellings(std::span<const Setting> settings,
                                           std::span<const Parameter> known);

// A sentence for each setting of UCX or pml/ob1, with Godwit's counterpart if there is one.
std::vector<std::string> find_idle_settings(std::span<const Setting> settings);

}  // namespace godwit
