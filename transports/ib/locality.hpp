#pragma once

#include <infiniband/verbs.h>

#include <optional>

namespace godwit::ib {

inline constexpr unsigned local_distance = 10;

// The NUMA distance from the calling thread's cores to a device: 10 if it is local. Nothing if the
// system does not say.
std::optional<unsigned> distance_to(ibv_device& device);

}  // namespace godwit::ib
