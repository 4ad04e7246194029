#include "tests/support/mlx5_model/options.hpp"

#include <algorithm>
#include <array>
#include <iomanip>

#include "base/error.hpp"
#include "base/text.hpp"

namespace godwit::mlx5_model {
namespace {

struct Option {
    std::string_view spelling;
    std::uint64_t Options::* value;
    const char* help;
    std::uint64_t least = 0;
    std::uint64_t most = Options::never;

    std::string_view name() const { return spelling.substr(0, spelling.find('=')); }
};

constexpr const char* awkward = "--late=100 --rings=32 --erratic-scatter";

constexpr auto all_options = std::to_array<Option>({
    {"--devices=N", &Options::devices, "offer N adapters on one fabric", 1, 9},
    {"--roce", &Options::roce, "RoCE v2 ports in place of InfiniBand"},
    {"--rings=N", &Options::rings, "allow only N requests in a queue", 4, 32768},
    {"--send-blocks=N", &Options::send_blocks, "refuse larger send rings, as ulimit -l can", 0,
     32768},
    {"--no-dc", &Options::no_dc, "an adapter without DC"},
    {"--no-devx", &Options::no_devx, "refuse direct questions to the firmware"},
    {"--dma-engine", &Options::dma_engine, "claim a DMA copy engine"},
    {"--no-inline", &Options::no_inline, "grant no inline data"},
    {"--no-blueflame", &Options::no_blueflame, "doorbells only"},
    {"--late=US", &Options::late, "read buffers and complete up to US microseconds late", 0,
     1000000},
    {"--erratic-scatter", &Options::erratic_scatter, "put only some short packets in completions"},
    {"--ud-loss=PERCENT", &Options::ud_loss, "drop datagrams", 0, 100},
    {"--seed=N", &Options::seed, "for the random choices"},
    {"--fail-after=N", &Options::fail_after, "fail one RC or DC request, after N requests"},
    {"--link-down-after=N", &Options::link_down_after, "take every port down after N requests"},
    {"--lose-direct", &Options::lose_direct, "ignore the doorbells of thread domains"},
    {"--garble-direct", &Options::garble_direct, "corrupt the data sent by thread domains"},
    {"--faulty-rank=N", &Options::faulty_rank, "apply those two faults to one MPI rank only"},
    {"--hold", &Options::hold, "work only when a test says so"},
    {"--forgive", &Options::forgive, "report broken rules only to a test"},
    {"--statistics", &Options::statistics, "print counts of requests, doorbells and completions"},
    {"--trace", &Options::trace, "print each command and request"},
});

}  // namespace

void Options::apply(const std::string& words) {
    std::istringstream input(words);
    for (std::string word; input >> word;) {
        if (word == "--awkward") {
            apply(awkward);
            continue;
        }
        const std::string name = word.substr(0, word.find('='));
        const auto* option = std::ranges::find(all_options, name, &Option::name);
        if (option == all_options.end()) fail("unknown option ", word, "; try --help");
        const auto value = word == name ? 1 : parse_number(word.substr(name.size() + 1));
        if ((word == name) != (option->spelling == name) || !value || *value < option->least ||
            *value > option->most) {
            fail("bad option ", word, "; write ", option->spelling, ", within ", option->least,
                 " to ", option->most);
        }
        this->*option->value = *value;
    }
}

std::string Options::usage() {
    std::string text =
        "Usage: contrib/on-mlx5-model [OPTION...] COMMAND [ARGUMENT...]\n"
        "Runs COMMAND and all its children on a software model of an mlx5 adapter.\n"
        "Exits with COMMAND's status, or 70 if a process broke one of the adapter's rules.\n\n";
    const auto add = [&](std::string_view spelling, const char* help) {
        text += concat("  ", std::left, std::setw(22), spelling, help, '\n');
    };
    add("--awkward", awkward);
    for (const Option& option : all_options) add(option.spelling, option.help);
    return text;
}

}  // namespace godwit::mlx5_model
