#pragma once

#include "component/ompi/collectives/team.hpp"

namespace godwit::ompi {

// In a crowd, the root talks to this many ranks itself. Each then needs only one turn on its core.
inline constexpr int widest_star = 64;

// Each rank forwards the whole message, which suits short ones only.
void broadcast(Team& team, const Buffer& data, int root);

}  // namespace godwit::ompi
