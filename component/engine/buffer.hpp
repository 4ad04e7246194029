#pragma once

#include <algorithm>

#include "base/bytes.hpp"
#include "base/copy.hpp"

namespace godwit {

// Converts between scattered user memory and the stream of bytes that travels. Ranges start and
// end at any byte.
class Packer {
public:
    virtual ~Packer() = default;

    // Fills `out` from the stream at `offset`. Going backwards is rare and may be slow.
    virtual void pack(std::size_t offset, MutableBytes out) = 0;
    // Each call continues where the last one ended, or starts again at 0. What is whole can then be
    // packed, as a broadcast does.
    virtual void unpack(std::size_t offset, Bytes in) = 0;
};

// A user's data: `size` bytes at `data`, or behind `packer` if there is one.
struct Buffer {
    std::byte* data = nullptr;
    std::size_t size = 0;
    Packer* packer = nullptr;

    bool contiguous() const { return packer == nullptr; }

    void read(std::size_t offset, MutableBytes out) const {
        if (contiguous()) {
            copy_bytes(out.data(), data + offset, out.size());
        } else if (!out.empty()) {
            packer->pack(offset, out);
        }
    }

    // Drops whatever lies beyond the buffer's end.
    [[gnu::always_inline]] void write(std::size_t offset, Bytes in) const {
        if (offset >= size) return;
        in = in.first(std::min(in.size(), size - offset));
        if (contiguous()) {
            copy_bytes(data + offset, in.data(), in.size());
        } else if (!in.empty()) {
            packer->unpack(offset, in);
        }
    }

    // Copies as much as fits.
    void fill_from(const Buffer& source) const;
};

}  // namespace godwit
