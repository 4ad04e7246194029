#include "transports/mlx5/adapter.hpp"

#include <map>
#include <mutex>

#include "transports/mlx5/direct_rail.hpp"

namespace godwit::mlx5 {
namespace {

// QUERY_HCA_CAP for the general capabilities in force, as laid out in Linux's mlx5_ifc.h, where
// bits count from the top of the first byte. Nothing if the kernel passes no commands on (DEVX).
std::optional<bool> ask_firmware_about_dc(ibv_context& device) {
    constexpr std::size_t header_bytes = 16;
    constexpr std::size_t dct_bit = 0x21a;
    const std::array<std::uint8_t, header_bytes> query{0x01, 0x00, 0, 0, 0, 0, 0x00, 0x01};
    std::array<std::uint8_t, header_bytes + 4 * KiB> answer{};
    if (mlx5dv_devx_general_cmd(&device, query.data(), query.size(), answer.data(),
                                answer.size()) != 0) {
        return std::nullopt;
    }
    return (answer[header_bytes + dct_bit / 8] & 0x80 >> dct_bit % 8) != 0;
}

bool can_create_initiator(ibv_context& device) {
    const ib::DomainHandle domain(ibv_alloc_pd(&device));
    const ib::CompletionQueueHandle completions(ibv_create_cq(&device, 1, nullptr, nullptr, 0));
    ibv_qp_init_attr wanted{.send_cq = completions.get(),
                            .recv_cq = completions.get(),
                            .cap{.max_send_wr = 1, .max_send_sge = 1},
                            .qp_type = IBV_QPT_DRIVER};
    return domain && completions &&
           ib::QueuePairHandle(create_sender(*domain, wanted, dc_initiator));
}

bool has_dc(ibv_context& device, const std::string& name) {
    if (const std::optional<bool> answer = ask_firmware_about_dc(device)) return *answer;
    static std::mutex mutex;
    static std::map<std::string, bool> tried;
    const std::lock_guard lock(mutex);
    if (!tried.contains(name)) tried[name] = can_create_initiator(device);
    return tried[name];
}

bool has_dma_engine(ibv_context& device) {
    mlx5dv_context facts{.comp_mask = MLX5DV_CONTEXT_MASK_WR_MEMCPY_LENGTH};
    return mlx5dv_query_device(&device, &facts) == 0 && facts.max_wr_memcpy_length != 0;
}

}  // namespace

void check_adapter(ibv_context& device, ib::PortInfo& port, Mode mode) {
    if (!mlx5dv_is_supported(device.device)) {
        port.resource.rejection =
            "not an mlx5 adapter (ConnectX-4 or later); use the verbs transports";
    } else if (mode == Mode::dc && !has_dc(device, port.facts.device)) {
        port.resource.rejection = "the adapter has no DC; use rc_mlx5 or ud_verbs";
    } else {
        port.resource.details.emplace_back("DMA copy engine",
                                           has_dma_engine(device) ? "yes, unused" : "no");
    }
}

}  // namespace godwit::mlx5
