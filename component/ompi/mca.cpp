#include "component/ompi/mca.hpp"

#include <unistd.h>

#include <algorithm>
#include <map>
#include <sstream>

#include "component/engine/settings.hpp"
#include "component/ompi/open_mpi.hpp"

namespace godwit::ompi {
namespace {

using SettingsByName = std::map<std::string, Setting>;

// Open MPI keeps pointers into the table for as long as the component is loaded.
std::vector<std::pair<Parameter, char*>>& parameter_values() {
    static auto values = [] {
        std::vector<std::pair<Parameter, char*>> table;
        for (const Parameter& parameter : all_parameters(registered_transports())) {
            table.emplace_back(parameter, nullptr);
        }
        return table;
    }();
    return values;
}

// Open MPI leaves a comment after a value in it.
std::string_view without_comment(const char* value) {
    const std::string_view text = value == nullptr ? "" : value;
    return text.substr(0, text.find('#'));
}

void add_setting(SettingsByName& settings, std::string_view name, const char* value,
                 const std::string& origin) {
    // Open MPI also accepts a name with its project in front.
    if (name.starts_with("ompi_pml_")) name.remove_prefix(std::strlen("ompi_"));
    const std::string key(name);
    // Open MPI reads this one itself, comment and all.
    const bool as_it_stands = key == "pml" && value != nullptr;
    settings.try_emplace(
        key, Setting{key, std::string(as_it_stands ? value : without_comment(value)), origin});
}

void add_environment(SettingsByName& settings) {
    constexpr std::string_view mca = "OMPI_MCA_";
    for (char** entry = environ; *entry != nullptr; ++entry) {
        const char* const equals = std::strchr(*entry, '=');
        if (equals == nullptr) continue;
        const std::string_view name(*entry, equals);
        // The launcher notes in OMPI_MCA_SOURCE_* where it found a value.
        if (name.starts_with(mca) && !name.substr(mca.size()).starts_with("SOURCE_")) {
            add_setting(settings, name.substr(mca.size()), equals + 1, "");
        } else if (name.starts_with("UCX_")) {
            add_setting(settings, name, equals + 1, "");
        }
    }
}

// Open MPI does not let on what it has read, so the files that `variable` lists are read again.
void add_files(SettingsByName& settings, const char* variable) {
    const char** listed = nullptr;
    const int index = mca_base_var_find("opal", "mca", "base", variable);
    if (mca_base_var_get_value(index, &listed, nullptr, nullptr) != OPAL_SUCCESS) return;
    std::string paths = listed == nullptr || *listed == nullptr ? "" : *listed;
    std::ranges::replace(paths, ':', ',');
    std::istringstream stream(paths);
    for (std::string path; std::getline(stream, path, ',');) {
        opal_list_t lines;
        OBJ_CONSTRUCT(&lines, opal_list_t);
        mca_base_parse_paramfile(path.c_str(), &lines);
        while (opal_list_item_t* const item = opal_list_remove_first(&lines)) {
            const auto& line = *reinterpret_cast<mca_base_var_file_value_t*>(item);
            add_setting(settings, line.mbvfv_var, line.mbvfv_value, path);
            release(item);
        }
        OBJ_DESTRUCT(&lines);
    }
}

}  // namespace

std::string built_for() {
    return concat(OMPI_MAJOR_VERSION, '.', OMPI_MINOR_VERSION, '.', OMPI_RELEASE_VERSION);
}

std::string explain_mismatch(std::string_view release) {
    release = release.substr(0, release.find_first_not_of("0123456789."));
    if (release == built_for()) return {};
    return concat("this Godwit was built for Open MPI ", built_for(), " and cannot run under ",
                  release, "; build it again, with that Open MPI's mpicc on PATH");
}

void start_without_mpi() {
    if (opal_init_util(nullptr, nullptr) != OPAL_SUCCESS) fail("cannot start Open MPI's utilities");
}

void register_parameters() {
    static constexpr mca_base_component_t component{
        .mca_project_name = "ompi", .mca_type_name = "pml", .mca_component_name = "godwit"};
    // All are strings: Open MPI's own number parser passes over some mistakes.
    for (auto& [parameter, value] : parameter_values()) {
        value = const_cast<char*>(parameter.default_value);
        mca_base_component_var_register(&component, parameter.name, parameter.help,
                                        MCA_BASE_VAR_TYPE_STRING, nullptr, 0, mca_base_var_flag_t{},
                                        OPAL_INFO_LVL_1, MCA_BASE_VAR_SCOPE_READONLY, &value);
    }
}

Parameters read_parameters() {
    Parameters parameters;
    for (const auto& [parameter, value] : parameter_values()) {
        parameters.set(parameter.name, without_comment(value));
    }
    return parameters;
}

std::vector<Setting> settings_in_force() {
    SettingsByName by_name;
    add_files(by_name, "override_param_file");
    add_environment(by_name);
    add_files(by_name, "envar_file_prefix");
    add_files(by_name, "param_files");
    std::vector<Setting> settings;
    for (auto& entry : by_name) settings.push_back(std::move(entry.second));
    return settings;
}

}  // namespace godwit::ompi
