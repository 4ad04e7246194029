#pragma once

#include <array>

#include "component/engine/buffer.hpp"

namespace godwit {

// Equal blocks on a regular grid: vectors, subarrays, and arrays of padded elements.
class StridedPacker final : public Packer {
public:
    StridedPacker(std::byte* first_block, std::size_t block_bytes)
        : first_block_(first_block), block_bytes_(block_bytes) {}

    // Repeats everything so far `count` times, `stride` bytes apart. False if that takes more
    // dimensions than there are.
    bool repeat(std::size_t count, std::ptrdiff_t stride);

    void pack(std::size_t offset, MutableBytes out) override;
    void unpack(std::size_t offset, Bytes in) override;

private:
    static constexpr std::size_t max_dimensions = 4;

    struct Dimension {
        std::size_t count = 1;
        std::ptrdiff_t stride = 0;
    };

    template <class Byte>
    void transfer(std::size_t offset, std::span<Byte> stream) const;

    std::byte* first_block_;
    std::size_t block_bytes_;
    std::array<Dimension, max_dimensions> dimensions_{};  // innermost first
    std::size_t used_ = 0;
};

}  // namespace godwit
