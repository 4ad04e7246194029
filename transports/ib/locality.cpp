#include "transports/ib/locality.hpp"

#include <hwloc.h>
#include <hwloc/openfabrics-verbs.h>

#include <algorithm>
#include <memory>

#include "transports/ib/verbs.hpp"

namespace godwit::ib {
namespace {

using Topology = std::unique_ptr<hwloc_topology, Release<hwloc_topology_destroy>>;
using Bitmap = std::unique_ptr<hwloc_bitmap_s, Release<hwloc_bitmap_free>>;

constexpr unsigned far_distance = 20;

// Only NUMA nodes matter. Leaving out the rest saves most of the time on a large machine.
Topology load_numa_nodes() {
    hwloc_topology_t raw = nullptr;
    if (hwloc_topology_init(&raw) != 0) return nullptr;
    Topology topology(raw);
    hwloc_topology_set_all_types_filter(raw, HWLOC_TYPE_FILTER_KEEP_NONE);
    hwloc_topology_set_flags(raw, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
    // That component would move the calling thread from core to core.
    hwloc_topology_set_components(raw, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
    return hwloc_topology_load(raw) == 0 ? std::move(topology) : nullptr;
}

unsigned shortest_latency(hwloc_topology_t topology, const Bitmap& from, const Bitmap& to) {
    hwloc_distances_s* matrix = nullptr;
    unsigned count = 1;
    if (hwloc_distances_get_by_type(topology, HWLOC_OBJ_NUMANODE, &count, &matrix,
                                    HWLOC_DISTANCES_KIND_MEANS_LATENCY, 0) != 0 ||
        count == 0) {
        return far_distance;
    }
    hwloc_uint64_t shortest = 255;
    for (std::size_t i = 0; i < matrix->nbobjs; ++i) {
        for (std::size_t j = 0; j < matrix->nbobjs; ++j) {
            if (hwloc_bitmap_intersects(matrix->objs[i]->cpuset, from.get()) != 0 &&
                hwloc_bitmap_intersects(matrix->objs[j]->cpuset, to.get()) != 0) {
                shortest = std::min(shortest, matrix->values[i * matrix->nbobjs + j]);
            }
        }
    }
    hwloc_distances_release(topology, matrix);
    return static_cast<unsigned>(shortest);
}

}  // namespace

std::optional<unsigned> distance_to(ibv_device& device) {
    static const Topology topology = load_numa_nodes();
    const Bitmap own(hwloc_bitmap_alloc());
    const Bitmap nearby(hwloc_bitmap_alloc());
    if (!topology || !own || !nearby ||
        hwloc_get_cpubind(topology.get(), own.get(), HWLOC_CPUBIND_THREAD) != 0 ||
        hwloc_ibv_get_device_cpuset(topology.get(), &device, nearby.get()) != 0) {
        return std::nullopt;
    }
    if (hwloc_bitmap_intersects(own.get(), nearby.get()) != 0) return local_distance;
    return shortest_latency(topology.get(), own, nearby);
}

}  // namespace godwit::ib
