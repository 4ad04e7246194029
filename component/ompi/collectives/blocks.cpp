#include "component/ompi/collectives/blocks.hpp"

namespace godwit::ompi {
namespace {

enum class Flow : std::uint8_t { inward, outward, both };

// Each transfer lives in a stack frame of its own, and all have begun before any is waited for.
template <Flow flow>
void move_from(int distance, Team& team, const Blocks& out, const Blocks& in,
               bool own_is_in_place) {
    const bool is_own = distance == team.size;
    if (is_own && own_is_in_place) return;
    const int to = team.wrapped(team.rank + distance);
    const int from = team.wrapped(team.rank - distance);
    std::unique_ptr<Packer> packer;
    std::unique_ptr<Packer> unpacker;
    const auto outgoing = [&] { return to_buffer(out[to], packer); };
    const auto incoming = [&] { return to_buffer(in[from], unpacker); };
    if (is_own) return team.copy_own(outgoing(), incoming());

    std::optional<Team::Departure> departure;
    std::optional<Team::Arrival> arrival;
    if (flow != Flow::inward) departure.emplace(team, to, outgoing());
    if (flow != Flow::outward) arrival.emplace(team, from, incoming());
    move_from<flow>(distance + 1, team, out, in, own_is_in_place);
    if (arrival) arrival->finish();
    if (departure) departure->finish();
}

}  // namespace

void swap_blocks(Team& team, const Blocks& out, const Blocks& in, bool own_is_in_place) {
    move_from<Flow::both>(1, team, out, in, own_is_in_place);
}

void gather(Team& team, const TypedBuffer& out, const TypedBuffer& first_in, int root) {
    if (team.rank == root) {
        return move_from<Flow::inward>(1, team, {out}, Blocks::in_a_row(first_in),
                                       out.address == MPI_IN_PLACE);
    }
    std::unique_ptr<Packer> packer;
    team.send(root, to_buffer(out, packer));
}

void scatter(Team& team, const TypedBuffer& first_out, const TypedBuffer& in, int root) {
    if (team.rank == root) {
        return move_from<Flow::outward>(1, team, Blocks::in_a_row(first_out), {in},
                                        in.address == MPI_IN_PLACE);
    }
    std::unique_ptr<Packer> unpacker;
    team.receive(root, to_buffer(in, unpacker));
}

}  // namespace godwit::ompi
