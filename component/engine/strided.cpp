#include "component/engine/strided.hpp"

namespace godwit {
namespace {

template <class Byte>
struct Row {
    std::byte* user;
    std::ptrdiff_t stride;
    Byte* stream;
    std::size_t block_bytes;
    std::size_t blocks;
};

template <std::size_t Width, class Byte>
void move_blocks(Row<Byte> row) {
#pragma GCC unroll 4
    for (std::size_t block = 0; block < row.blocks; ++block) {
        move_block<Width>(row.user, row.stream, row.block_bytes);
        row.user += row.stride;
        row.stream += Width == 0 ? row.block_bytes : Width;
    }
}

template <class Byte>
void move_row(const Row<Byte>& row) {
    switch (row.block_bytes) {
        case 1: return move_blocks<1>(row);
        case 2: return move_blocks<2>(row);
        case 4: return move_blocks<4>(row);
        case 8: return move_blocks<8>(row);
        case 12: return move_blocks<12>(row);
        case 16: return move_blocks<16>(row);
        case 24: return move_blocks<24>(row);
        case 32: return move_blocks<32>(row);
        default: return move_blocks<0>(row);
    }
}

std::ptrdiff_t times(std::size_t count, std::ptrdiff_t stride) {
    return static_cast<std::ptrdiff_t>(count) * stride;
}

}  // namespace

bool StridedPacker::repeat(std::size_t count, std::ptrdiff_t stride) {
    if (count == 1) return true;
    if (used_ == 0 && stride == times(block_bytes_, 1)) {
        block_bytes_ *= count;
        return true;
    }
    if (used_ > 0) {
        Dimension& outermost = dimensions_[used_ - 1];
        if (stride == times(outermost.count, outermost.stride)) {
            outermost.count *= count;
            return true;
        }
    }
    if (used_ == dimensions_.size()) return false;
    dimensions_[used_++] = {count, stride};
    return true;
}

template <class Byte>
void StridedPacker::transfer(std::size_t offset, std::span<Byte> stream) const {
    std::size_t within_block = offset % block_bytes_;
    std::size_t block = offset / block_bytes_;
    std::array<std::size_t, max_dimensions> index{};
    std::byte* user = first_block_;
    for (std::size_t level = 0; level < used_; block /= dimensions_[level++].count) {
        index[level] = block % dimensions_[level].count;
        user += times(index[level], dimensions_[level].stride);
    }

    const Dimension row = dimensions_[0];
    while (!stream.empty()) {
        std::size_t blocks = 1;
        std::size_t bytes = 0;
        if (within_block != 0 || stream.size() < block_bytes_) {
            bytes = std::min(block_bytes_ - within_block, stream.size());
            move_block<0>(user + within_block, stream.data(), bytes);
            within_block = 0;
        } else {
            blocks = row.count - index[0];
            if (blocks * block_bytes_ > stream.size()) blocks = stream.size() / block_bytes_;
            bytes = blocks * block_bytes_;
            move_row(Row<Byte>{user, row.stride, stream.data(), block_bytes_, blocks});
        }
        stream = stream.subspan(bytes);

        for (std::size_t level = 0, steps = blocks; level < used_; ++level, steps = 1) {
            const Dimension& dimension = dimensions_[level];
            user += times(steps, dimension.stride);
            index[level] += steps;
            if (index[level] < dimension.count) break;
            user -= times(dimension.count, dimension.stride);
            index[level] = 0;
        }
    }
}

template void StridedPacker::transfer(std::size_t, Bytes) const;
template void StridedPacker::transfer(std::size_t, MutableBytes) const;

void StridedPacker::pack(std::size_t offset, MutableBytes out) { transfer(offset, out); }

void StridedPacker::unpack(std::size_t offset, Bytes in) { transfer(offset, in); }

}  // namespace godwit
