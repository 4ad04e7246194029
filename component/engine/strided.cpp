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

std::ptrdiff_t times(std::size_t count, std::ptrdiff_t stride) {
    return static_cast<std::ptrdiff_t>(count) * stride;
}

// One store for several blocks. Stores wait in a short queue while their line comes from another
// core, so fewer of them keep more lines on the way.
template <class Word>
[[gnu::always_inline]] inline void pack_line(std::byte* stream, const std::byte* user,
                                             std::ptrdiff_t stride) {
    using Lanes [[gnu::vector_size(16)]] = Word;
#pragma GCC unroll 4
    for (std::size_t at = 0; at < cache_line; at += sizeof(Lanes)) {
        Lanes lanes{};
#pragma GCC unroll 4
        for (std::size_t lane = 0; lane < sizeof lanes / sizeof(Word); ++lane, user += stride) {
            Word word = 0;
            std::memcpy(&word, user, sizeof word);
            lanes[lane] = word;
        }
        std::memcpy(stream + at, &lanes, sizeof lanes);
    }
}

template <std::size_t Width, class Byte>
[[gnu::always_inline]] inline void move_each(Row<Byte> row) {
#pragma GCC unroll 8
    for (std::size_t block = 0; block < row.blocks; ++block) {
        move_block<Width>(row.user, row.stream, row.block_bytes);
        row.user += row.stride;
        row.stream += Width == 0 ? row.block_bytes : Width;
    }
}

// With narrow moves, the CPU does not look far enough ahead to hide the wait for the stream's
// lines.
template <std::size_t Width, class Byte>
void move_blocks(Row<Byte> row) {
    constexpr std::size_t lookahead = 8 * cache_line;
    constexpr bool packs = !std::is_const_v<Byte>;
    if constexpr (Width == 4 || Width == 8 || Width == 16) {
        constexpr std::size_t a_line = cache_line / Width;
        for (; row.blocks >= a_line; row.blocks -= a_line) {
            __builtin_prefetch(row.stream + std::min(lookahead, row.blocks * Width - 1), packs);
            if constexpr (packs && Width < 16) {
                using Word = std::conditional_t<Width == 4, std::uint32_t, std::uint64_t>;
                pack_line<Word>(row.stream, row.user, row.stride);
            } else {
                move_each<Width>(Row<Byte>{row.user, row.stride, row.stream, Width, a_line});
            }
            row.user += times(a_line, row.stride);
            row.stream += cache_line;
        }
    }
    move_each<Width>(row);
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
