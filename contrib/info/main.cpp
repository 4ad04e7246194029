// godwit-info: what Godwit would find on this node.

#include <getopt.h>

#include <array>
#include <iostream>

#include "contrib/info/survey.hpp"

namespace {

constexpr const char* usage = R"(usage: godwit-info [--json]

Shows the transports and devices that Godwit can use on this node, why it rejects the others, the
parameters in force, and the node's health with a cure for each problem. Needs no mpirun.

  --json     the same, as one JSON object
  --help     this text
  --version  Godwit's version

Parameters come from the environment and from Open MPI's parameter files, as in a job:
  OMPI_MCA_pml_godwit_transports=shm,rc godwit-info

The exit status is 1 if a pml_godwit_* value is invalid or names an unusable transport, and 2 for
a wrong option.
)";

int show(bool json) {
    const godwit::info::Survey survey = godwit::info::survey_node();
    std::cout << (json ? as_json(survey) : as_text(survey)) << std::flush;
    godwit::check_system(std::cout.good(), "write the output");
    if (!survey.error.empty()) godwit::fail(survey.error);
    return 0;
}

}  // namespace

int main(int argc, char** argv) try {
    const std::array<option, 4> options{{{"json", no_argument, nullptr, 'j'},
                                         {"help", no_argument, nullptr, 'h'},
                                         {"version", no_argument, nullptr, 'v'}}};
    for (bool json = false;;) {
        const int choice = getopt_long(argc, argv, "h", options.data(), nullptr);
        if (choice == -1 && optind == argc) return show(json);
        switch (choice) {
            case 'j': json = true; break;
            case 'h': std::cout << usage; return 0;
            case 'v': std::cout << "Godwit " PACKAGE_VERSION "\n"; return 0;
            default: std::cerr << usage; return 2;
        }
    }
} catch (const std::exception& error) {
    std::cerr << "godwit-info: " << error.what() << '\n';
    return 1;
}
