#pragma once

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "base/intrusive_list.hpp"
#include "transports/ib/memory_watcher.hpp"
#include "transports/memory.hpp"
#include "transports/registry.hpp"

namespace godwit::ib {

inline constexpr Parameter registration_cache_parameter{
    "registration_cache", "auto",
    "The most memory that a rank keeps registered between transfers: auto, or a size. 0 registers "
    "for each transfer"};

inline constexpr CounterInfo registration_hits_counter{
    "registration_hits", "Buffers that were still registered from an earlier transfer"};
inline constexpr CounterInfo registration_misses_counter{"registration_misses",
                                                         "Buffers that had to be registered"};

struct CachePolicy {
    std::size_t max_bytes = 0;
    std::size_t max_entries = 1024;
    // Why nothing may be cached, and the cure. Capabilities::registration_cached is its emptiness.
    std::string obstacle;

    // Cheap enough for a probe. `copy_on_fork` is whether the kernel leaves registered pages with
    // the parent: ibv_is_fork_initialized() == IBV_FORK_UNNEEDED.
    static CachePolicy choose(const Parameters& parameters, std::uint32_t local_ranks,
                              bool copy_on_fork, std::size_t devices = 1);
};

// Keeps registrations for reuse for as long as the kernel vouches that their pages are in place.
// Each covers exactly the bytes, and has exactly the rights, that some transfer asked for. Memory
// that cannot be watched is registered for each transfer. Calls must not overlap, but for `sweep`.
class RegistrationCache : Pinned {
public:
    struct Attempt {
        std::unique_ptr<Region> region;  // on every device; its destructor deregisters
        int error = 0;                   // errno, if there is no region
    };
    using Register = std::function<Attempt(MutableBytes, Access)>;

    RegistrationCache(CachePolicy policy, Register register_memory);

    // Empty if registrations are cached. It can differ from the policy's when resources ran out.
    const std::string& obstacle() const { return policy_.obstacle; }

    // For Transport::register_memory. Throws Error if evicting everything does not make room.
    std::unique_ptr<Region> acquire(MutableBytes memory, Access access);
    // What Register returned for a region that came from acquire; it may cover more bytes.
    static const Region& backing(const Region& acquired);

    // Readable when it is time to `sweep`; -1 if that time never comes.
    int sweep_signal() const { return watcher_ ? watcher_->signal() : -1; }
    // Unpins memory that the application has given up. False if another call was in the way.
    bool sweep();
    // Makes room under ulimit -l, say for a new queue. False if neither this nor a sweep since
    // the last call found anything to unpin.
    bool evict_all();

    std::uint64_t hits() const { return hits_; }
    std::uint64_t misses() const { return misses_; }

private:
    struct Entry : Link<> {
        AddressRange range;
        Access access{};
        std::vector<AddressRange> pieces;
        std::shared_ptr<const Region> region;  // transfers keep it alive after eviction
    };
    // By start. No entry contains another, so their ends are in order too.
    using Index = std::map<std::uintptr_t, Entry>;

    Index& index(Access access) { return indexes_.at(static_cast<std::size_t>(access)); }
    Entry* covering(AddressRange range, Access access);
    Entry* find_fresh(AddressRange range, Access access);
    std::unique_ptr<Region> register_or_fail(MutableBytes memory, Access access);
    void remember(AddressRange range, Access access, std::shared_ptr<const Region> region);
    bool drop_all();
    void drop_changed();
    void drop_overlapping(AddressRange range);
    Index::iterator drop(Entry& entry);

    CachePolicy policy_;
    Register register_;
    std::shared_ptr<MemoryWatcher> watcher_;  // null if nothing is cached
    std::mutex mutex_;                        // for the cursor and the entries
    std::uint64_t cursor_ = 0;
    std::array<Index, 4> indexes_;  // one for each Access
    IntrusiveList<Entry> oldest_first_;
    std::size_t entries_ = 0;
    std::size_t bytes_ = 0;
    bool has_swept_ = false;
    std::uint64_t hits_ = 0;
    std::uint64_t misses_ = 0;
};

}  // namespace godwit::ib
