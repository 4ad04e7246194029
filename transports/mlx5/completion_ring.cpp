#include "transports/mlx5/completion_ring.hpp"

namespace godwit::mlx5 {
namespace {

ibv_wc_status status_of(std::uint8_t syndrome) {
    switch (syndrome) {
        case MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR: return IBV_WC_LOC_LEN_ERR;
        case MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR: return IBV_WC_LOC_QP_OP_ERR;
        case MLX5_CQE_SYNDROME_LOCAL_PROT_ERR: return IBV_WC_LOC_PROT_ERR;
        case MLX5_CQE_SYNDROME_WR_FLUSH_ERR: return IBV_WC_WR_FLUSH_ERR;
        case MLX5_CQE_SYNDROME_MW_BIND_ERR: return IBV_WC_MW_BIND_ERR;
        case MLX5_CQE_SYNDROME_BAD_RESP_ERR: return IBV_WC_BAD_RESP_ERR;
        case MLX5_CQE_SYNDROME_LOCAL_ACCESS_ERR: return IBV_WC_LOC_ACCESS_ERR;
        case MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR: return IBV_WC_REM_INV_REQ_ERR;
        case MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR: return IBV_WC_REM_ACCESS_ERR;
        case MLX5_CQE_SYNDROME_REMOTE_OP_ERR: return IBV_WC_REM_OP_ERR;
        case MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR: return IBV_WC_RETRY_EXC_ERR;
        case MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR: return IBV_WC_RNR_RETRY_EXC_ERR;
        case MLX5_CQE_SYNDROME_REMOTE_ABORTED_ERR: return IBV_WC_REM_ABORT_ERR;
        default: return IBV_WC_GENERAL_ERR;
    }
}

mlx5_cqe64* entry_at(const mlx5dv_cq& layout, std::size_t index) {
    std::byte* const end = static_cast<std::byte*>(layout.buf) + (index + 1) * layout.cqe_size;
    return reinterpret_cast<mlx5_cqe64*>(end) - 1;
}

}  // namespace

ib::Fault Entry::fault() const {
    if (opcode() != MLX5_CQE_REQ_ERR && opcode() != MLX5_CQE_RESP_ERR) {
        fail("an mlx5 adapter wrote a completion of the unexpected kind ", opcode(),
             "; set pml_godwit_transports to ^mlx5");
    }
    Bytes bytes = bytes_of(raw_);
    const auto error = godwit::take<mlx5_err_cqe>(bytes);
    return {status_of(error.syndrome), error.vendor_err_synd};
}

CompletionRing::CompletionRing(const mlx5dv_cq& layout)
    : stride_(layout.cqe_size),
      first_(entry_at(layout, 0)),
      last_(entry_at(layout, layout.cqe_cnt - 1)),
      next_(first_),
      record_(layout.dbrec) {
    // libmlx5 marks unwritten entries by their opcode. This way the owner bit alone tells.
    for (std::size_t i = 0; i < layout.cqe_cnt; ++i) mlx5dv_set_cqe_owner(entry_at(layout, i), 1);
}

}  // namespace godwit::mlx5
