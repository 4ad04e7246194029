#include "transports/mlx5/direct_rail.hpp"

#include "transports/mlx5/layouts.hpp"

namespace godwit::mlx5 {

ibv_qp* create_sender(ibv_pd& domain, ibv_qp_init_attr& wanted, mlx5dv_qp_init_attr special) {
    // Naming the operations keeps libmlx5 from leaving room for longer requests in the ring.
    ibv_qp_init_attr_ex extended{
        .send_cq = wanted.send_cq,
        .recv_cq = wanted.recv_cq,
        .srq = wanted.srq,
        .cap = wanted.cap,
        .qp_type = wanted.qp_type,
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
        .pd = &domain,
        .send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM |
                          IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_RDMA_WRITE};
    ibv_qp* queue = mlx5dv_create_qp(domain.context, &extended, &special);
    wanted.cap = extended.cap;
    return queue;
}

DirectRail::DirectRail(ib::Device& device, ib::Counters& counters, RingSizes most)
    : Rail(device, counters,
           device.create_completion_queue(std::min(most.completions, completion_entries(device)))),
      completions_(layout_of(completion_queue())),
      receives_(layout_of(receive_queue())),
      doorbell_{counters.doorbells},
      most_requests_(most.requests),
      thread_domain_(nullptr, ibv_dealloc_td) {
    ibv_td_init_attr plain{};
    thread_domain_.reset(ib::created(ibv_alloc_td(&device.context(), &plain),
                                     "reserve a doorbell register", device.name()));
    ibv_parent_domain_init_attr parts{.pd = &device.domain(), .td = thread_domain_.get()};
    domain_.reset(ib::created(ibv_alloc_parent_domain(&device.context(), &parts),
                              "create a parent domain", device.name()));
}

ibv_qp* DirectRail::create(ibv_qp_init_attr& wanted) {
    wanted.cap.max_send_wr = std::min(wanted.cap.max_send_wr, most_requests_);
    return create_sender(*domain_, wanted,
                         wanted.qp_type == IBV_QPT_DRIVER ? dc_initiator : mlx5dv_qp_init_attr{});
}

SendRing DirectRail::send_ring(ibv_qp& queue) {
    return {layout_of(queue), queue.qp_num, doorbell_};
}

void DirectRail::end_batch() {
    release();
    batch_left_ = repost_batch();
}

void DirectRail::release() {
    use_before_release();
    completions_.release();
    receives_.release();
}

void DirectRail::post_receives(ib::BufferStack& buffers) {
    while (const ib::Buffer* buffer = buffers.pop()) receives_.add(*buffer, ib::rail_buffer_bytes);
    end_batch();
}

}  // namespace godwit::mlx5
