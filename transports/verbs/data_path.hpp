#pragma once

#include <endian.h>

#include <cstring>

#include "base/copy.hpp"
#include "transports/ib/connector.hpp"
#include "transports/ib/receive_chain.hpp"

namespace godwit::verbs {

// Collects requests for one queue pair at a time, and posts them as a chain.
class RequestChain : Pinned {
public:
    struct Request {
        ibv_send_wr work;
        ibv_sge data;
        std::array<std::byte, ib::largest_inline> inline_data;
    };

    explicit RequestChain(ib::Rail& rail);

    // The caller fills in the rest.
    Request& add(ibv_qp& queue, ibv_wr_opcode opcode, unsigned flags, std::size_t length) {
        if (count_ != 0 && (queue_ != &queue || count_ == requests_.size())) [[unlikely]] {
            post();
        }
        queue_ = &queue;
        Request& request = requests_[count_++];
        request.work.opcode = opcode;
        request.work.send_flags = flags;
        request.work.num_sge = length == 0 ? 0 : 1;  // to some adapters, length 0 means 2 GiB
        request.data.length = static_cast<std::uint32_t>(length);
        return request;
    }

    void post() {
        if (count_ == 0) return;
        ibv_send_wr& last = requests_[std::exchange(count_, 0) - 1].work;
        ibv_send_wr* const following = std::exchange(last.next, nullptr);
        ibv_send_wr* refused = nullptr;
        const int error = ibv_post_send(queue_, &requests_.front().work, &refused);
        last.next = following;
        ++rail_.counters().doorbells;
        if (error != 0) [[unlikely]] {
            fail_to_post(error);
        }
    }

private:
    [[noreturn]] void fail_to_post(int error) const;

    ib::Rail& rail_;
    ibv_qp* queue_ = nullptr;
    std::size_t count_ = 0;
    std::array<Request, 16> requests_{};
};

// The data path through libibverbs, for any vendor's device.
struct DataPath {
    class Rail final : public ib::Rail {
    public:
        Rail(ib::Device& device, ib::Counters& counters) : ib::Rail(device, counters) {}

        RequestChain& chain() { return chain_; }

        unsigned poll(ib::CompletionHandler auto& handler) {
            std::array<ibv_wc, 16> entries;
            const int count = ibv_poll_cq(&completion_queue(), entries.size(), entries.data());
            if (count == 0) return 0;
            if (count < 0) ib::fail_verbs("poll a completion queue", device().name(), EIO);
            const auto taken = static_cast<unsigned>(count);
            for (const ibv_wc& entry : std::span(entries).first(taken)) report(entry, handler);
            counters().completions += taken;
            if (used_count_ >= repost_batch()) {
                used_count_ = 0;
                post_receives(used_);
            }
            return taken;
        }

    private:
        // Only a receive has a wr_id. Its opcode is not valid after an error.
        void report(const ibv_wc& entry, ib::CompletionHandler auto& handler) {
            ib::Buffer* const buffer = ib::buffer_of(entry);
            if (entry.status != IBV_WC_SUCCESS) [[unlikely]] {
                handler.on_error(entry.qp_num, {entry.status, entry.vendor_err});
            } else if (buffer == nullptr) {
                handler.on_sent(entry.qp_num);
            } else if ((entry.wc_flags & IBV_WC_WITH_IMM) != 0) {
                handler.on_immediate(be32toh(entry.imm_data));
            } else {
                handler.on_packet({buffer->data, entry.byte_len});
            }
            if (buffer == nullptr) return;
            used_.push(*buffer);
            ++used_count_;
        }

        void post_receives(ib::BufferStack& buffers) override;

        ib::BufferStack used_;
        std::size_t used_count_ = 0;
        RequestChain chain_{*this};
    };

    class Sender {
    public:
        static constexpr std::size_t short_payload = ib::largest_inline;

        Sender(Rail& rail, const ib::Lane& lane)
            : chain_(rail.chain()), queue_(*lane.queue.handle) {}

        void send_inline(ib::PacketHeader header, Bytes payload, bool signalled) {
            auto& request = chain_.add(queue_, IBV_WR_SEND, IBV_SEND_INLINE | flag(signalled),
                                       sizeof header + payload.size());
            std::byte* const packet = request.inline_data.data();
            request.data.addr = reinterpret_cast<std::uintptr_t>(packet);
            std::memcpy(packet, &header, sizeof header);
            copy_bytes(packet + sizeof header, payload.data(), payload.size());
        }
        void send_now(ib::PacketHeader header, Bytes payload) {
            send_inline(header, payload, false);
            ring();
        }
        void send(const ib::Buffer& buffer, std::uint32_t length, bool signalled) {
            auto& request = chain_.add(queue_, IBV_WR_SEND, flag(signalled), length);
            request.data.addr = reinterpret_cast<std::uintptr_t>(buffer.data);
            request.data.lkey = buffer.key;
        }
        void send_immediate(std::uint32_t value, bool signalled) {
            chain_.add(queue_, IBV_WR_SEND_WITH_IMM, flag(signalled), 0).work.imm_data =
                htobe32(value);
        }
        void read(const ib::Transfer& transfer) { move(IBV_WR_RDMA_READ, transfer); }
        void write(const ib::Transfer& transfer) { move(IBV_WR_RDMA_WRITE, transfer); }
        void ring() { chain_.post(); }

    private:
        static unsigned flag(bool signalled) { return signalled ? IBV_SEND_SIGNALED : 0; }

        void move(ibv_wr_opcode opcode, const ib::Transfer& transfer) {
            auto& request = chain_.add(queue_, opcode, IBV_SEND_SIGNALED, transfer.local.size());
            request.data.addr = reinterpret_cast<std::uintptr_t>(transfer.local.data());
            request.data.lkey = transfer.local_key;
            request.work.wr.rdma = {transfer.remote_address, transfer.remote_key};
        }

        RequestChain& chain_;
        ibv_qp& queue_;
    };
};

}  // namespace godwit::verbs
