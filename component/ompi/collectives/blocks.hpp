#pragma once

#include "component/ompi/collectives/team.hpp"

namespace godwit::ompi {

// One block for each rank, as MPI_Alltoall names them. With a step of 0, all get the same.
struct Blocks {
    TypedBuffer first;
    std::ptrdiff_t step = 0;

    static Blocks in_a_row(const TypedBuffer& first) {
        const opal_datatype_t& type = first.type->super;
        return {first, static_cast<std::ptrdiff_t>(first.count) * (type.ub - type.lb)};
    }
    TypedBuffer operator[](int rank) const {
        return {first.at(rank * step), first.count, first.type};
    }
};

// In these, a rank deals with every other at once, so they suit small teams only.
void swap_blocks(Team& team, const Blocks& out, const Blocks& in, bool own_is_in_place);
// Only the root has a row of blocks, and its own block may be MPI_IN_PLACE.
void gather(Team& team, const TypedBuffer& out, const TypedBuffer& first_in, int root);
void scatter(Team& team, const TypedBuffer& first_out, const TypedBuffer& in, int root);

}  // namespace godwit::ompi
