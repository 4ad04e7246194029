#pragma once

#include "component/ompi/collectives/team.hpp"

// The brackets of a sum depend on nothing but the number of ranks: not on the count, the root or
// the algorithm.

namespace godwit::ompi {

// A commutative operation on a datatype without gaps, in the host's memory.
struct Reduction {
    const void* input;
    void* result;  // may be the input
    std::size_t count;
    ompi_datatype_t* type;
    ompi_op_t* operation;
};

// All ranks get the same bits.
void all_reduce(Team& team, const Reduction& reduction);
// Each rank forwards a whole vector, which suits short ones only. Only the root needs a result.
void reduce(Team& team, const Reduction& reduction, int root);
// Each rank gets its share of the result, and sends to every other at once, so this suits small
// teams only. `shares` takes the place of the count.
void reduce_scatter(Team& team, const Reduction& reduction, std::span<const int> shares);

void barrier(Team& team);

}  // namespace godwit::ompi
