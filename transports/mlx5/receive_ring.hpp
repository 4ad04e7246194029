#pragma once

#include <endian.h>
#include <infiniband/mlx5dv.h>

#include <vector>

#include "transports/ib/buffers.hpp"

namespace godwit::mlx5 {

// Fills a new shared receive queue, which is a linked list inside an array. A slot keeps its buffer
// for good, so posting it again only links it behind the tail. The tail itself is not posted, since
// the adapter reads a slot's link along with its buffer.
class ReceiveRing {
public:
    explicit ReceiveRing(const mlx5dv_srq& layout);

    void add(const ib::Buffer& buffer, std::uint32_t length);

    // For the slot that a completion names. Gives its buffer, which is safe until the next release.
    const std::byte* recycle(std::uint16_t index) {
        tail_->link.next_wqe_index = htobe16(index);
        tail_ = &slot(index);
        ++posted_;
        return reinterpret_cast<const std::byte*>(be64toh(tail_->data.addr));
    }

    // Tells the adapter of the slots added and recycled. Needs use_before_release first.
    void release() { *record_ = htobe32(posted_); }

private:
    // Of a queue that was created with one data pointer for each receive.
    struct Slot {
        mlx5_wqe_srq_next_seg link;
        mlx5_wqe_data_seg data;
    };

    Slot& slot(std::size_t index) const { return slots_[index]; }

    Slot* slots_;
    Slot* tail_ = nullptr;
    volatile __be32* record_;
    std::uint16_t posted_ = 0;
    std::vector<std::uint16_t> unused_;  // the last is where the adapter starts
};

}  // namespace godwit::mlx5
