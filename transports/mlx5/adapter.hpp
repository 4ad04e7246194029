#pragma once

#include <string>

#include "transports/ib/ports.hpp"

namespace godwit::mlx5 {

enum class Mode : std::uint8_t { rc, dc };

// Rejects a port whose device cannot serve `mode`, and adds what else is known of the adapter.
// Creates no verbs object, unless the firmware cannot be asked about DC: then it tries, once.
void check_adapter(ibv_context& device, ib::PortInfo& port, Mode mode);

}  // namespace godwit::mlx5
