#include "transports/ib/registration_cache.hpp"

#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>

#include "transports/ib/verbs.hpp"

namespace godwit::ib {
namespace {

// One transfer's share in a registration.
class Lease final : public Region {
public:
    explicit Lease(std::shared_ptr<const Region> backing) : backing_(std::move(backing)) {}
    RemoteKey remote_key() const override { return backing_->remote_key(); }
    const Region& backing() const { return *backing_; }

private:
    std::shared_ptr<const Region> backing_;
};

// A quarter of the node's memory, and at most half of what may be locked: queues need the rest.
// Each device locks the same pages again.
std::size_t automatic_bound(std::uint32_t local_ranks, std::size_t devices) {
    const auto node_bytes = static_cast<std::size_t>(::sysconf(_SC_PHYS_PAGES)) *
                            static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
    return std::min<std::size_t>(node_bytes / 4 / std::max(local_ranks, 1U),
                                 locked_memory_limit() / 2 / devices);
}

// The local adapter may use a registration that a peer could use the same way, never the reverse.
Access with_remote_rights(Access access) {
    switch (access) {
        case Access::put_source: return Access::get_source;
        case Access::get_target: return Access::put_target;
        default: return access;
    }
}

}  // namespace

CachePolicy CachePolicy::choose(const Parameters& parameters, std::uint32_t local_ranks,
                                bool copy_on_fork, std::size_t devices) {
    CachePolicy policy;
    const bool automatic = parameters.is_auto(registration_cache_parameter);
    policy.max_bytes = automatic ? automatic_bound(local_ranks, devices)
                                 : parameters.size(registration_cache_parameter);
    if (policy.max_bytes == 0) {
        policy.obstacle = automatic ? "ulimit -l is 0" : "pml_godwit_registration_cache is 0";
    } else if (!copy_on_fork) {
        policy.obstacle = "fork could take registered pages away; Linux 5.13 prevents that";
    } else {
        policy.obstacle = MemoryWatcher::obstacle();
    }
    return policy;
}

RegistrationCache::RegistrationCache(CachePolicy policy, Register register_memory)
    : policy_(std::move(policy)), register_(std::move(register_memory)) {
    if (!policy_.obstacle.empty()) return;
    try {
        watcher_ = MemoryWatcher::shared();
        cursor_ = watcher_->end();
    } catch (const Error& error) {
        policy_.obstacle = error.what();
    }
}

std::unique_ptr<Region> RegistrationCache::acquire(MutableBytes memory, Access access) {
    const std::lock_guard lock(mutex_);
    const AddressRange range = AddressRange::of(memory);
    if (Entry* entry = find_fresh(range, access)) {
        ++hits_;
        entry->unlink();
        oldest_first_.push_back(*entry);
        return std::make_unique<Lease>(entry->region);
    }
    ++misses_;
    const std::shared_ptr<const Region> region = register_or_fail(memory, access);
    remember(range, access, region);
    return std::make_unique<Lease>(region);
}

const Region& RegistrationCache::backing(const Region& acquired) {
    return static_cast<const Lease&>(acquired).backing();
}

RegistrationCache::Entry* RegistrationCache::covering(AddressRange range, Access access) {
    for (const Access rights : {access, with_remote_rights(access)}) {
        auto after = index(rights).upper_bound(range.start);
        if (after == index(rights).begin()) continue;
        Entry& entry = std::prev(after)->second;
        if (entry.range.contains(range)) return &entry;
    }
    return nullptr;
}

// Null only once no entry covers the range.
RegistrationCache::Entry* RegistrationCache::find_fresh(AddressRange range, Access access) {
    drop_changed();
    while (Entry* entry = covering(range, access)) {
        if (!watcher_->vouches_for(entry->pieces)) {
            drop(*entry);
            continue;
        }
        // Only now is the ring sure to hold every change. Sweeping may destroy the entry.
        const std::size_t entries_before = entries_;
        drop_changed();
        if (entries_ == entries_before) return entry;
    }
    return nullptr;
}

std::unique_ptr<Region> RegistrationCache::register_or_fail(MutableBytes memory, Access access) {
    const auto out_of_room = [](const Attempt& attempt) {
        return !attempt.region && (attempt.error == ENOMEM || attempt.error == EAGAIN);
    };
    Attempt attempt = register_(memory, access);
    if (out_of_room(attempt) && drop_all()) attempt = register_(memory, access);
    if (attempt.region) return std::move(attempt.region);

    std::string cause = explain_errno(attempt.error);
    // With a limit of 0 the kernel says EPERM.
    if ((out_of_room(attempt) || attempt.error == EPERM) && locked_memory_limit() != unlimited) {
        cause = concat("ulimit -l allows only ", format_size(locked_memory_limit()),
                       " in all; raise it to unlimited");
    }
    fail("cannot register ", format_size(memory.size()), " for RDMA: ", cause);
}

// Neighbours are never merged. That would widen remote access, and would be unsafe: madvise reports
// before it discards, so pages that no caller holds could be pinned again in between.
void RegistrationCache::remember(AddressRange range, Access access,
                                 std::shared_ptr<const Region> region) {
    const std::size_t pinned = range.pages().size();
    if (!watcher_ || pinned > policy_.max_bytes) return;
    // An entry in a mapping that was not watched has lost its pages without a report.
    std::vector<AddressRange> pieces =
        watcher_->watch(range, [this](AddressRange area) { drop_overlapping(area); });
    if (pieces.empty()) return;

    Index& entries = index(access);
    auto next = entries.lower_bound(range.start);
    while (next != entries.end() && range.contains(next->second.range)) next = drop(next->second);
    Entry entry{{}, range, access, std::move(pieces), std::move(region)};
    oldest_first_.push_back(entries.emplace_hint(next, range.start, std::move(entry))->second);
    ++entries_;
    bytes_ += pinned;
    while (entries_ > policy_.max_entries || bytes_ > policy_.max_bytes) {
        drop(oldest_first_.front());
    }
}

bool RegistrationCache::sweep() {
    if (!watcher_) return true;
    eventfd_t ignored = 0;
    ::eventfd_read(watcher_->signal(), &ignored);
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return false;
    const std::size_t entries_before = entries_;
    drop_changed();
    has_swept_ |= entries_ != entries_before;
    return true;
}

void RegistrationCache::drop_changed() {
    if (!watcher_) return;
    // Deregistering frees memory, which can add changes; those cannot concern a buffer in use.
    const std::uint64_t end = watcher_->end();
    for (; cursor_ != end && entries_ != 0; ++cursor_) drop_overlapping(watcher_->change(cursor_));
    cursor_ = end;
}

void RegistrationCache::drop_overlapping(AddressRange range) {
    for (Index& entries : indexes_) {
        auto after = entries.lower_bound(range.end);
        while (after != entries.begin() && std::prev(after)->second.range.end > range.start)
            drop(std::prev(after)->second);
    }
}

bool RegistrationCache::evict_all() {
    const std::lock_guard lock(mutex_);
    const bool had_any = drop_all();
    return std::exchange(has_swept_, false) || had_any;
}

bool RegistrationCache::drop_all() {
    const bool had_any = entries_ != 0;
    while (entries_ != 0) drop(oldest_first_.front());
    return had_any;
}

RegistrationCache::Index::iterator RegistrationCache::drop(Entry& entry) {
    entry.unlink();
    --entries_;
    bytes_ -= entry.range.pages().size();
    Index& entries = index(entry.access);
    return entries.erase(entries.find(entry.range.start));
}

}  // namespace godwit::ib
