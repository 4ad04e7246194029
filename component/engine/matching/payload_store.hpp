#pragma once

#include <memory>

#include "base/fifo.hpp"

namespace godwit {

// Memory for unexpected payloads. Freed at once, a burst of them would go back to the kernel, and
// the next burst would take a page fault for every page. So some wait here, to be used again or
// freed one at a time.
class PayloadStore {
public:
    using Block = std::unique_ptr<std::byte[]>;

    explicit PayloadStore(std::size_t most_spare_bytes) : room_(most_spare_bytes) {}

    Block take(std::size_t size) {
        if (!spares_.empty()) {
            Spare oldest = std::move(spares_.front());
            spares_.pop_front();
            room_ += footprint(oldest.size);
            if (oldest.size == size) return std::move(oldest.block);
        }
        return std::make_unique_for_overwrite<std::byte[]>(size);
    }

    void give(Block block, std::size_t size) {
        if (footprint(size) > room_) return;
        room_ -= footprint(size);
        spares_.emplace_back() = {std::move(block), size};
    }

private:
    struct Spare {
        Block block;
        std::size_t size = 0;
    };

    // With the allocator's header and a share of the queue.
    static std::size_t footprint(std::size_t size) { return size + 96; }

    std::size_t room_;
    Fifo<Spare> spares_;
};

}  // namespace godwit
