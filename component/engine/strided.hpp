#pragma once

#include <array>

#include "component/engine/buffer.hpp"

namespace godwit {

// A stream of const bytes is unpacked, and any other is packed. Width 0 means any width.
template <std::size_t Width, class Byte>
[[gnu::always_inline]] inline void move_block(std::byte* user, Byte* stream, std::size_t bytes) {
    const auto copy = [bytes](std::byte* to, const std::byte* from) {
        if constexpr (Width == 0) {
            copy_bytes(to, from, bytes);
        } else {
            std::memcpy(to, from, Width);
        }
    };
    if constexpr (std::is_const_v<Byte>) {
        copy(user, stream);
    } else {
        copy(stream, user);
    }
}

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
    // Either of those, as move_block tells them apart.
    template <class Byte>
    void transfer(std::size_t offset, std::span<Byte> stream) const;

private:
    static constexpr std::size_t max_dimensions = 4;

    struct Dimension {
        std::size_t count = 1;
        std::ptrdiff_t stride = 0;
    };

    std::byte* first_block_;
    std::size_t block_bytes_;
    std::array<Dimension, max_dimensions> dimensions_{};  // innermost first
    std::size_t used_ = 0;
};

}  // namespace godwit
