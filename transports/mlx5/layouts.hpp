#pragma once

#include <infiniband/mlx5dv.h>

#include <cstdint>

// Where libmlx5 put an object's rings. From then on libmlx5 must not post to it or poll it.
namespace godwit::mlx5 {

mlx5dv_qp layout_of(ibv_qp& queue);
mlx5dv_cq layout_of(ibv_cq& queue);
mlx5dv_srq layout_of(ibv_srq& queue);

// The destination of DC requests.
mlx5_wqe_av address_vector(ibv_ah& path, std::uint32_t target, std::uint64_t key);

}  // namespace godwit::mlx5
