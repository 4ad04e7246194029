#pragma once

#include "base/fifo.hpp"
#include "base/intrusive_list.hpp"
#include "transports/shm/layout.hpp"
#include "transports/shm/prefetch.hpp"
#include "transports/shm/shared_memory.hpp"

namespace godwit::shm {

// The slabs in which one channel has packets that its receiver may still read.
struct Tenancy : Link<> {
    struct Lease {
        std::uint32_t slab;
        std::uint64_t until;  // the ring position after the last of those packets
    };

    explicit Tenancy(const Ring& watched) : ring(watched) {}

    const Ring& ring;
    Fifo<Lease> leases;
    std::uint64_t turn = 0;  // of the newest lease's slab, or 0 if there is none
};

// One sender's buffer for all of its peers. Packets follow each other through the open slab, and a
// slab is free again once every receiver with packets in it has moved on. It takes no memory
// before the first reservation.
class Pool : Pinned {
public:
    Pool();

    const FileDescriptor& file() const { return file_; }

    // Room for `least` to `most` bytes, placed so that byte `aligned` of it starts a cache line.
    // Empty if the tenant has had its share.
    MutableBytes reserve(Tenancy& tenant, std::size_t least, std::size_t most,
                         std::size_t aligned) {
        const std::size_t padding = -aligned % cache_line;
        if ((tenant.turn != turn_ || next_ + padding + least > end_) &&
            !admit(tenant, padding + least)) {
            return {};
        }
        return {memory_.get() + next_ + padding, std::min(most, end_ - next_ - padding)};
    }

    // Keeps the start of the last reservation until the tenant's ring is consumed up to `until`.
    PoolSpan commit(Tenancy& tenant, Bytes used, std::uint64_t until) {
        if (tenant.turn != turn_) lease(tenant);
        tenant.leases.back().until = until;
        const auto offset = static_cast<std::size_t>(used.data() - memory_.get());
        next_ = round_up(offset + used.size(), cache_line);
        return {static_cast<std::uint32_t>(offset), static_cast<std::uint32_t>(used.size())};
    }

    // Takes the lines of the next reservation away from the receiver that last read them.
    void prefetch_next(std::size_t bytes) const {
        prefetch<Intent::write>(memory_.get() + next_, std::min(bytes, end_ - next_));
    }

    // Asks `prepare_some` for that many more bytes.
    void expect(std::size_t bytes) {
        expected_ += bytes;
        has_chores_ = true;
    }
    bool has_chores() const { return has_chores_; }
    void note_poll() { is_exhausted_ = false; }
    // A little work for an idle moment: takes back the lines for another burst like the last.
    void prepare_some();

    // Wide courts count against the same bound on a sender's memory as the pool does.
    bool take_wide_court() { return wide_courts_++ < most_wide_courts; }

private:
    bool admit(Tenancy& tenant, std::size_t bytes);
    void allocate_below(std::size_t end);
    void lease(Tenancy& tenant);
    void reclaim(Tenancy& tenant);
    void release(std::uint32_t slab);

    std::size_t next_ = 0;
    std::size_t end_ = 0;
    std::uint64_t turn_ = 1;  // counts the slabs opened
    bool has_chores_ = false;
    // Since the last poll. Each blocked tenant would otherwise look at all the others.
    bool is_exhausted_ = false;
    std::size_t expected_ = 0;
    std::size_t prepared_ = 0;  // from `next_` on
    std::size_t to_prepare_ = 0;
    FileDescriptor file_;
    Mapping memory_;
    std::uint32_t open_ = 0;
    unsigned wide_courts_ = 0;                          // that were asked for
    std::array<std::uint32_t, slab_count> holders_{1};  // the pool itself holds the open slab
    std::size_t allocated_ = 0;                         // bytes from the start
    std::vector<std::uint32_t> free_;                   // the last one freed is at the back
    IntrusiveList<Tenancy> tenants_;                    // those with leases
};

}  // namespace godwit::shm
