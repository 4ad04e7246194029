#pragma once

#include <atomic>
#include <cstdint>

namespace godwit::shm {

// Tells whether a receiver's core is far from ours: whether its cache answers hardly sooner than
// memory does. Data then travels faster through memory, by streaming stores. hwloc cannot tell
// under a hypervisor, where the answer also changes, so a load is timed now and then.
class Distance {
public:
    // The receiver keeps changing `heartbeat`, and nothing else reads it.
    explicit Distance(const std::atomic<std::uint64_t>& heartbeat) : heartbeat_(heartbeat) {}

    bool is_far() const { return score_ > 0; }

    // Call once for each long packet.
    void tick() {
        if (--until_sample_ == 0) [[unlikely]]
            sample();
    }

private:
    void sample();

    int score_ = -1;  // far samples less near ones, within bounds, so that outliers change nothing
    unsigned until_sample_ = 1;
    std::uint64_t last_beat_ = 0;
    const std::atomic<std::uint64_t>& heartbeat_;
};

}  // namespace godwit::shm
