#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "base/handles.hpp"
#include "transports/ib/memory_map.hpp"

namespace godwit::ib {

// Learns from the kernel, through userfaultfd, when watched addresses lose their pages. No page is
// ever protected, so the application takes no extra faults.
//
// A thread that unmaps watched memory sleeps, perhaps inside malloc, until the watcher's thread has
// read the event. That thread therefore takes no lock, allocates nothing and waits for nobody: it
// writes to a ring, which each reader follows with a cursor of its own.
class MemoryWatcher : Pinned {
public:
    static constexpr std::size_t ring_size = 1024;

    // Why this process cannot watch its memory, and the cure; empty if it can. Starts no thread.
    static std::string obstacle();
    // A mapping can belong to only one userfaultfd, so a process shares one watcher. Throws Error.
    static std::shared_ptr<MemoryWatcher> shared();

    MemoryWatcher();
    ~MemoryWatcher();

    // Gives `range` cut at the borders of its mappings, or nothing if it cannot be watched. Names
    // each mapping that may not have been watched before.
    std::vector<AddressRange> watch(AddressRange range,
                                    const std::function<void(AddressRange)>& on_new_mapping);

    // Whether `pieces`, which came from watch, are still watched. If so, every change that the
    // kernel made before this call is in the ring.
    bool vouches_for(const std::vector<AddressRange>& pieces) const;

    // An eventfd that becomes readable after each change. It serves one reader, and never blocks.
    int signal() const { return signal_.get(); }
    // The position after the newest change.
    std::uint64_t end() const { return written_.load(); }
    // The change at a position before end(); all of memory if the ring has lost it.
    AddressRange change(std::uint64_t position) const;

private:
    struct Slot {
        std::atomic<std::uintptr_t> start;
        std::atomic<std::uintptr_t> end;
    };

    void record_events();
    bool too_many_mappings();
    void unwatch_everything() const;

    FileDescriptor events_;
    FileDescriptor stop_;
    FileDescriptor signal_;
    std::array<Slot, ring_size> ring_{};
    std::atomic<std::uint64_t> written_ = 0;
    std::atomic<std::uint64_t> phase_ = 0;  // odd while an event is between kernel and ring
    std::atomic<unsigned> watches_ = 0;
    std::atomic<bool> crowded_ = false;
    std::thread thread_;
};

}  // namespace godwit::ib
