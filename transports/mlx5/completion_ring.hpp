#pragma once

#include <endian.h>
#include <infiniband/mlx5dv.h>

#include "transports/ib/errors.hpp"
#include "transports/mlx5/barriers.hpp"

namespace godwit::mlx5 {

// A view of one completion, valid until the ring's next release.
class Entry {
public:
    explicit Entry(const mlx5_cqe64& raw) : raw_(raw) {}

    // MLX5_CQE_REQ, MLX5_CQE_RESP_SEND and so on.
    unsigned opcode() const { return raw_.op_own >> 4; }
    std::uint32_t queue_pair() const { return be32toh(raw_.sop_drop_qpn) & 0xffffff; }
    // The first block of a request, or the slot of a receive.
    std::uint16_t index() const { return be16toh(raw_.wqe_counter); }
    std::uint32_t immediate() const { return be32toh(raw_.imm_inval_pkey); }

    // A short packet may be here in the ring, and then it is not in the buffer that was posted.
    Bytes packet(const std::byte* posted) const {
        const auto* here = reinterpret_cast<const std::byte*>(&raw_);
        const std::size_t length = be32toh(raw_.byte_cnt);
        if ((raw_.op_own & MLX5_INLINE_SCATTER_32) != 0) return {here, length};
        return {(raw_.op_own & MLX5_INLINE_SCATTER_64) != 0 ? here - sizeof raw_ : posted, length};
    }

    // For any opcode but that of a send or a receive that succeeded.
    ib::Fault fault() const;

private:
    const mlx5_cqe64& raw_;
};

// Reads a new completion queue. The adapter flips an entry's owner bit on each lap of the ring.
class CompletionRing {
public:
    explicit CompletionRing(const mlx5dv_cq& layout);

    bool ready() const {
        const std::uint8_t flags = *static_cast<const volatile std::uint8_t*>(&next_->op_own);
        return (flags & MLX5_CQE_OWNER_MASK) == lap_;
    }

    // Only if one is ready.
    Entry take() {
        mlx5_cqe64* const raw = next_;
        ++taken_;
        if (raw == last_) [[unlikely]] {
            next_ = first_;
            lap_ ^= 1;
        } else {
            next_ = reinterpret_cast<mlx5_cqe64*>(reinterpret_cast<std::byte*>(raw) + stride_);
        }
        ownership_before_contents();
        return Entry(*raw);
    }

    // Gives back the entries taken. Needs use_before_release first.
    void release() { *record_ = htobe32(taken_ & 0xffffff); }

private:
    std::size_t stride_;
    mlx5_cqe64* first_;  // an entry of 128 bytes has the completion in its second half
    mlx5_cqe64* last_;
    mlx5_cqe64* next_;
    volatile __be32* record_;
    std::uint32_t taken_ = 0;
    std::uint8_t lap_ = 0;
};

}  // namespace godwit::mlx5
