#include "transports/ib/buffers.hpp"

namespace godwit::ib {

PinnedMemory::PinnedMemory(ibv_pd& domain, std::size_t bytes, unsigned access) {
    void* start =
        ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    check_system(start != MAP_FAILED, "map memory for RDMA buffers");
    mapping_ = Mapping(static_cast<std::byte*>(start), Unmap{bytes});
    // A child has no use for these pages, and fork would copy them all because they are pinned.
    ::madvise(start, bytes, MADV_DONTFORK);
    registration_.reset(created(ibv_reg_mr(&domain, start, bytes, access), "register buffers",
                                ibv_get_device_name(domain.context->device)));
}

bool LockedBudget::spend(std::size_t bytes) {
    std::size_t left = left_;
    while (left >= bytes && !left_.compare_exchange_weak(left, left - bytes)) {
    }
    return left >= bytes;
}

void BufferPool::add(std::size_t count) {
    const PinnedMemory& chunk = chunks_.emplace_back(domain_, count * buffer_bytes_);
    for (std::size_t i = count; i-- > 0;) {
        push(buffers_.emplace_back(Buffer{chunk.data() + i * buffer_bytes_, chunk.local_key()}));
    }
}

bool BufferPool::grow_to(std::size_t total) {
    if (refused_ || total <= size()) return false;
    std::size_t count = total - size();
    while (count > 0 && !budget_.spend(count * buffer_bytes_)) count /= 2;
    if (count == 0) return false;
    try {
        add(count);
    } catch (const Error&) {
        budget_.refund(count * buffer_bytes_);
        refused_ = true;
    }
    return !refused_;
}

}  // namespace godwit::ib
