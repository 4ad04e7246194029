// Executes send rings.
#include <algorithm>
#include <iostream>

#include "tests/support/mlx5_model/fabric.hpp"

namespace godwit::mlx5_model {
namespace {

constexpr std::uint32_t number_mask = 0xffffff;  // of queue pairs and packet sequence numbers
constexpr unsigned endless_rnr_retry = 7;
constexpr auto rnr_pause = std::chrono::microseconds(100);

// One attempt at the oldest request of a queue pair.
class Attempt {
public:
    Attempt(Fabric& fabric, QueuePair& qp) : fabric_(fabric), qp_(qp), context_(*qp.context) {}

    // False if the request must wait.
    bool run() {
        if (const char* fault = parse()) {
            fabric_.violation(context_, concat(fault, " (request ", qp_.executed, ")"));
            return false;
        }
        const std::optional<Syndrome> outcome = perform();
        if (outcome) finish(*outcome);
        return outcome.has_value();
    }

private:
    bool is_read() const { return opcode_ == MLX5_OPCODE_RDMA_READ; }
    bool is_send() const { return opcode_ == MLX5_OPCODE_SEND || opcode_ == MLX5_OPCODE_SEND_IMM; }
    bool is_rdma() const {
        return is_read() || opcode_ == MLX5_OPCODE_RDMA_WRITE ||
               opcode_ == MLX5_OPCODE_RDMA_WRITE_IMM;
    }

    // These give what is wrong with the request, or null.
    const char* parse() {
        const std::size_t length = fetch_request(qp_, qp_.executed, bytes_);
        if (length == 0) return "a request of no units";
        Bytes rest = std::span(bytes_).first(length);
        control_ = take<mlx5_wqe_ctrl_seg>(rest);
        opcode_ = be32toh(control_.opmod_idx_opcode) & 0xff;
        blocks_ = round_up(length, block_bytes) / block_bytes;
        if (be32toh(control_.qpn_ds) >> 8 != qp_.number) return "wrong queue pair number";
        if (be32toh(control_.opmod_idx_opcode) >> 8 != qp_.executed) return "wrong block index";
        if (blocks_ > static_cast<std::uint16_t>(qp_.rung - qp_.executed))
            return "a request that ends after its record";
        if (opcode_ == MLX5_OPCODE_NOP) return nullptr;
        if (!is_send() && (!is_rdma() || qp_.kind == Kind::ud)) return "unknown opcode";
        try {
            parse_destination(rest);
            if (is_rdma()) remote_ = take<mlx5_wqe_raddr_seg>(rest);
            return parse_data(rest);
        } catch (const Error&) {
            return "the unit count is too small for the request";
        }
    }

    void parse_destination(Bytes& rest) {
        const auto gid_in = [](const auto& raw) { return std::to_array(raw); };
        if (qp_.kind == Kind::rc) {
            const ib_uverbs_qp_dest& destination = qp_.attributes.dest;
            path_.lid = destination.dlid;
            if (destination.is_global != 0) path_.gid = gid_in(destination.dgid);
            target_number_ = qp_.attributes.dest_qp_num;
            return;
        }
        std::memcpy(&vector_, take_bytes(rest, unit_bytes).data(), unit_bytes);
        if ((be32toh(vector_.dqp_dct) & MLX5_EXTENDED_UD_AV) != 0) {
            const Bytes extension = take_bytes(rest, sizeof vector_ - unit_bytes);
            std::ranges::copy(extension, reinterpret_cast<std::byte*>(&vector_) + unit_bytes);
            // libmlx5 sets one bit for InfiniBand and another for RoCE.
            if (be32toh(vector_.grh_gid_fl) >> 30 != 0 || fabric_.options.roce != 0) {
                path_.gid = gid_in(vector_.rgid);
            }
        }
        path_.lid = be16toh(vector_.rlid);
        target_number_ = be32toh(vector_.dqp_dct) & number_mask;
    }

    const char* parse_data(Bytes rest) {
        if (Bytes data = rest; !data.empty()) {
            if (const auto count = be32toh(take<__be32>(data)); (count & MLX5_INLINE_SEG) != 0) {
                inline_ = take_bytes(data, count & ~MLX5_INLINE_SEG);
                length_ = inline_.size();
                if (is_read()) return "inline data in a read";
                if (fabric_.options.no_inline != 0) return "inline data, though none was granted";
                rest = rest.subspan(round_up(sizeof count + length_, unit_bytes));
            }
        }
        while (!rest.empty()) {
            const auto pointer = take<mlx5_wqe_data_seg>(rest);
            const Piece named{be64toh(pointer.addr), be32toh(pointer.byte_count)};
            if (named.length == 0) return "a pointer of length 0, which means 2 GiB";
            const auto piece = context_.translate(qp_.domain.get(), be32toh(pointer.lkey), named,
                                                  is_read() ? IBV_ACCESS_LOCAL_WRITE : 0);
            bad_key_ |= !piece;
            pieces_.push_back(piece.value_or(named));
            length_ += named.length;
        }
        return nullptr;
    }

    // The queue pair that would accept the packet.
    QueuePair* find_target() const {
        const auto found = fabric_.queue_pairs.find(target_number_);
        QueuePair* target =
            found == fabric_.queue_pairs.end() ? nullptr : found->second.lock().get();
        if (target == nullptr || target->context->gone || fabric_.link_down) return nullptr;
        const int device = target->context->origin.device;
        const bool routed =
            fabric_.options.roce != 0 ? path_.gid.has_value() : path_.lid == lid_of(device);
        if (!routed || (path_.gid && *path_.gid != gid_of(device))) return nullptr;
        if (target->state != IBV_QPS_RTR && target->state != IBV_QPS_RTS) return nullptr;
        const ib_uverbs_modify_qp& theirs = target->attributes;
        bool accepts = false;
        if (qp_.kind == Kind::rc) {
            accepts = target->kind == Kind::rc && theirs.dest_qp_num == qp_.number &&
                      theirs.path_mtu == qp_.attributes.path_mtu &&
                      ((theirs.rq_psn ^ qp_.attributes.sq_psn) & number_mask) == 0;
        } else if (qp_.kind == Kind::ud) {
            // A key with the top bit set stands for the sender's own.
            const std::uint32_t key = be32toh(vector_.key.qkey.qkey);
            accepts = target->kind == Kind::ud &&
                      theirs.qkey == (key >> 31 != 0 ? qp_.attributes.qkey : key);
        } else {
            accepts = target->kind == Kind::dct && target->dc_key == be64toh(vector_.key.dc_key);
        }
        return accepts ? target : nullptr;
    }

    std::optional<Syndrome> perform() {
        if (qp_.state == IBV_QPS_ERR) return MLX5_CQE_SYNDROME_WR_FLUSH_ERR;
        if (opcode_ == MLX5_OPCODE_NOP) return 0;
        if (bad_key_) return MLX5_CQE_SYNDROME_LOCAL_PROT_ERR;
        if (length_ > (qp_.kind == Kind::ud ? mtu_bytes : max_message_bytes)) {
            return MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR;
        }
        QueuePair* target = find_target();
        if (qp_.kind == Kind::ud) {
            if (target != nullptr && !fabric_.chance(fabric_.options.ud_loss)) send(*target);
            return 0;
        }
        if (fabric_.statistics.requests >= fabric_.options.fail_after) {
            fabric_.options.fail_after = Options::never;
            return MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR;
        }
        if (target == nullptr) return time_out();
        const std::optional<Syndrome> outcome = is_send() ? send(*target) : move(*target);
        if (target->context->gone) return time_out();
        if (!outcome) return be_refused();
        if (qp_.kind == Kind::rc) target->attributes.rq_psn = ++qp_.attributes.sq_psn;
        return outcome;
    }

    std::optional<Syndrome> time_out() {
        if (qp_.attributes.timeout != 0 && qp_.timeouts++ > qp_.attributes.retry_cnt) {
            return MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR;
        }
        qp_.next_attempt =
            fabric_.now + std::chrono::nanoseconds(4096LL << (qp_.attributes.timeout & 31));
        return std::nullopt;
    }

    std::optional<Syndrome> be_refused() {
        fabric_.statistics.receiver_not_ready += qp_.refusals == 0 ? 1 : 0;
        if (qp_.refusals++ >= qp_.attributes.rnr_retry &&
            qp_.attributes.rnr_retry != endless_rnr_retry) {
            return MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR;
        }
        qp_.next_attempt = fabric_.now + rnr_pause;
        return std::nullopt;
    }

    // Scratch space for the payload, kept because fresh pages cost more than the copy.
    MutableBytes staging() const {
        static Blob buffer;
        buffer.resize(std::max(buffer.size(), length_));
        return std::span(buffer).first(length_);
    }

    std::optional<Bytes> gather() {
        const MutableBytes data = staging();
        std::ranges::copy(inline_, data.begin());
        std::size_t offset = inline_.size();
        for (const Piece& piece : pieces_) {
            if (!context_.read(piece.address, data.subspan(offset, piece.length)))
                return std::nullopt;
            offset += piece.length;
        }
        if (fabric_.options.garble_direct != 0 && fabric_.faulty(qp_) && !data.empty()) {
            data.back() ^= std::byte{1};
        }
        return data;
    }

    std::optional<Syndrome> notify(QueuePair& target, std::uint8_t opcode, Bytes payload) {
        return receive(fabric_, target,
                       {qp_, opcode, payload, static_cast<std::uint32_t>(length_), control_.imm,
                        (control_.fm_ce_se & MLX5_WQE_CTRL_SOLICITED) != 0, path_.gid.has_value()});
    }

    std::optional<Syndrome> send(QueuePair& target) {
        const auto data = gather();
        if (!data) return MLX5_CQE_SYNDROME_LOCAL_PROT_ERR;
        return notify(target,
                      opcode_ == MLX5_OPCODE_SEND ? MLX5_CQE_RESP_SEND : MLX5_CQE_RESP_SEND_IMM,
                      *data);
    }

    static Syndrome deny(QueuePair& target) {
        if (target.kind == Kind::rc)
            target.context->raise(IBV_EVENT_QP_ACCESS_ERR, target.user_handle);
        enter_error(target);
        return MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR;
    }

    std::optional<Syndrome> move(QueuePair& target) {
        const std::uint32_t access = is_read() ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
        if (is_read() && (qp_.attributes.max_rd_atomic == 0 ||
                          (target.kind == Kind::rc && target.attributes.max_dest_rd_atomic == 0))) {
            return MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR;
        }
        if ((target.attributes.qp_access_flags & access) == 0) return deny(target);
        // No key is needed for no bytes.
        const auto far = length_ == 0
                             ? Piece{}
                             : target.context->translate(target.domain.get(), be32toh(remote_.rkey),
                                                         {be64toh(remote_.raddr), length_}, access);
        if (!far) return deny(target);
        if (is_read()) {
            if (!target.context->read(far->address, staging())) return deny(target);
            return scatter(context_, pieces_, staging()) ? 0 : MLX5_CQE_SYNDROME_LOCAL_PROT_ERR;
        }
        const auto data = gather();
        if (!data) return MLX5_CQE_SYNDROME_LOCAL_PROT_ERR;
        if (!target.context->write(far->address, *data)) return deny(target);
        if (opcode_ == MLX5_OPCODE_RDMA_WRITE) return 0;
        return notify(target, MLX5_CQE_RESP_WR_IMM, {});
    }

    void finish(Syndrome syndrome) {
        if (fabric_.options.trace != 0) {
            std::cerr << concat("mlx5 model: queue pair ", qp_.number, " to ", target_number_,
                                " request ", qp_.executed, " opcode ", +opcode_, " length ",
                                length_, " syndrome ", +syndrome, '\n');
        }
        const std::uint16_t index = std::exchange(qp_.executed, qp_.executed + blocks_);
        ++fabric_.statistics.requests;
        qp_.timeouts = qp_.refusals = 0;
        qp_.next_attempt = fabric_.late();
        if (syndrome == 0 && (control_.fm_ce_se & MLX5_WQE_CTRL_CQ_UPDATE) == 0) return;

        Completion done =
            completion_for(qp_, syndrome != 0 ? MLX5_CQE_REQ_ERR : MLX5_CQE_REQ, index, syndrome);
        done.entry.sop_drop_qpn |= htobe32(opcode_ << 24);
        if (syndrome == 0 && is_read()) done.entry.byte_cnt = htobe32(length_);
        done.frees_up_to = qp_.executed;
        done.due = fabric_.late();
        qp_.late_sends.push_back(done);
        if (syndrome != 0) enter_error(qp_);
    }

    Fabric& fabric_;
    QueuePair& qp_;
    Context& context_;

    RequestBytes bytes_{};
    mlx5_wqe_ctrl_seg control_{};
    std::uint8_t opcode_ = 0;
    std::uint16_t blocks_ = 0;
    mlx5_wqe_av vector_{};
    Path path_;
    std::uint32_t target_number_ = 0;
    mlx5_wqe_raddr_seg remote_{};
    Bytes inline_;
    std::vector<Piece> pieces_;
    std::size_t length_ = 0;
    bool bad_key_ = false;
};

}  // namespace

bool execute_requests(Fabric& fabric, QueuePair& qp) {
    bool worked = false;
    while (qp.executed != qp.rung && qp.next_attempt <= fabric.now && !qp.context->gone &&
           Attempt(fabric, qp).run()) {
        worked = true;
    }
    return worked;
}

}  // namespace godwit::mlx5_model
