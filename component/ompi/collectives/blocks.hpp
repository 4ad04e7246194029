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

// Each rank sends to every other at once, so this suits small teams only.
void swap_blocks(Team& team, const Blocks& out, const Blocks& in, bool own_is_in_place);

}  // namespace godwit::ompi
