// The survey, for people.

#include <iomanip>

#include "contrib/info/survey.hpp"

namespace godwit::info {
namespace {

std::string describe_rma(const Capabilities& offered) {
    if (!offered.get && !offered.put) {
        return offered.rma_obstacle.empty() ? "no" : "no: " + offered.rma_obstacle;
    }
    return concat(
        offered.get == offered.put ? "yes"
        : offered.get              ? "get only"
                                   : "put only",
        offered.max_rma == unlimited ? "" : ", " + format_size(offered.max_rma) + " at a time");
}

void write_resource(std::ostream& out, const Resource& resource) {
    const std::string name = resource.name.empty() ? "" : resource.name + ": ";
    out << "    " << name << (resource.usable() ? "usable" : "rejected: " + resource.rejection)
        << '\n';
    if (!resource.usable()) return;
    const auto fact = [&](std::string_view key, const std::string& value) {
        out << "      " << std::setw(20) << key << value << '\n';
    };
    const Capabilities& offered = resource.capabilities;
    for (const auto& [key, value] : resource.details) fact(key, value);
    if (resource.numa_distance)
        fact("NUMA distance", concat(*resource.numa_distance, " (10 is local)"));
    fact("sizes",
         concat("packet ", format_size(offered.max_packet), ", inline ",
                format_size(offered.inline_bytes), ", eager ", format_size(offered.eager_bytes)));
    fact("get and put", describe_rma(offered));
    fact("nominal speed",
         concat(offered.latency_ns, " ns, ", offered.megabytes_per_second, " MB/s"));
}

void write_lane(std::ostream& out, const Lane& lane) {
    out << "  " << lane.info->name;
    if (!lane.info->groups.empty()) out << " (" << join(lane.info->groups) << ')';
    if (lane.absence.empty()) {
        out << ": usable; memory mode: " << lane.mode.describe() << '\n';
    } else {
        out << ": " << (lane.resources.empty() ? lane.absence : "not usable") << '\n';
    }
    for (const Resource& resource : lane.resources) write_resource(out, resource);
}

}  // namespace

std::string as_text(const Survey& survey) {
    std::ostringstream out;
    out << std::left << "Godwit " PACKAGE_VERSION ", built for Open MPI " << survey.open_mpi
        << '\n';
    if (!survey.lanes.empty()) out << "\nTransports\n";
    for (const Lane& lane : survey.lanes) write_lane(out, lane);

    out << "\nParameters\n";
    for (const Setting& parameter : survey.parameters) {
        out << "  " << parameter.name << " = " << parameter.value;
        out << (parameter.file == "default" ? "" : " (" + parameter.file + ')') << '\n';
    }
    for (const std::string& warning : survey.warnings) out << "  warning: " << warning << '\n';
    for (const std::string& note : survey.notes) out << "  note: " << note << '\n';

    out << "\nHealth\n";
    for (const Check& check : survey.health) {
        out << (check.ok() ? "  ok       " : "  PROBLEM  ") << check.name << ": " << check.finding
            << '\n';
        if (!check.ok()) out << "           cure: " << check.cure << '\n';
    }
    return out.str();
}

}  // namespace godwit::info
