// Writes completion rings, and wakes those who sleep on them.
#include <atomic>

#include "tests/support/mlx5_model/fabric.hpp"

namespace godwit::mlx5_model {
namespace {

constexpr std::uint32_t index_mask = 0xffffff;

// An armed queue reports any entry after the index that software had reached.
void notify(CompletionQueue& cq) {
    const std::uint32_t mark =
        (cq.arming & MLX5_CQ_DB_REQ_NOT_SOL) != 0 ? cq.solicited : cq.produced;
    const std::uint32_t unread = (mark - cq.arming) & index_mask;
    if (!cq.armed || unread == 0 || unread > cq.entries) return;
    cq.armed = false;
    cq.channel->push(bytes_of(ib_uverbs_comp_event_desc{cq.user_handle}));
}

void write_entry(Fabric& fabric, Context& context, CompletionQueue& cq, Completion done) {
    const auto full = [&] { return ((cq.produced - cq.consumed) & index_mask) >= cq.entries; };
    if (full()) cq.consumed = context.read_record(cq.record, 0);
    if (full()) return fabric.violation(context, "completion queue overrun");

    done.entry.op_own |= cq.produced / cq.entries % 2;
    const Address end = cq.ring + Address{cq.produced % cq.entries + 1} * cq.stride;
    const Bytes entry = bytes_of(done.entry);
    if ((done.entry.op_own & MLX5_INLINE_SCATTER_64) != 0)
        context.write_ring(end - cq.stride, done.payload);
    context.write_ring(end - entry.size(), entry.first(entry.size() - 1));
    context.write_ring(end - 1, entry.last(1));  // hands the entry over

    ++cq.produced;
    if (mlx5dv_get_cqe_se(&done.entry) != 0 ||
        mlx5dv_get_cqe_opcode(&done.entry) >= MLX5_CQE_REQ_ERR) {
        cq.solicited = cq.produced;
    }
    notify(cq);
}

}  // namespace

Completion completion_for(const QueuePair& qp, std::uint8_t opcode, std::uint16_t index,
                          Syndrome syndrome) {
    mlx5_err_cqe common{};
    common.srqn = htobe32(qp.user_index);
    common.syndrome = syndrome;
    common.s_wqe_opcode_qpn = htobe32(qp.number);
    common.wqe_counter = htobe16(index);
    common.op_own = opcode << 4;
    Completion done;
    std::memcpy(&done.entry, &common, sizeof common);
    return done;
}

bool write_completions(Fabric& fabric, QueuePair& qp, Clock::time_point due_by) {
    const auto drain = [&](std::deque<Completion>& late, CompletionQueue& cq,
                           std::uint64_t& count) {
        const std::uint64_t before = count;
        for (; !late.empty() && late.front().due <= due_by; late.pop_front(), ++count) {
            if (&late == &qp.late_sends) qp.freed = late.front().frees_up_to;
            write_entry(fabric, *qp.context, cq, late.front());
        }
        return count != before;
    };
    const bool received =
        drain(qp.late_receives, *qp.receive_cq, fabric.statistics.receive_completions);
    return drain(qp.late_sends, *qp.send_cq, fabric.statistics.send_completions) || received;
}

void hear_arming(Context& context) {
    // All queues share this register, so their records tell which were armed.
    const std::atomic_ref doorbell(*reinterpret_cast<std::uint64_t*>(
        context.doorbell_pages.get() + page_offset(MLX5_IB_MMAP_REGULAR_PAGE) + MLX5_CQ_DOORBELL));
    if (doorbell == 0) return;
    doorbell.exchange(0);
    for (const auto& [handle, cq] : context.completion_queues) {
        if (!cq->channel) continue;
        const std::uint32_t arming = context.read_record(cq->record, 1);
        cq->armed |= std::exchange(cq->arming, arming) != arming;
        notify(*cq);
    }
}

}  // namespace godwit::mlx5_model
