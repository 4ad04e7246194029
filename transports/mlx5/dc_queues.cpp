#include "transports/mlx5/dc_queues.hpp"

#include <infiniband/mlx5dv.h>

namespace godwit::mlx5 {
namespace {

void take_path(ibv_qp& queue, const ib::Port& port, const ib::Path& path, int mask) {
    ib::move_to(IBV_QPS_RTR, queue, port,
                {.path_mtu = static_cast<ibv_mtu>(path.mtu),
                 .ah_attr = port.attributes(path),
                 .min_rnr_timer = ib::receiver_not_ready_delay},
                mask | IBV_QP_AV | IBV_QP_PATH_MTU);
}

}  // namespace

ib::QueuePairHandle create_target(const ib::Port& port, const ib::Path& path, ibv_cq& completions,
                                  ibv_srq& receives, std::uint64_t key) {
    ibv_qp_init_attr_ex wanted{.send_cq = &completions,
                               .recv_cq = &completions,
                               .srq = &receives,
                               .qp_type = IBV_QPT_DRIVER,
                               .comp_mask = IBV_QP_INIT_ATTR_PD,
                               .pd = &port.device().domain()};
    mlx5dv_qp_init_attr special{.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC,
                                .dc_init_attr{.dc_type = MLX5DV_DCTYPE_DCT, .dct_access_key = key}};
    ib::QueuePairHandle queue(
        ib::created(mlx5dv_create_qp(&port.device().context(), &wanted, &special),
                    "create a DC target", port.name()));
    ib::open_to_peers(*queue, port);
    take_path(*queue, port, path, IBV_QP_MIN_RNR_TIMER);
    return queue;
}

void start_initiator(ibv_qp& queue, const ib::Port& port, const ib::Path& path) {
    ib::bind_to_port(queue, port, {}, 0);
    take_path(queue, port, path, 0);
    ib::start_sending(queue, port, 0, ib::read_depth(port.device()));
}

}  // namespace godwit::mlx5
