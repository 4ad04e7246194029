#pragma once

#include "transports/mlx5/completion_ring.hpp"
#include "transports/mlx5/receive_ring.hpp"
#include "transports/mlx5/send_ring.hpp"

namespace godwit::mlx5 {

struct RingSizes {
    std::uint32_t completions = UINT32_MAX;
    std::uint32_t requests = UINT32_MAX;
};

// As mlx5dv_create_qp, for a queue pair that sends, reads and writes.
ibv_qp* create_sender(ibv_pd& domain, ibv_qp_init_attr& wanted, mlx5dv_qp_init_attr special = {});
inline constexpr mlx5dv_qp_init_attr dc_initiator{.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC,
                                                  .dc_init_attr{.dc_type = MLX5DV_DCTYPE_DCI}};

// What the RC and DC data paths share: the receiving side, and a doorbell register of their own.
class DirectRail : public ib::Rail {
public:
    // `most` makes rings smaller than usual, so that they wrap sooner.
    DirectRail(ib::Device& device, ib::Counters& counters, RingSizes most = {});

    ibv_qp* create(ibv_qp_init_attr& wanted) override;
    SendRing send_ring(ibv_qp& queue);

protected:
    // `identify` takes the completion of a request, and gives the number by which the handler knows
    // its queue, or nothing if the handler did not post it.
    [[gnu::always_inline]] unsigned take_completions(ib::CompletionHandler auto& handler,
                                                     auto identify) {
        unsigned count = 0;
        for (bool patient = true; patient && completions_.ready();) {
            const Entry entry = completions_.take();
            ++count;
            ++counters().completions;
            if (entry.opcode() == MLX5_CQE_RESP_SEND) [[likely]] {
                patient = handler.on_packet(entry.packet(receives_.recycle(entry.index())));
            } else {
                report(entry, handler, identify);
            }
            if (--batch_left_ == 0) [[unlikely]] {
                end_batch();
                break;
            }
        }
        return count;
    }

private:
    // Only packets wait for the end of a batch. Each holds back its buffer along with its
    // completion, so the completion queue needs no room for them beyond one entry for each buffer.
    [[gnu::noinline]] void report(Entry entry, ib::CompletionHandler auto& handler, auto identify) {
        if (entry.opcode() == MLX5_CQE_REQ) {
            if (const auto queue = identify(entry)) handler.on_sent(*queue);
        } else if (entry.opcode() == MLX5_CQE_RESP_SEND_IMM) {
            receives_.recycle(entry.index());
            handler.on_immediate(entry.immediate());
        } else if (const ib::Fault fault = entry.fault(); entry.opcode() == MLX5_CQE_REQ_ERR) {
            if (const auto queue = identify(entry)) handler.on_error(*queue, fault);
        } else {
            receives_.recycle(entry.index());
            handler.on_error(entry.queue_pair(), fault);
        }
        release();
    }

    void end_batch();
    void release();
    void post_receives(ib::BufferStack& buffers) override;

    CompletionRing completions_;
    ReceiveRing receives_;
    std::size_t batch_left_ = 1;  // completions until the next release, which also ends a poll
    Doorbell doorbell_;
    std::uint32_t most_requests_;
    // Other queue pairs share registers under a lock that libmlx5 keeps to itself.
    std::unique_ptr<ibv_td, int (*)(ibv_td*)> thread_domain_;
    ib::DomainHandle domain_;
};

}  // namespace godwit::mlx5
