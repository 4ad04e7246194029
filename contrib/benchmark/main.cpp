// Times the patterns on whichever PML mpirun selects. `compare` runs it on every stack.

#include <getopt.h>
#include <regex.h>
#include <sched.h>

#include <climits>
#include <cstdio>
#include <cstdlib>
#include <span>

#include "base/text.hpp"
#include "contrib/benchmark/hop.hpp"
#include "contrib/benchmark/pattern.hpp"

namespace godwit::benchmark {
namespace {

constexpr const char* usage = R"(usage: mpirun -np 2 godwit-benchmark [OPTION]...
  --rows REGEX       only the rows whose PATTERN/BYTES name matches, such as '^stream/8$'
  --sizes LIST       message sizes in place of each pattern's own, such as 8,3000,64k
  --job NAME         pair, threads, crowd or limits (default: that of the first row)
  --cores A,B        run even ranks on CPU A and odd ranks on CPU B
  --samples N        samples of each row (default 3)
  --milliseconds N   length of a sample (default 2)
  --turns FIFO       for `compare`: sleep before each row until FIFO gives each rank a byte
  --list             print "JOB ROW" for each row; needs no mpirun
)";

struct Options {
    std::string rows = ".";
    std::vector<std::size_t> sizes;
    std::string job;
    std::string turns;
    std::vector<std::size_t> cores;
    std::size_t samples = 3;
    std::size_t milliseconds = 2;
    bool list = false;
    bool help = false;
};

std::size_t number_from(const std::string& text, std::size_t least) {
    const auto number = parse_size(normalise(text));
    if (!number || *number < least || *number > INT_MAX)
        fail("'", text, "' is not a number from ", least, " to ", INT_MAX);
    return *number;
}

std::vector<std::size_t> numbers_from(const std::string& list) {
    std::vector<std::size_t> numbers;
    std::istringstream items(list);
    for (std::string item; std::getline(items, item, ',');) numbers.push_back(number_from(item, 0));
    return numbers;
}

Options parse_options(int argc, char** argv) {
    const std::array<option, 10> known{{{"rows", 1, nullptr, 'r'},
                                        {"sizes", 1, nullptr, 's'},
                                        {"job", 1, nullptr, 'j'},
                                        {"cores", 1, nullptr, 'c'},
                                        {"samples", 1, nullptr, 'n'},
                                        {"milliseconds", 1, nullptr, 'm'},
                                        {"turns", 1, nullptr, 'w'},
                                        {"list", 0, nullptr, 'l'},
                                        {"help", 0, nullptr, 'h'},
                                        {}}};
    Options options;
    for (int key = 0; (key = getopt_long(argc, argv, "", known.data(), nullptr)) != -1;) {
        switch (key) {
            case 'r': options.rows = optarg; break;
            case 's': options.sizes = numbers_from(optarg); break;
            case 'j': options.job = optarg; break;
            case 'c': options.cores = numbers_from(optarg); break;
            case 'n': options.samples = number_from(optarg, 1); break;
            case 'm': options.milliseconds = number_from(optarg, 0); break;
            case 'w': options.turns = optarg; break;
            case 'l': options.list = true; break;
            case 'h': options.help = true; break;
            default: fail("see --help");
        }
    }
    if (optind < argc) fail("unexpected argument '", argv[optind], "'; see --help");
    if (!options.cores.empty() &&
        (options.cores.size() != 2 || options.cores[0] == options.cores[1])) {
        fail("--cores takes two different CPUs");
    }
    return options;
}

struct Row {
    std::string name;
    const Job* job;
    double (*run)(const Trial&);
    std::size_t size;
};

std::vector<Row> select_rows(const Options& options) {
    regex_t compiled;
    if (regcomp(&compiled, options.rows.c_str(), REG_EXTENDED | REG_NOSUB | REG_ICASE) != 0) {
        fail("'", options.rows, "' is not a regular expression");
    }
    const std::unique_ptr<regex_t, decltype(&regfree)> regex(&compiled, regfree);

    std::vector<Row> rows;
    for (const auto& family :
         {point_to_point_patterns(), collective_patterns(), call_patterns(), thread_patterns()}) {
        for (const Pattern& pattern : family) {
            if (!options.job.empty() && options.job != pattern.job->name) continue;
            const bool resized = pattern.sizes_are_bytes && !options.sizes.empty();
            for (const std::size_t size : resized ? options.sizes : pattern.sizes) {
                Row row{concat(pattern.name, '/', size), pattern.job, pattern.run, size};
                if (regexec(regex.get(), row.name.c_str(), 0, nullptr, 0) == 0) rows.push_back(row);
            }
        }
    }
    if (rows.empty()) fail("no row matches; --list shows them all");
    return rows;
}

// Before MPI_Init, so that the library sees where the rank will run.
void pin_to(std::span<const std::size_t> cores) {
    const char* rank = std::getenv("OMPI_COMM_WORLD_RANK");
    if (!rank) fail("run this program under mpirun");
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cores[number_from(rank, 0) % 2], &set);
    check_system(sched_setaffinity(0, sizeof set, &set) == 0, "move to the CPU given in --cores");
}

struct Sample {
    double nanoseconds;
    double hop_before;
    double hop_after;
};

class Sampler {
public:
    Sampler(const Options& options, int rank, int ranks)
        : options_(options), rank_(rank), ranks_(ranks), hop_(rank) {}

    std::vector<Sample> measure(const Row& row) {
        const double goal =
            1e-3 * static_cast<double>(options_.milliseconds) * row.job->sample_stretch;
        Trial trial{rank_, ranks_, row.size, 1, goal, send_memory_, receive_memory_};
        warm_up(row, trial);

        std::vector<Sample> samples;
        double hop = hop_.nanoseconds();
        double time_left = long_round_seconds + goal * static_cast<double>(options_.samples);
        while (samples.size() < options_.samples && time_left > 0) {
            const Outcome outcome = run(row, trial);
            time_left -= outcome.elapsed;
            samples.push_back({outcome.per_operation * 1e9, hop, hop_.nanoseconds()});
            hop = samples.back().hop_after;
        }
        return samples;
    }

private:
    // Rows slower than this get less warm-up and fewer samples.
    static constexpr double long_round_seconds = 0.03;

    struct Outcome {
        double per_operation;
        double elapsed;
    };

    // Also finds the number of rounds that fill a sample.
    static void warm_up(const Row& row, Trial& trial) {
        if (run(row, trial).per_operation > long_round_seconds / 4) return;
        double elapsed = 0;
        while ((elapsed = run(row, trial).elapsed) < trial.seconds / 4) trial.rounds *= 4;
        trial.rounds = 1 + static_cast<std::size_t>(static_cast<double>(trial.rounds) *
                                                    trial.seconds / elapsed);
    }

    // Every rank gets the slowest rank's times, and so takes the same decisions.
    static Outcome run(const Row& row, const Trial& trial) {
        std::array<double, 2> times{};
        times[1] = Trial::time([&] { times[0] = row.run(trial); });
        MPI_Allreduce(MPI_IN_PLACE, times.data(), times.size(), MPI_DOUBLE, MPI_MAX,
                      MPI_COMM_WORLD);
        return {times[0], times[1]};
    }

    const Options& options_;
    int rank_;
    int ranks_;
    HopTimer hop_;
    std::vector<Stamp> send_memory_;
    std::vector<Stamp> receive_memory_;
};

void print_median(const Row& row, std::vector<Sample> samples) {
    std::ranges::sort(samples, {}, &Sample::nanoseconds);
    const Sample& median = samples[samples.size() / 2];
    std::printf("%-28s %12.1f ns   (hop %.0f ns before, %.0f after)\n", row.name.c_str(),
                median.nanoseconds, median.hop_before, median.hop_after);
}

// The jobs of all stacks run at once and take turns at each row, so that the samples being
// compared are milliseconds apart. Each "turn?" line hands the cores back.
class Turns {
public:
    Turns(const std::string& fifo, int rank)
        : fifo_(::open(fifo.c_str(), O_RDONLY)), speaks_(rank == 0) {
        check_system(static_cast<bool>(fifo_), "open the file given in --turns");
    }

    void await() const {
        if (speaks_) std::puts("turn?");
        std::fflush(stdout);
        char token = 0;
        if (::read(fifo_.get(), &token, 1) != 1) fail("the driver has gone");
    }

    void report(const Row& row, const std::vector<Sample>& samples) const {
        if (!speaks_) return;
        for (const Sample& sample : samples) {
            std::printf("sample %s %.2f %.1f %.1f\n", row.name.c_str(), sample.nanoseconds,
                        sample.hop_before, sample.hop_after);
        }
    }

private:
    FileDescriptor fifo_;
    bool speaks_;
};

void run_job(const Options& options, std::vector<Row> rows) {
    const Job& job = *rows.front().job;
    std::erase_if(rows, [&](const Row& row) { return row.job != &job; });
    if (!options.cores.empty()) pin_to(options.cores);
    int provided = 0;
    int rank = 0;
    int ranks = 0;
    const auto start = std::chrono::steady_clock::now();
    MPI_Init_thread(nullptr, nullptr, job.thread_level, &provided);
    const std::chrono::duration<double, std::nano> init_time =
        std::chrono::steady_clock::now() - start;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (provided < job.thread_level) fail("this MPI library does not offer MPI_THREAD_MULTIPLE");
    if (ranks < 2 || ranks > (job.any_rank_count ? 127 : 2)) {
        fail("the ", job.name, " rows need ", job.any_rank_count ? "2 to 127" : "2", " ranks");
    }

    Sampler sampler(options, rank, ranks);
    if (options.turns.empty()) {
        if (rank == 0) std::printf("%-28s %12.1f ns\n", "MPI_Init", init_time.count());
        for (const Row& row : rows) {
            const std::vector<Sample> samples = sampler.measure(row);
            if (rank == 0) print_median(row, samples);
        }
    } else {
        const Turns turns(options.turns, rank);
        for (const Row& row : rows) {
            turns.await();
            turns.report(row, sampler.measure(row));
        }
        turns.await();
    }
    MPI_Finalize();
}

}  // namespace
}  // namespace godwit::benchmark

int main(int argc, char** argv) try {
    using namespace godwit::benchmark;
    // Output would wake mpirun, which would then take a core from a rank in mid-sample.
    // GCC 16's std::println loses the first line that it writes to such a buffer.
    static std::array<char, 1 << 16> held_output;
    std::setvbuf(stdout, held_output.data(), _IOFBF, held_output.size());

    const Options options = parse_options(argc, argv);
    if (options.help) {
        std::fputs(usage, stdout);
    } else if (options.list) {
        for (const Row& row : select_rows(options))
            std::puts(godwit::concat(row.job->name, ' ', row.name).c_str());
    } else {
        run_job(options, select_rows(options));
    }
    return EXIT_SUCCESS;
} catch (const std::exception& error) {
    std::fprintf(stderr, "godwit-benchmark: %s\n", error.what());
    return EXIT_FAILURE;
}
