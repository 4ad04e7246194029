#pragma once

#include "base/bytes.hpp"
#include "base/copy.hpp"

namespace godwit::shm {

// Copies into the pool with whichever kernel is faster towards one receiver. Between cores that
// share a cache, ordinary stores win; between distant ones, streaming stores win by far. hwloc
// cannot tell which it is under a hypervisor, where it also changes, so both are timed now and
// then.
class KernelChoice {
public:
    // A streaming copy has a fixed cost that shorter ones cannot repay.
    static constexpr std::size_t shortest_stream = 1536;

    bool streams() const { return score_ > 0; }

    void copy(std::byte* to, Bytes from) {
        if (from.size() < shortest_stream) return copy_bytes(to, from.data(), from.size());
        if (trial_is_due()) return trial(to, from);
        --until_trial_;
        (streams() ? copy_streaming : copy_long)(to, from.data(), from.size());
    }

    bool trial_is_due() const { return until_trial_ == 0; }
    // Stands for a copy that the caller made by itself.
    void skip() { --until_trial_; }

private:
    void trial(std::byte* to, Bytes from);

    int score_ =
        -1;  // wins of streaming over losses, within bounds, so one outlier changes nothing
    unsigned until_trial_ = 0;
    double ordinary_ns_per_byte_ = 0;  // from the first half of a trial, else 0
};

}  // namespace godwit::shm
