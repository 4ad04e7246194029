#include "transports/shm/pool.hpp"

namespace godwit::shm {

namespace {

// A slab rests while this many others are used, by when its lines have left the inner caches of
// both sides. A longer rotation would only crowd the outer cache and the TLB.
constexpr std::size_t rotation = 8;
// The smallest that any CPU has, and as far as its prefetcher runs.
constexpr std::size_t page = 4 * KiB;

}  // namespace

Pool::Pool()
    : file_(create_sparse_memory("godwit-pool", pool_bytes)),
      memory_(map_memory(file_, pool_bytes, PROT_READ | PROT_WRITE)) {
    for (std::uint32_t slab = slab_count - 1; slab > 0; --slab) free_.push_back(slab);
}

// Populating only spares the packets their page faults, so its failure is ignored.
void Pool::allocate_below(std::size_t end) {
    if (end <= allocated_) return;
    allocate(file_, allocated_, end - allocated_);
    populate(memory_.get() + allocated_, end - allocated_);
    allocated_ = end;
}

// A tenant gets no more slabs than it leaves free, so sleeping receivers leave some for the rest.
bool Pool::admit(Tenancy& tenant, std::size_t bytes) {
    if (allocated_ == 0) {
        // Most ranks never need more than one rotation.
        allocate_below((rotation + 1) * slab_bytes);
        end_ = slab_bytes;
    }
    const auto has_share = [&] { return tenant.leases.size() < free_.size(); };
    const bool fits = next_ + bytes <= end_;
    if (fits && tenant.leases.empty()) return true;
    if (is_exhausted_) {
        reclaim(tenant);
    } else if (!fits || !has_share()) {
        tenants_.for_each([this](Tenancy& any) { reclaim(any); });
    }
    if (!has_share()) {
        is_exhausted_ = has_chores_ = true;
        return fits && tenant.leases.empty();
    }
    if (fits) return true;

    release(open_);
    const auto chosen = free_.end() - static_cast<std::ptrdiff_t>(std::min(free_.size(), rotation));
    open_ = *chosen;
    free_.erase(chosen);
    holders_[open_] = 1;
    next_ = open_ * slab_bytes;
    end_ = next_ + slab_bytes;
    allocate_below(end_);
    ++turn_;
    return true;
}

// The receiver's CPU reads on to the end of the page, so the next burst starts on a new one.
void Pool::prepare_some() {
    constexpr std::size_t step = 4 * cache_line;
    if (expected_ != 0) {
        next_ = round_up(next_, page);
        prepared_ = 0;
        to_prepare_ = std::min(std::exchange(expected_, 0), end_ - next_);
    }
    has_chores_ = prepared_ + step < to_prepare_;
    if (prepared_ >= to_prepare_) return;
    prefetch<Intent::write>(memory_.get() + next_ + prepared_, step);
    prepared_ += step;
}

void Pool::lease(Tenancy& tenant) {
    if (tenant.leases.empty()) tenants_.push_back(tenant);
    tenant.leases.push_back({open_, 0});
    tenant.turn = turn_;
    ++holders_[open_];
}

void Pool::reclaim(Tenancy& tenant) {
    if (tenant.leases.empty()) return;
    const std::uint64_t consumed = tenant.ring.consumed.load(std::memory_order_acquire);
    for (; !tenant.leases.empty() && tenant.leases.front().until <= consumed;
         tenant.leases.pop_front()) {
        release(tenant.leases.front().slab);
    }
    if (!tenant.leases.empty()) return;
    tenant.turn = 0;
    tenant.unlink();
}

void Pool::release(std::uint32_t slab) {
    if (--holders_[slab] == 0) free_.push_back(slab);
}

}  // namespace godwit::shm
