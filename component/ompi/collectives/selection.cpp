// The MCA component coll/godwit: which communicators get it.

#include <ranges>

#include "component/ompi/collectives/module.hpp"
#include "component/ompi/pml.hpp"

namespace godwit::ompi {
namespace {

// Just above coll/tuned, so that any component that a site has preferred to that still wins.
constexpr int priority_of_collectives = 31;

// Open MPI tells reliably only within one job which ranks share a node.
bool is_one_job_on_one_node(ompi_communicator_t* communicator) {
    ompi_group_t* const group = communicator->c_local_group;
    const auto is_of_this_job = [group](int rank) {
        return ompi_group_get_proc_name(group, rank).jobid == OPAL_PROC_MY_NAME.jobid;
    };
    return !OMPI_COMM_IS_INTER(communicator) && !ompi_group_have_remote_peers(group) &&
           std::ranges::all_of(std::views::iota(0, group->grp_proc_count), is_of_this_job);
}

// Every choice of an algorithm for coll/tuned needs this switch.
const bool* tuned_has_rules = nullptr;

// While Open MPI starts, since other threads can later grow its table of variables without a lock.
int find_tuned_switch(bool /*progress_threads*/, bool /*mpi_threads*/) noexcept {
    const int index = mca_base_var_find("ompi", "coll", "tuned", "use_dynamic_rules");
    if (mca_base_var_get_value(index, &tuned_has_rules, nullptr, nullptr) != OPAL_SUCCESS)
        tuned_has_rules = nullptr;
    return OMPI_SUCCESS;
}

mca_coll_base_module_t* query(ompi_communicator_t* communicator, int* priority) noexcept {
    return guarded([&]() -> mca_coll_base_module_t* {
        // A PML that wraps Godwit, as monitoring does, must see every message.
        if (!pml_is_running || mca_pml.pml_start != start_requests) return nullptr;
        if (ompi_comm_size(communicator) == 1 || !is_one_job_on_one_node(communicator))
            return nullptr;
        if (tuned_has_rules != nullptr && *tuned_has_rules) {
            report_collectives(communicator,
                               "Open MPI's, because coll_tuned_use_dynamic_rules is on");
            return nullptr;
        }
        *priority = priority_of_collectives;
        return new_collectives(communicator);
    });
}

}  // namespace
}  // namespace godwit::ompi

mca_coll_base_component_t mca_coll_godwit_component = {
    .collm_version = {GODWIT_COLL_VERSION, .mca_component_name = "godwit",
                      MCA_BASE_MAKE_VERSION(component, GODWIT_MAJOR, GODWIT_MINOR, GODWIT_RELEASE)},
    .collm_init_query = godwit::ompi::find_tuned_switch,
    .collm_comm_query = godwit::ompi::query,
};
