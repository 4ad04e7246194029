#include "transports/ib/queue_pair.hpp"

#include <algorithm>

namespace godwit::ib {

void move_to(ibv_qp_state state, ibv_qp& queue, const Port& port, ibv_qp_attr attributes,
             int mask) {
    attributes.qp_state = state;
    int error = ETIMEDOUT;
    for (int attempt = 0; attempt < address_lookups && error == ETIMEDOUT; ++attempt) {
        error = ibv_modify_qp(&queue, &attributes, mask | IBV_QP_STATE);
    }
    check_verbs(error, "set up a queue pair", port.name());
}

void bind_to_port(ibv_qp& queue, const Port& port, ibv_qp_attr attributes, int mask) {
    attributes.pkey_index = port.info().pkey_index;
    attributes.port_num = port.info().facts.number;
    move_to(IBV_QPS_INIT, queue, port, attributes, mask | IBV_QP_PKEY_INDEX | IBV_QP_PORT);
}

QueuePair create_queue_pair(const Port& port, ibv_qp_init_attr wanted,
                            const CreateQueuePair& create) {
    const auto deepest = static_cast<std::uint32_t>(port.device().limits().max_qp_wr);
    wanted.cap.max_send_wr = std::min(wanted.cap.max_send_wr, deepest);
    wanted.cap.max_send_sge = 1;
    const std::uint32_t allowed = port.settings().max_inline;
    for (std::uint32_t size = allowed;; size = size < 16 ? 0 : size / 2) {
        ibv_qp_init_attr granted = wanted;
        granted.cap.max_inline_data = size;
        if (ibv_qp* queue = create(granted)) {
            return {QueuePairHandle(queue),
                    std::min(granted.cap.max_send_wr, wanted.cap.max_send_wr),
                    std::min(granted.cap.max_inline_data, allowed)};
        }
        if (size == 0) fail_verbs("create a queue pair", port.name(), errno);
    }
}

std::uint8_t ack_timeout_exponent(Milliseconds peer_timeout) {
    constexpr std::chrono::nanoseconds unit(4096);
    constexpr int worst_case = 4 * (transport_retries + 1);
    std::uint8_t exponent = 20;
    while (exponent > 8 &&
           std::chrono::ceil<Milliseconds>(unit * worst_case * (1 << exponent)) > peer_timeout) {
        --exponent;
    }
    return exponent;
}

std::uint8_t read_depth(const Device& device) {
    const ibv_device_attr& limits = device.limits();
    return static_cast<std::uint8_t>(
        std::min({limits.max_qp_rd_atom, limits.max_qp_init_rd_atom, 16}));
}

void open_to_peers(ibv_qp& queue, const Port& port) {
    bind_to_port(queue, port, {.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE},
                 IBV_QP_ACCESS_FLAGS);
}

void start_sending(ibv_qp& queue, const Port& port, std::uint32_t first_psn, std::uint8_t reads) {
    move_to(IBV_QPS_RTS, queue, port,
            {.sq_psn = first_psn,
             .max_rd_atomic = reads,
             .timeout = ack_timeout_exponent(port.settings().peer_timeout),
             .retry_cnt = transport_retries,
             .rnr_retry = retry_for_ever},
            IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                IBV_QP_RNR_RETRY);
}

void connect_reliable(ibv_qp& queue, const Port& port, const RemoteQueuePair& remote) {
    open_to_peers(queue, port);
    move_to(IBV_QPS_RTR, queue, port,
            {.path_mtu = static_cast<ibv_mtu>(remote.path.mtu),
             .rq_psn = remote.first_psn,
             .dest_qp_num = remote.number,
             .ah_attr = port.attributes(remote.path),
             .max_dest_rd_atomic = remote.reads,
             .min_rnr_timer = receiver_not_ready_delay},
            IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    start_sending(queue, port, remote.first_psn, remote.reads);
}

void start_datagram(ibv_qp& queue, const Port& port, std::uint32_t key) {
    bind_to_port(queue, port, {.qkey = key}, IBV_QP_QKEY);
    move_to(IBV_QPS_RTR, queue, port, {}, 0);
    move_to(IBV_QPS_RTS, queue, port, {}, IBV_QP_SQ_PSN);
}

}  // namespace godwit::ib
