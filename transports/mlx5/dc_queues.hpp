#pragma once

#include "transports/ib/queue_pair.hpp"

// Both ends of DC fix a port, a GID and an MTU, but no peer.
namespace godwit::mlx5 {

// Ready to receive from any initiator that knows `key`.
ib::QueuePairHandle create_target(const ib::Port& port, const ib::Path& path, ibv_cq& completions,
                                  ibv_srq& receives, std::uint64_t key);

// Takes a new initiator all the way to ready-to-send.
void start_initiator(ibv_qp& queue, const ib::Port& port, const ib::Path& path);

}  // namespace godwit::mlx5
