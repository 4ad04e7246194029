// What on this node would keep Godwit from running, or from running at full speed.

#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <filesystem>

#include "component/ompi/mca.hpp"
#include "contrib/info/survey.hpp"
#include "transports/shm/cma.hpp"

namespace godwit::info {
namespace {

std::string output_of(const char* command) {
    const std::unique_ptr<FILE, int (*)(FILE*)> pipe(::popen(command, "r"), ::pclose);
    check_system(pipe != nullptr, "start a shell");
    std::string output;
    std::array<char, BUFSIZ> line{};
    while (std::fgets(line.data(), line.size(), pipe.get()) != nullptr) output += line.data();
    return output;
}

// The rest of the first line that holds `key`.
std::string value_after(const std::string& text, std::string_view key) {
    const std::size_t found = text.find(key);
    if (found == std::string::npos) return {};
    const std::size_t start = found + key.size();
    return normalise(text.substr(start, text.find('\n', start) - start));
}

std::string how_to_be_seen() {
    const auto prefix = std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
    const auto script = prefix / "share/godwit/env.sh";
    return exists(script) ? "run: . '" + script.string() + "'"
                          : "run make install, and then: . PREFIX/share/godwit/env.sh";
}

// Open MPI 5's mpirun can replace the search path with PMIx's, unless this variable sets it.
std::string mpirun_caveat(const std::string& release) {
    const bool is_set = std::getenv("OMPI_MCA_opal_mca_base_component_path") != nullptr;
    if (is_set || release.starts_with("4.")) return {};
    return "; if mpirun does not, as on Debian 13, " + how_to_be_seen();
}

// Asks the Open MPI on PATH, which need not be the one that this program is linked to.
Check check_component() {
    const std::string listing = output_of("ompi_info --parsable 2>/dev/null");
    const std::string release = value_after(listing, "ompi:version:full:");
    if (release.empty()) {
        return {"component", "ompi_info does not run",
                concat("put the bin folder of Open MPI ", ompi::built_for(), " on PATH")};
    }
    if (std::string cure = ompi::explain_mismatch(release); !cure.empty()) {
        return {"component", concat("the Open MPI on PATH is ", release), cure};
    }
    const std::string version = value_after(listing, "mca:pml:godwit:version:\"component:");
    if (version == PACKAGE_VERSION) {
        return {"component", concat("Open MPI ", release, " finds it", mpirun_caveat(release))};
    }
    return {"component",
            concat("Open MPI ", release,
                   version.empty() ? " does not find it" : " finds Godwit " + version + " instead"),
            how_to_be_seen()};
}

// Open MPI takes the name as it stands, and tries only the first of a list.
Check check_selection(const Setting& selection) {
    const std::string_view first =
        std::string_view(selection.value).substr(0, selection.value.find(','));
    if (first == "godwit") return {"selection", concat("jobs use Godwit (", selection.file, ')')};
    const std::string wanted = normalise(selection.value);
    if (wanted.starts_with('^') || !wanted.contains("godwit")) {
        return {"selection", "jobs use Godwit when they ask: mpirun --mca pml godwit"};
    }
    return {"selection", concat("Open MPI will not take pml to mean Godwit (", selection.file, ')'),
            "set it to just godwit: in lower case, with no quotes, comment or Windows line end"};
}

Check check_cma() {
    const std::string obstacle = shm::cma_obstacle();
    if (obstacle.empty())
        return {"cma", "a large message within the node can arrive while its sender computes"};
    return {"cma", "a large message within the node needs its sender in MPI: " + obstacle,
            "set the sysctl kernel.yama.ptrace_scope to 0 or 1, and start a container with "
            "--cap-add SYS_PTRACE"};
}

Check check_memlock(const std::vector<Lane>& lanes) {
    rlimit limit{};
    check_system(::getrlimit(RLIMIT_MEMLOCK, &limit) == 0, "read ulimit -l");
    if (limit.rlim_cur == RLIM_INFINITY) return {"memlock", "unlimited"};
    const bool registers = std::ranges::any_of(
        lanes, [](const Lane& lane) { return lane.absence.empty() && lane.mode.local_keys; });
    const std::string size = format_size(limit.rlim_cur);
    if (!registers) return {"memlock", size + ", and no usable transport locks memory"};
    return {"memlock", size + ", so RDMA must copy the buffers that do not fit",
            "run ulimit -l unlimited; to allow that, put \"* - memlock unlimited\" in "
            "/etc/security/limits.conf, and LimitMEMLOCK=infinity in the batch system's unit"};
}

}  // namespace

std::vector<Check> check_health(const std::vector<Lane>& lanes, const Setting& selection) {
    return {check_component(), check_selection(selection), check_cma(), check_memlock(lanes)};
}

}  // namespace godwit::info
