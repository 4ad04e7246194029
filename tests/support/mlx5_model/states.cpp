// Queue-pair states, with the attributes that Linux demands and allows for each step.
#include <algorithm>

#include "tests/support/mlx5_model/fabric.hpp"

namespace godwit::mlx5_model {
namespace {

struct Transition {
    Kind kind;
    ibv_qp_state from;
    ibv_qp_state to;
    unsigned required;
    unsigned optional;
};

constexpr unsigned port = IBV_QP_PKEY_INDEX | IBV_QP_PORT;
constexpr unsigned responder = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_MIN_RNR_TIMER;
constexpr unsigned connection = IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC;
constexpr unsigned requester =
    IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC;
constexpr unsigned adjustable = IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER;

constexpr auto transitions = std::to_array<Transition>({
    {Kind::rc, IBV_QPS_RESET, IBV_QPS_INIT, port | IBV_QP_ACCESS_FLAGS, 0},
    {Kind::rc, IBV_QPS_INIT, IBV_QPS_INIT, 0, port | IBV_QP_ACCESS_FLAGS},
    {Kind::rc, IBV_QPS_INIT, IBV_QPS_RTR, responder | connection,
     IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX},
    {Kind::rc, IBV_QPS_RTR, IBV_QPS_RTS, requester, adjustable},
    {Kind::rc, IBV_QPS_RTS, IBV_QPS_RTS, 0, adjustable},
    {Kind::ud, IBV_QPS_RESET, IBV_QPS_INIT, port | IBV_QP_QKEY, 0},
    {Kind::ud, IBV_QPS_INIT, IBV_QPS_RTR, 0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY},
    {Kind::ud, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QP_SQ_PSN, IBV_QP_QKEY},
    {Kind::dci, IBV_QPS_RESET, IBV_QPS_INIT, port, 0},
    {Kind::dci, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QP_PATH_MTU, IBV_QP_PKEY_INDEX | IBV_QP_AV},
    {Kind::dci, IBV_QPS_RTR, IBV_QPS_RTS, requester, IBV_QP_MIN_RNR_TIMER},
    {Kind::dct, IBV_QPS_RESET, IBV_QPS_INIT, port | IBV_QP_ACCESS_FLAGS, 0},
    {Kind::dct, IBV_QPS_INIT, IBV_QPS_RTR, responder, 0},
});

bool allowed(const QueuePair& qp, ibv_qp_state to, unsigned mask) {
    if (to == IBV_QPS_RESET || to == IBV_QPS_ERR) return mask == 0 && qp.kind != Kind::dct;
    return std::ranges::any_of(transitions, [&](const Transition& step) {
        return step.kind == qp.kind && step.from == qp.state && step.to == to &&
               (mask & ~step.optional) == step.required;
    });
}

// Copies the attributes that the mask names.
void merge(ib_uverbs_modify_qp& kept, const ib_uverbs_modify_qp& change) {
    using Attributes = ib_uverbs_modify_qp;
    const auto copy = [&](unsigned flag, auto member) {
        if ((change.attr_mask & flag) != 0) kept.*member = change.*member;
    };
    copy(IBV_QP_AV, &Attributes::dest);
    copy(IBV_QP_QKEY, &Attributes::qkey);
    copy(IBV_QP_RQ_PSN, &Attributes::rq_psn);
    copy(IBV_QP_SQ_PSN, &Attributes::sq_psn);
    copy(IBV_QP_DEST_QPN, &Attributes::dest_qp_num);
    copy(IBV_QP_ACCESS_FLAGS, &Attributes::qp_access_flags);
    copy(IBV_QP_PKEY_INDEX, &Attributes::pkey_index);
    copy(IBV_QP_PORT, &Attributes::port_num);
    copy(IBV_QP_PATH_MTU, &Attributes::path_mtu);
    copy(IBV_QP_MAX_QP_RD_ATOMIC, &Attributes::max_rd_atomic);
    copy(IBV_QP_MAX_DEST_RD_ATOMIC, &Attributes::max_dest_rd_atomic);
    copy(IBV_QP_TIMEOUT, &Attributes::timeout);
    copy(IBV_QP_RETRY_CNT, &Attributes::retry_cnt);
    copy(IBV_QP_RNR_RETRY, &Attributes::rnr_retry);
}

void reset(QueuePair& qp) {
    qp.freed = qp.executed = qp.rung = 0;
    qp.timeouts = qp.refusals = 0;
    qp.late_sends.clear();
    qp.late_receives.clear();
    if (qp.receives && !qp.receives->shared) {
        qp.receives->posted = qp.receives->taken = qp.receives->next = 0;
    }
}

}  // namespace

void enter_error(QueuePair& qp) {
    if (qp.state == IBV_QPS_ERR || qp.kind == Kind::dct) return;
    qp.state = IBV_QPS_ERR;
    qp.next_attempt = {};
    if (qp.receives && qp.receives->shared) {
        qp.context->raise(IBV_EVENT_QP_LAST_WQE_REACHED, qp.user_handle);
    }
}

int modify(Fabric& fabric, QueuePair& qp, const ib_uverbs_modify_qp& change) {
    const auto to = (change.attr_mask & IBV_QP_STATE) != 0
                        ? static_cast<ibv_qp_state>(change.qp_state)
                        : qp.state;
    if (!allowed(qp, to, change.attr_mask & ~(IBV_QP_STATE | IBV_QP_CUR_STATE))) return EINVAL;
    if (to == IBV_QPS_ERR) {
        enter_error(qp);
        return 0;
    }
    ib_uverbs_modify_qp merged = qp.attributes;
    merge(merged, change);
    const bool bad_path =
        (change.attr_mask & IBV_QP_AV) != 0 &&
        (merged.dest.port_num != 1 ||
         (merged.dest.is_global != 0 ? merged.dest.sgid_index != 0 : fabric.options.roce != 0));
    const bool bad_mtu = (change.attr_mask & IBV_QP_PATH_MTU) != 0 &&
                         (merged.path_mtu < IBV_MTU_256 || merged.path_mtu > IBV_MTU_4096);
    if (bad_path || bad_mtu || (to != IBV_QPS_RESET && merged.port_num != 1) ||
        merged.pkey_index != 0 || std::max(merged.max_rd_atomic, merged.max_dest_rd_atomic) > 16) {
        return EINVAL;
    }
    if (to == IBV_QPS_RESET) reset(qp);
    qp.attributes = merged;
    qp.state = to;
    return 0;
}

}  // namespace godwit::mlx5_model
