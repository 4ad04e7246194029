#pragma once

#include "transports/ib/fabric.hpp"
#include "transports/mlx5/adapter.hpp"

namespace godwit::mlx5 {

// Sends, writes and reads from a port to itself through the direct data path, until every ring has
// wrapped. Fails, saying what went wrong, unless each byte and completion is as it should be.
void self_test(ib::Fabric& fabric, ib::Port& port, Mode mode);

}  // namespace godwit::mlx5
