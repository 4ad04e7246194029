// The MCA component and the life cycle of the PML.

#include <climits>
#include <cstdio>

#include "component/engine/diagnostics.hpp"
#include "component/ompi/mca.hpp"
#include "component/ompi/progress.hpp"
#include "component/ompi/release.hpp"
#include "component/ompi/variables.hpp"
#include "component/ompi/waits.hpp"

namespace godwit::ompi {

alignas(Pml) std::array<std::byte, sizeof(Pml)> pml_storage;
bool pml_is_running = false;

Pml::Pml(const Job& job, Parameters parameters, bool threads)
    : lock(threads), engine(runtime, job, std::move(parameters)) {}

namespace {

constexpr std::uint32_t most_communicators = (1U << 24) - 1;
constexpr int priority_when_named = 100;

// Matching is as quick without these hints. Accepting them lets MPI_Comm_get_info report them.
void accept_assertions(ompi_communicator_t* handle) {
    for (const int assertion : {OMPI_COMM_ASSERT_NO_ANY_SOURCE, OMPI_COMM_ASSERT_NO_ANY_TAG,
                                OMPI_COMM_ASSERT_EXACT_LENGTH, OMPI_COMM_ASSERT_ALLOW_OVERTAKE}) {
        ompi_comm_assert_subscribe(handle, assertion);
    }
}

// Nothing frees a predefined communicator, so it counts a request that is not there, and real ones
// then never take or drop a reference.
std::size_t standing_requests(ompi_communicator_t* handle) {
    return OMPI_COMM_IS_INTRINSIC(handle) ? 1 : 0;
}

int add_comm(ompi_communicator_t* handle) noexcept {
    return guarded([&] {
        accept_assertions(handle);
        if (opal_using_threads()) pml().lock.expect_threads();
        const Locked locked;
        handle->c_pml_comm = reinterpret_cast<decltype(handle->c_pml_comm)>(
            &pml().engine.add_communicator(context_of(*handle), Rank{handle->c_my_rank},
                                           handle->c_remote_group->grp_proc_count, handle));
        communicator_of(handle).requests += standing_requests(handle);
        return OMPI_SUCCESS;
    });
}

int del_comm(ompi_communicator_t* handle) noexcept {
    return guarded([&] {
        std::optional<Locked> locked;
        if (pml_is_running) locked.emplace();
        if (locked && handle->c_pml_comm != nullptr) {
            // MPI_Finalize deletes even those with requests, which go with the engine instead.
            Communicator& communicator = communicator_of(handle);
            if (communicator.requests == standing_requests(handle))
                pml().engine.remove_communicator(communicator);
        }
        handle->c_pml_comm = nullptr;
        return OMPI_SUCCESS;
    });
}

int dump(ompi_communicator_t* /*communicator*/, int /*verbose*/) noexcept {
    return guarded([] {
        const Locked locked;
        std::fputs(concat("godwit:", describe_queues(pml().engine), '\n').c_str(), stderr);
        return OMPI_SUCCESS;
    });
}

mca_pml_base_module_t make_module() {
    mca_pml_base_module_t module{};
    // Peers are connected on first use, so there is nothing to add or delete.
    module.pml_add_procs = [](ompi_proc_t** procs, std::size_t count) {
        return mca_pml_base_pml_check_selected("godwit", procs, count);
    };
    module.pml_del_procs = [](ompi_proc_t**, std::size_t) -> int { return OMPI_SUCCESS; };
    module.pml_enable = [](bool) -> int { return OMPI_SUCCESS; };
    module.pml_progress = progress;
    module.pml_add_comm = add_comm;
    module.pml_del_comm = del_comm;
    module.pml_start = start_requests;
    module.pml_dump = dump;
    module.pml_max_contextid = most_communicators;
    module.pml_max_tag = INT_MAX;
    install_sends(module);
    install_receives(module);
    install_probes(module);
    install_extensions(module);
    return module;
}

void say_all(const std::string& topic, const char* kind,
             const std::vector<std::string>& sentences) {
    if (sentences.empty()) return;
    OpenMpiRuntime().say_once(topic, kind + join(sentences, concat("\ngodwit: ", kind)));
}

mca_pml_base_module_t* init(int* priority, bool progress_threads, bool mpi_threads) noexcept {
    return guarded([&]() -> mca_pml_base_module_t* {
        if (const std::string mismatch = release_mismatch(); !mismatch.empty()) {
            show_in_any_release(concat("godwit: error: ", mismatch));
            return nullptr;
        }
        prepare_open_mpi(progress_threads, mpi_threads);
        detect_accelerator();
        reserve_last_words();
        const Job job = this_job();
        const auto settings = job.self.rank == 0 ? settings_in_force() : std::vector<Setting>{};
        say_all("misspellings",
                "warning: ", find_misspellings(settings, all_parameters(registered_transports())));
        new (&pml_storage) Pml(job, read_parameters(), mpi_threads || opal_using_threads());
        pml_is_running = true;
        const Engine& engine = pml().engine;
        publish_address(engine.address());
        if (engine.commons().settings.report && job.self.rank == 0) {
            pml().runtime.say_once("transports",
                                   concat("transports of ", pml().runtime.describe(job.self), ':',
                                          describe_lanes(engine)));
            say_all("idle settings", "note: ", find_idle_settings(settings));
        }
        take_over_waits();
        static mca_pml_base_module_t module = make_module();
        *priority = priority_when_named;
        return &module;
    });
}

int finalize() noexcept {
    if (std::exchange(pml_is_running, false)) {
        give_back_waits();
        pml().~Pml();
    }
    return OMPI_SUCCESS;
}

int register_component() noexcept {
    guarded([] {
        if (!release_mismatch().empty()) return;
        register_parameters();
        register_gauges();
    });
    return OMPI_SUCCESS;
}

}  // namespace
}  // namespace godwit::ompi

PmlComponent mca_pml_godwit_component = {
    .pmlm_version = {GODWIT_PML_VERSION, .mca_component_name = "godwit",
                     MCA_BASE_MAKE_VERSION(component, GODWIT_MAJOR, GODWIT_MINOR, GODWIT_RELEASE),
                     .mca_register_component_params = godwit::ompi::register_component},
    .pmlm_init = godwit::ompi::init,
    .pmlm_finalize = godwit::ompi::finalize,
};
