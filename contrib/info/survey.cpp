#include "contrib/info/survey.hpp"

#include <algorithm>

#include "component/ompi/mca.hpp"

namespace godwit::info {
namespace {

Setting find_setting(const std::vector<Setting>& settings, const std::string& name) {
    const auto found = std::ranges::find(settings, name, &Setting::name);
    if (found == settings.end()) return {.name = name, .file = "default"};
    return {name, found->value, found->file.empty() ? "environment" : found->file};
}

}  // namespace

Survey survey_node() {
    ompi::start_without_mpi();
    ompi::register_parameters();
    const Parameters parameters = ompi::read_parameters();
    const std::vector<Setting> given = ompi::settings_in_force();
    const std::vector<Parameter> known = all_parameters(registered_transports());

    Survey survey{.open_mpi = ompi::built_for(),
                  .warnings = find_misspellings(given, known),
                  .notes = find_idle_settings(given)};
    for (const Parameter& parameter : known) {
        survey.parameters.push_back(find_setting(given, concat(parameter_prefix, parameter.name)));
        survey.parameters.back().value = parameters.text(parameter);
    }
    try {
        const Settings settings(parameters, registered_transports());
        for (const TransportInfo& transport : registered_transports()) {
            survey.lanes.push_back(
                probe_lane(transport, settings, parameters, engine_memory_offer));
        }
        check_listed_names(survey.lanes, settings.transports);
    } catch (const Error& error) {
        survey.error = error.what();
    }
    survey.health = check_health(survey.lanes, find_setting(given, "pml"));
    return survey;
}

}  // namespace godwit::info
