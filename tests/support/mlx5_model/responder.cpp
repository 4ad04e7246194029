// Puts packets into posted receives.
#include <algorithm>

#include "tests/support/mlx5_model/fabric.hpp"

namespace godwit::mlx5_model {
namespace {

struct Receive {
    std::uint16_t index = 0;
    std::vector<Piece> pieces;
    std::size_t room = 0;
    bool bad_key = false;
};

std::uint16_t available(const ReceiveQueue& queue) { return queue.posted - queue.taken; }

std::optional<Receive> take_receive(Fabric& fabric, QueuePair& qp) {
    if (!qp.receives) return std::nullopt;
    ReceiveQueue& queue = *qp.receives;
    Context& context = *qp.context;
    if (available(queue) <= queue.limit)
        queue.posted = context.read_record(queue.record, MLX5_RCV_DBR);
    // The last entry of a list is never posted, since its link is not final.
    if (available(queue) > queue.entries - (queue.shared ? 1 : 0) || queue.next >= queue.entries) {
        fabric.violation(context, "receive queue overrun, or a link that leaves the queue");
    }
    if (available(queue) == 0 || context.gone) return std::nullopt;

    Blob entry(queue.stride);
    context.read_ring(queue.ring + Address{queue.next} * queue.stride, entry);
    Bytes rest = entry;
    Receive result{queue.shared ? queue.next : queue.taken};
    ++queue.taken;
    queue.next = queue.shared ? be16toh(take<mlx5_wqe_srq_next_seg>(rest).next_wqe_index)
                              : queue.taken % queue.entries;
    if (available(queue) < queue.limit) {
        queue.limit = 0;
        context.raise(IBV_EVENT_SRQ_LIMIT_REACHED, queue.user_handle);
    }
    while (!rest.empty()) {
        const auto pointer = take<mlx5_wqe_data_seg>(rest);
        if (be32toh(pointer.lkey) == MLX5_INVALID_LKEY) break;
        const auto piece = context.translate(queue.domain.get(), be32toh(pointer.lkey),
                                             {be64toh(pointer.addr), be32toh(pointer.byte_count)},
                                             IBV_ACCESS_LOCAL_WRITE);
        if (!piece) {
            // An adapter checks only the pointers that it uses.
            result.bad_key = true;
            break;
        }
        result.pieces.push_back(*piece);
        result.room += piece->length;
    }
    return result;
}

// A datagram lands behind room for its routing header.
Blob with_routing_header(const QueuePair& qp, const Packet& packet) {
    ibv_grh header{};
    if (packet.global) {
        header.version_tclass_flow = htobe32(6U << 28);
        header.paylen = htobe16(packet.length);
        header.next_hdr = 0x1b;
        std::ranges::copy(gid_of(packet.sender.context->origin.device), header.sgid.raw);
        std::ranges::copy(gid_of(qp.context->origin.device), header.dgid.raw);
    }
    Blob bytes;
    bytes.append_range(bytes_of(header));
    bytes.append_range(packet.payload);
    return bytes;
}

// Short payloads may travel in the completion, over the fields that name the sender.
bool scatter_to_completion(Fabric& fabric, const QueuePair& qp, Bytes payload, Completion& done) {
    const std::size_t room = qp.receive_cq->stride / 2;
    if (!qp.scatters || payload.empty() || payload.size() > room ||
        (fabric.options.erratic_scatter != 0 && fabric.chance(50))) {
        return false;
    }
    const bool fits_entry = payload.size() <= sizeof done.entry / 2;
    std::ranges::copy(payload,
                      fits_entry ? reinterpret_cast<std::byte*>(&done.entry) : done.payload.data());
    done.entry.op_own |= fits_entry ? MLX5_INLINE_SCATTER_32 : MLX5_INLINE_SCATTER_64;
    return true;
}

void fail_receive(QueuePair& qp, const Receive& slot, Syndrome syndrome) {
    qp.late_receives.push_back(completion_for(qp, MLX5_CQE_RESP_ERR, slot.index, syndrome));
    enter_error(qp);
}

}  // namespace

bool scatter(Context& context, const std::vector<Piece>& pieces, Bytes data) {
    for (const Piece& piece : pieces) {
        if (!context.write(piece.address, take_bytes(data, std::min(piece.length, data.size()))))
            return false;
    }
    return true;
}

std::optional<Syndrome> receive(Fabric& fabric, QueuePair& qp, const Packet& packet) {
    const auto slot = take_receive(fabric, qp);
    if (!slot) return std::nullopt;
    const Blob datagram = qp.kind == Kind::ud ? with_routing_header(qp, packet) : Blob();
    const Bytes payload = qp.kind == Kind::ud ? datagram : packet.payload;
    if (payload.size() > slot->room && !slot->bad_key) {
        fail_receive(qp, *slot, MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR);
        return MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR;
    }

    Completion done = completion_for(qp, packet.opcode, slot->index, 0);
    mlx5_cqe64& entry = done.entry;
    entry.byte_cnt = htobe32(qp.kind == Kind::ud ? payload.size() : packet.length);
    entry.imm_inval_pkey = packet.opcode == MLX5_CQE_RESP_SEND ? 0 : packet.immediate;
    entry.flags_rqpn = htobe32((packet.global ? 1U << 28 : 0) | packet.sender.number);
    entry.slid =
        htobe16(fabric.options.roce != 0 ? 0 : lid_of(packet.sender.context->origin.device));
    entry.op_own |= packet.solicited ? 2 : 0;
    if (payload.size() > slot->room || (!scatter_to_completion(fabric, qp, payload, done) &&
                                        !scatter(*qp.context, slot->pieces, payload))) {
        fail_receive(qp, *slot, MLX5_CQE_SYNDROME_LOCAL_PROT_ERR);
        return MLX5_CQE_SYNDROME_REMOTE_OP_ERR;
    }
    done.due = fabric.late();
    qp.late_receives.push_back(done);
    write_completions(fabric, qp, fabric.now);
    return 0;
}

void flush_receives(Fabric& fabric, QueuePair& qp) {
    if (!qp.receives || qp.receives->shared) return;
    while (const auto slot = take_receive(fabric, qp)) {
        fail_receive(qp, *slot, MLX5_CQE_SYNDROME_WR_FLUSH_ERR);
    }
}

}  // namespace godwit::mlx5_model
