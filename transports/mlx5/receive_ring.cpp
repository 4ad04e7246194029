#include "transports/mlx5/receive_ring.hpp"

#include <algorithm>

namespace godwit::mlx5 {

ReceiveRing::ReceiveRing(const mlx5dv_srq& layout)
    : slots_(static_cast<Slot*>(layout.buf)), record_(layout.dbrec) {
    if (layout.stride != sizeof(Slot)) fail("libmlx5 made receives of ", layout.stride, " bytes");
    // libmlx5 keeps further slots outside its list.
    unused_.push_back(layout.head);
    while (unused_.back() != layout.tail) {
        unused_.push_back(be16toh(slot(unused_.back()).link.next_wqe_index));
    }
    std::ranges::reverse(unused_);
}

void ReceiveRing::add(const ib::Buffer& buffer, std::uint32_t length) {
    if (unused_.empty()) fail("a shared receive queue is smaller than was granted");
    const std::uint16_t index = unused_.back();
    unused_.pop_back();
    mlx5dv_set_data_seg(&slot(index).data, length, buffer.key,
                        reinterpret_cast<std::uintptr_t>(buffer.data));
    if (tail_ == nullptr) {
        tail_ = &slot(index);
    } else {
        recycle(index);
    }
}

}  // namespace godwit::mlx5
