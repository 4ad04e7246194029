#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace godwit::mlx5_model {

// Each is explained in options.cpp.
struct Options {
    static constexpr std::uint64_t never = UINT64_MAX;

    std::uint64_t devices = 1;
    std::uint64_t roce = 0;
    std::uint64_t rings = 32768;
    std::uint64_t send_blocks = never;
    std::uint64_t no_dc = 0;
    std::uint64_t no_devx = 0;
    std::uint64_t dma_engine = 0;
    std::uint64_t no_inline = 0;
    std::uint64_t no_blueflame = 0;
    std::uint64_t late = 0;
    std::uint64_t erratic_scatter = 0;
    std::uint64_t ud_loss = 0;
    std::uint64_t seed = 1;
    std::uint64_t fail_after = never;
    std::uint64_t link_down_after = never;
    std::uint64_t lose_direct = 0;
    std::uint64_t garble_direct = 0;
    std::uint64_t faulty_rank = never;
    std::uint64_t hold = 0;
    std::uint64_t forgive = 0;
    std::uint64_t statistics = 0;
    std::uint64_t trace = 0;

    // Takes words such as "--no-dc --rings=16", and fails on any other.
    void apply(const std::string& words);
    static std::string usage();
};

}  // namespace godwit::mlx5_model
