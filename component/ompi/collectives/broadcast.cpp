#include "component/ompi/collectives/broadcast.hpp"

namespace godwit::ompi {

// Ranks are counted from the root. A rank's parent is its number with the lowest digit that is not
// zero cleared. Base 4, because a short send takes a fraction of the time that it travels.
void broadcast(Team& team, const Buffer& data, int root) {
    const int digit_bits = std::countr_zero<unsigned>(team.is_crowded ? widest_star : 4);
    const auto rank_at = [&](int place) { return team.wrapped(place + root); };
    const int place = team.wrapped(team.rank - root);

    int zeros = 0;
    while (1 << zeros < team.size && place % (1U << (zeros + digit_bits)) == 0) zeros += digit_bits;
    if (place != 0) team.receive(rank_at(place & -(1 << (zeros + digit_bits))), data);

    for (; zeros > 0; zeros -= digit_bits) {
        const int step = 1 << (zeros - digit_bits);
        const int end = std::min(place + (1 << zeros), team.size);
        for (int child = place + step; child < end; child += step) team.send(rank_at(child), data);
    }
}

}  // namespace godwit::ompi
