#pragma once

#include "component/engine/operations.hpp"
#include "component/ompi/collectives/module.hpp"

namespace godwit::ompi {

// Gives Send::one_of_many. The tag tells which collective a send belongs to, whoever runs that.
inline bool fans_out(const Send& send, const ompi_communicator_t* communicator) {
    // Of all ranks together. With a copy of it in the transports, more would not stay in the cache.
    constexpr std::size_t most_buffered_in_a_crowd = 6 * MiB;
    const std::size_t size = send.buffer.size;
    if (send.tag >= Tag{0} || size <= 32 * KiB) [[likely]]
        return false;
    const auto ranks = static_cast<std::size_t>(communicator->c_remote_group->grp_proc_count);
    switch (static_cast<int>(send.tag)) {
        // On more ranks Open MPI runs it, and may send one block at a time.
        case MCA_COLL_BASE_TAG_SCATTER:
            return size > 128 * KiB && ranks >= 4 && ranks <= most_ranks_to_swap;
        case MCA_COLL_BASE_TAG_ALLTOALL:
        case MCA_COLL_BASE_TAG_ALLTOALLV:
        case MCA_COLL_BASE_TAG_ALLTOALLW:
            return opal_progress_yield_when_idle && size > most_buffered_in_a_crowd / ranks / ranks;
        default: return false;
    }
}

}  // namespace godwit::ompi
