#pragma once

#include "transports/ib/connector.hpp"
#include "transports/mlx5/direct_rail.hpp"

namespace godwit::mlx5 {

// The data path of rc_mlx5: a send ring for each connection.
struct RcPath {
    class Rail final : public DirectRail {
    public:
        using DirectRail::DirectRail;

        [[gnu::always_inline]] unsigned poll(ib::CompletionHandler auto& handler) {
            return take_completions(handler,
                                    [](Entry entry) { return std::optional(entry.queue_pair()); });
        }
    };

    class Sender {
    public:
        static constexpr std::size_t short_payload = SendRing::short_payload<Connected>;

        Sender(Rail& rail, const ib::Lane& lane) : ring_(rail.send_ring(*lane.queue.handle)) {}

        [[gnu::always_inline]] void send_inline(ib::PacketHeader header, Bytes payload,
                                                bool signalled) {
            ring_.send_inline(Connected{}, header, payload, signalled);
        }
        [[gnu::always_inline]] void send_now(ib::PacketHeader header, Bytes payload) {
            ring_.send_now(Connected{}, header, payload);
        }
        void send(const ib::Buffer& buffer, std::uint32_t length, bool signalled) {
            ring_.send(Connected{}, buffer, length, signalled);
        }
        void send_immediate(std::uint32_t value, bool signalled) {
            ring_.send_immediate(Connected{}, value, signalled);
        }
        void read(const ib::Transfer& transfer) {
            ring_.move(Connected{}, MLX5_OPCODE_RDMA_READ, transfer);
        }
        void write(const ib::Transfer& transfer) {
            ring_.move(Connected{}, MLX5_OPCODE_RDMA_WRITE, transfer);
        }
        [[gnu::always_inline]] void ring() { ring_.ring(); }

    private:
        SendRing ring_;
    };
};

}  // namespace godwit::mlx5
