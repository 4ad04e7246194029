#include <algorithm>
#include <array>
#include <atomic>
#include <thread>

#include "contrib/benchmark/pattern.hpp"

namespace godwit::benchmark {
namespace {

// Each thread talks to its twin on its own tag, in 8-byte messages that hold the round's number.
// Rank 0 chooses the number, 0 for the last round; both ranks return it.
using Word = std::uint64_t;

Word bounce_word(int rank, int tag, Word word) {
    Word arrived = 0;
    if (rank == 0) send(&word, sizeof word, 1, tag);
    receive(&arrived, sizeof arrived, 1 - rank, tag);
    if (rank == 1) send(&arrived, sizeof arrived, 0, tag);
    return arrived;
}

constexpr std::size_t word_window = 64;

Word stream_words(int rank, int tag, Word word) {
    std::array<Word, word_window> words;
    std::array<MPI_Request, word_window> requests;
    for (std::size_t i = 0; i < word_window; ++i) {
        if (rank == 0) {
            words[i] = word;
            MPI_Isend(&words[i], sizeof word, MPI_BYTE, 1, tag, MPI_COMM_WORLD, &requests[i]);
        } else {
            MPI_Irecv(&words[i], sizeof word, MPI_BYTE, 0, tag, MPI_COMM_WORLD, &requests[i]);
        }
    }
    MPI_Waitall(requests.size(), requests.data(), MPI_STATUSES_IGNORE);
    rank == 0 ? receive(nullptr, 0, 1, tag) : send(nullptr, 0, 0, tag);
    if (std::ranges::count(words, words[0]) != word_window) report_damage();
    return words[0];
}

// The size is the number of threads, which share their rank's core. A round may take nanoseconds
// or several time slices, so the clock ends the trial.
template <Word (*exchange)(int, int, Word), std::size_t messages_per_round>
double threaded(const Trial& trial) {
    std::atomic<bool> time_is_up = false;
    std::atomic<std::size_t> rounds = 0;
    const auto talk = [&](int tag) {
        Word round = 1;
        while (const Word got = exchange(trial.rank, tag, time_is_up ? 0 : round)) {
            if (got != round++) report_damage();
        }
        rounds += round;
    };
    const double seconds = Trial::time([&] {
        std::vector<std::jthread> threads;
        threads.reserve(trial.size);
        for (int tag = 0; tag < trial.count(); ++tag) threads.emplace_back(talk, tag);
        std::this_thread::sleep_for(std::chrono::duration<double>(trial.seconds));
        time_is_up = true;
    });
    return seconds / static_cast<double>(rounds * messages_per_round);
}

}  // namespace

std::vector<Pattern> thread_patterns() {
    return {
        {"threads-pingpong", &threads_job, threaded<bounce_word, 2>, {1, 2, 4, 8}, false},
        {"threads-stream", &threads_job, threaded<stream_words, word_window>, {1, 2, 4, 8}, false},
    };
}

}  // namespace godwit::benchmark
