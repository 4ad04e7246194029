#pragma once

#include <endian.h>
#include <infiniband/mlx5dv.h>

#include "base/copy.hpp"
#include "transports/ib/rail.hpp"
#include "transports/mlx5/barriers.hpp"

namespace godwit::mlx5 {

// What the queue pairs that share a doorbell register must agree on.
struct Doorbell {
    std::uint64_t& count;
    std::uintptr_t half = 0;  // the address of the half whose turn it is; they differ in one bit
};

// An RC request names no destination. A DC request has an mlx5_wqe_av in this place.
struct Connected {};

// Writes work requests into a queue pair's send ring, as libmlx5 would. The ring is made of 64-byte
// blocks, and a request of 16-byte units from the start of a block: control, destination, remote
// address, data. The caller makes sure of room.
class SendRing {
    static constexpr std::size_t block_bytes = MLX5_SEND_WQE_BB;
    static constexpr std::size_t unit_bytes = 16;
    template <class To>
    static constexpr std::size_t body_offset =
        sizeof(mlx5_wqe_ctrl_seg) + (std::is_empty_v<To> ? 0 : sizeof(To));

    static constexpr std::size_t inline_lead =
        sizeof(mlx5_wqe_inl_data_seg) + sizeof(ib::PacketHeader);

public:
    // The most that ends in the block where the body starts.
    template <class To>
    static constexpr std::size_t short_payload =
        block_bytes - body_offset<To> % block_bytes - inline_lead;

    SendRing(const mlx5dv_qp& layout, std::uint32_t number, Doorbell& doorbell)
        : blocks_(static_cast<std::byte*>(layout.sq.buf)),
          record_(layout.dbrec + MLX5_SND_DBR),
          doorbell_(doorbell),
          mask_(layout.sq.wqe_cnt - 1),
          half_bytes_(layout.bf.size),
          number_(number << 8) {
        if (doorbell.half == 0) doorbell.half = reinterpret_cast<std::uintptr_t>(layout.bf.reg);
    }

    template <class To>
    [[gnu::always_inline]] void send_inline(const To& to, ib::PacketHeader header, Bytes payload,
                                            bool signalled) {
        std::byte* const data = begin_inline(to, header, payload.size(), signalled);
        if (payload.size() <= short_payload<To>) [[likely]] {
            copy_short(data, payload.data(), payload.size());
        } else {
            copy_around(data, payload);
        }
    }

    // An unsignalled send_inline and a ring, while no other request waits for one. The payload is
    // short, so the number of blocks is known.
    template <class To>
    [[gnu::always_inline]] void send_now(const To& to, ib::PacketHeader header, Bytes payload) {
        if (payload.size() > short_payload<To>) std::unreachable();
        constexpr std::size_t blocks = body_offset<To> / block_bytes + 1;
        const std::uint16_t end = rung_ = next_ + blocks;
        const std::byte* const first = block(next_);
        std::byte* const data = begin_inline(to, header, payload.size(), false);
        copy_short(data, payload.data(), payload.size());
        const bool whole = blocks * block_bytes <= half_bytes_;
        std::byte* const target = announce(end);
        if (whole) [[likely]] {
            store_block(target, first);
            if (blocks > 1) store_block(target + block_bytes, data - inline_lead);
        } else {
            store<std::uint64_t>(target, first);
        }
        flush_doorbell();
    }

    void send(const auto& to, const ib::Buffer& buffer, std::uint32_t length, bool signalled) {
        put(begin(to, MLX5_OPCODE_SEND, unit_bytes, signalled),
            pointer({buffer.data, length}, buffer.key));
    }

    template <class To>
    void send_immediate(const To& to, std::uint32_t value, bool signalled) {
        begin(to, MLX5_OPCODE_SEND_IMM, 0, signalled, value);
        // libmlx5 never sends a single unit by BlueFlame, so make it look like one of a batch.
        if (std::is_empty_v<To> && rung_ == last_) --rung_;
    }

    // `opcode` is MLX5_OPCODE_RDMA_READ or _WRITE.
    void move(const auto& to, std::uint8_t opcode, const ib::Transfer& transfer) {
        // A pointer of length 0 would mean 2 GiB.
        const bool empty = transfer.local.empty();
        std::byte* const body = begin(to, opcode, empty ? unit_bytes : 2 * unit_bytes, true);
        put(body,
            mlx5_wqe_raddr_seg{htobe64(transfer.remote_address), htobe32(transfer.remote_key), 0});
        if (!empty) put(body + unit_bytes, pointer(transfer.local, transfer.local_key));
    }

    // One doorbell for all requests since the last. A lone request that fits is written to the
    // register whole (BlueFlame), which spares the adapter a read across PCIe.
    [[gnu::always_inline]] void ring() {
        const std::uint16_t first = std::exchange(rung_, next_);
        const std::uint16_t last = last_;
        if (first == next_) return;
        const std::byte* const request = block(last);
        const std::size_t bytes = static_cast<std::uint16_t>(next_ - last) * block_bytes;
        std::byte* const target = announce(next_);
        if (first == last && bytes <= half_bytes_) {
            store_block(target, request);
            for (std::size_t done = block_bytes; done < bytes; done += block_bytes) {
                store_block(target + done, block(last + done / block_bytes));
            }
        } else {
            store<std::uint64_t>(target, request);
        }
        flush_doorbell();
    }

    // The index by which a completion would name the newest request.
    std::uint16_t last() const { return last_; }
    bool last_is_signalled() const {
        const std::byte flags = block(last_)[offsetof(mlx5_wqe_ctrl_seg, fm_ce_se)];
        return (std::to_integer<unsigned>(flags) & MLX5_WQE_CTRL_CQ_UPDATE) != 0;
    }

private:
    std::byte* block(std::size_t index) const { return blocks_ + (index & mask_) * block_bytes; }

    static void put(std::byte* to, const auto& value) { std::memcpy(to, &value, sizeof value); }

    static mlx5_wqe_data_seg pointer(Bytes bytes, std::uint32_t key) {
        return {htobe32(bytes.size()), htobe32(key),
                htobe64(reinterpret_cast<std::uintptr_t>(bytes.data()))};
    }

    // Writes a request up to its body, whose first 48 bytes never cross the end of the ring.
    template <class To>
    [[gnu::always_inline]] std::byte* begin(const To& to, std::uint8_t opcode,
                                            std::size_t body_bytes, bool signalled,
                                            std::uint32_t immediate = 0) {
        const std::size_t bytes = body_offset<To> + body_bytes;
        const std::uint16_t index = last_ = next_;
        next_ += (bytes + block_bytes - 1) / block_bytes;
        std::byte* const start = block(index);
        std::byte* const body =
            block(index + body_offset<To> / block_bytes) + body_offset<To> % block_bytes;

        // The mlx5_wqe_ctrl_seg, in two stores.
        const std::uint64_t units = (bytes + unit_bytes - 1) / unit_bytes;
        const std::uint64_t flags = signalled ? MLX5_WQE_CTRL_CQ_UPDATE : 0;
        put(start, htobe64((std::uint64_t{index} << 8 | opcode) << 32 | number_ | units));
        put(start + sizeof units, htobe64(flags << 32 | immediate));
        if constexpr (!std::is_empty_v<To>) put(start + sizeof(mlx5_wqe_ctrl_seg), to);
        return body;
    }

    // Gives the place of the payload.
    [[gnu::always_inline]] std::byte* begin_inline(const auto& to, ib::PacketHeader header,
                                                   std::size_t payload_bytes, bool signalled) {
        std::byte* const body = begin(to, MLX5_OPCODE_SEND, inline_lead + payload_bytes, signalled);
        put(body, htobe32(MLX5_INLINE_SEG | (sizeof header + payload_bytes)));
        put(body + sizeof(mlx5_wqe_inl_data_seg), header);
        return body + inline_lead;
    }

    // Writes the record, and gives the half of the register that the doorbell must go to.
    [[gnu::always_inline]] std::byte* announce(std::uint16_t end) {
        const std::uintptr_t target = std::exchange(doorbell_.half, doorbell_.half ^ half_bytes_);
        ++doorbell_.count;
        requests_before_record();
        *record_ = htobe32(end);
        record_before_doorbell();
        return reinterpret_cast<std::byte*>(target);
    }

    [[gnu::noinline]] void copy_around(std::byte* to, Bytes payload) {
        const auto room = static_cast<std::size_t>(block(mask_) + block_bytes - to);
        const std::size_t first = std::min(room, payload.size());
        copy_bytes(to, payload.data(), first);
        copy_bytes(blocks_, payload.data() + first, payload.size() - first);
    }

    // The register needs each byte once and in order, which memcpy does not promise.
    template <class Word>
    [[gnu::always_inline]] static void store(std::byte* to, const std::byte* from) {
        Word word;
        std::memcpy(&word, from, sizeof word);
        *reinterpret_cast<volatile Word*>(to) = word;
    }
    [[gnu::always_inline]] static void store_block(std::byte* to, const std::byte* from) {
        using Unit [[gnu::vector_size(unit_bytes)]] = std::uint64_t;
#pragma GCC unroll 4
        for (std::size_t at = 0; at < block_bytes; at += unit_bytes)
            store<Unit>(to + at, from + at);
    }

    std::byte* blocks_;
    volatile __be32* record_;
    Doorbell& doorbell_;
    std::size_t mask_;
    std::size_t half_bytes_;  // 0 without BlueFlame
    std::uint64_t number_;
    // Block indices. The adapter counts them in 16 bits too.
    std::uint16_t next_ = 0;
    std::uint16_t rung_ = 0;
    std::uint16_t last_ = UINT16_MAX;
};

}  // namespace godwit::mlx5
