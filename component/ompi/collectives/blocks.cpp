#include "component/ompi/collectives/blocks.hpp"

namespace godwit::ompi {
namespace {

// Each exchange lives in a stack frame of its own, and all have begun before any is waited for.
void swap_from(int distance, Team& team, const Blocks& out, const Blocks& in,
               bool own_is_in_place) {
    const bool is_own = distance == team.size;
    if (is_own && own_is_in_place) return;
    const int to = team.wrapped(team.rank + distance);
    const int from = team.wrapped(team.rank - distance);
    std::unique_ptr<Packer> packer;
    std::unique_ptr<Packer> unpacker;
    const Buffer outgoing = to_buffer(out[to], packer);
    const Buffer incoming = to_buffer(in[from], unpacker);
    if (is_own) return team.copy_own(outgoing, incoming);
    Team::Exchange exchange(team, to, outgoing, from, incoming);
    swap_from(distance + 1, team, out, in, own_is_in_place);
    exchange.finish();
}

}  // namespace

void swap_blocks(Team& team, const Blocks& out, const Blocks& in, bool own_is_in_place) {
    swap_from(1, team, out, in, own_is_in_place);
}

}  // namespace godwit::ompi
