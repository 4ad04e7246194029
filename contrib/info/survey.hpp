#pragma once

#include "component/engine/advice.hpp"
#include "component/engine/lanes.hpp"

namespace godwit::info {

struct Check {
    std::string name;
    std::string finding;
    std::string cure;  // empty if all is well

    bool ok() const { return cure.empty(); }
};

// What a job on this node would find, under the settings in force.
struct Survey {
    std::string open_mpi;             // the release that Godwit was built for
    std::vector<Setting> parameters;  // all of Godwit's; the file says "default" if none is set
    std::vector<Lane> lanes;          // probed, never opened
    std::vector<Check> health;
    std::vector<std::string> warnings;
    std::vector<std::string> notes;
    std::string error;  // why a job would stop
};

Survey survey_node();

// `selection` is the value of Open MPI's parameter "pml".
std::vector<Check> check_health(const std::vector<Lane>& lanes, const Setting& selection);

std::string as_text(const Survey& survey);
std::string as_json(const Survey& survey);

}  // namespace godwit::info
