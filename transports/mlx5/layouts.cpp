#include "transports/mlx5/layouts.hpp"

#include "transports/ib/verbs.hpp"

namespace godwit::mlx5 {
namespace {

template <class Part>
auto reveal(auto& object, Part mlx5dv_obj::* part, mlx5dv_obj_type type) {
    std::remove_pointer_t<decltype(Part::out)> layout{};
    mlx5dv_obj request{};
    request.*part = {&object, &layout};
    ib::check_verbs(mlx5dv_init_obj(&request, type), "find the rings of a queue",
                    ibv_get_device_name(object.context->device));
    return layout;
}

}  // namespace

mlx5dv_qp layout_of(ibv_qp& queue) { return reveal(queue, &mlx5dv_obj::qp, MLX5DV_OBJ_QP); }
mlx5dv_cq layout_of(ibv_cq& queue) { return reveal(queue, &mlx5dv_obj::cq, MLX5DV_OBJ_CQ); }
mlx5dv_srq layout_of(ibv_srq& queue) { return reveal(queue, &mlx5dv_obj::srq, MLX5DV_OBJ_SRQ); }

mlx5_wqe_av address_vector(ibv_ah& path, std::uint32_t target, std::uint64_t key) {
    mlx5_wqe_av vector = *reveal(path, &mlx5dv_obj::ah, MLX5DV_OBJ_AH).av;
    vector.dqp_dct |= htobe32(target | MLX5_EXTENDED_UD_AV);
    vector.key.dc_key = htobe64(key);
    return vector;
}

}  // namespace godwit::mlx5
