#include "component/ompi/release.hpp"

#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <thread>

#include "component/ompi/election.hpp"
#include "component/ompi/mca.hpp"

namespace godwit::ompi {
namespace {

template <class T>
using Malloced = std::unique_ptr<T, decltype([](T* memory) { std::free(memory); })>;

opal_process_name_t name_of(ProcessId process) { return {process.job, process.rank}; }

}  // namespace

#if OMPI_MAJOR_VERSION >= 5

namespace {

constexpr auto whole_job = PMIX_GLOBAL;
constexpr const char* host_key = PMIX_HOSTNAME;
constexpr auto string_type = PMIX_STRING;

// The end of a session has no barrier, unlike MPI_Finalize, so a rank could close its transports
// while they hold messages. Which of the two comes last can differ by rank, so all meet here.
void wait_for_all_ranks() {
    std::atomic<bool> met = false;
    const auto on_meeting = [](pmix_status_t /*status*/, void* flag) {
        *static_cast<std::atomic<bool>*>(flag) = true;
    };
    if (PMIx_Fence_nb(nullptr, 0, nullptr, 0, on_meeting, &met) != PMIX_SUCCESS) return;
    while (!met) {
        if (opal_progress() == 0) std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
}

}  // namespace

void prepare_open_mpi([[maybe_unused]] bool progress_threads, [[maybe_unused]] bool mpi_threads) {
#if OPAL_ENABLE_FT_MPI
    if (ompi_ftmpi_enabled) {
        fail(
            "fault-tolerant mode (ULFM) is not supported; leave out --with-ft and mpi_ft_enable, "
            "or use --mca pml ob1");
    }
#endif
#if OMPI_RELEASE_VERSION < 9
    // osc/rdma relies on the PML to start the BTLs. If there is none, only windows fail.
    mca_bml_base_init(progress_threads, mpi_threads);
#endif
}

void install_extensions(mca_pml_base_module_t& module) {
    module.pml_flags |= MCA_PML_BASE_FLAG_SUPPORTS_EXT_CID;
    // Clean-ups run in reverse, so one that is added this late still finds every communicator.
    module.pml_enable = [](bool) -> int {
        if (opal_process_info.is_singleton) return OMPI_SUCCESS;
        opal_finalize_append_cleanup([](void*) { wait_for_all_ranks(); }, "godwit", nullptr);
        return OMPI_SUCCESS;
    };
}

ContextId context_of(ompi_communicator_t& communicator) {
    const ompi_comm_extended_cid_t id = ompi_comm_get_extended_cid(&communicator);
    return {.high = id.cid_base, .low = id.cid_sub.u64};
}

bool has_accelerator() {
    return opal_accelerator_base_selected_component.base_version.mca_component_name !=
           std::string_view("null");
}
const std::uint32_t device_memory_flag = CONVERTOR_ACCELERATOR;

bool show_once(const std::string& topic, const std::string& text) {
    // The launcher prints this when it counts the repeats.
    const std::string label =
        concat(topic.substr(0, topic.find(':')), ' ', std::hex, std::hash<std::string>{}(topic));
    std::array<pmix_info_t, 3> infos{};
    PMIx_Info_load(&infos[0], PMIX_LOG_STDERR, text.c_str(), PMIX_STRING);
    PMIx_Info_load(&infos[1], PMIX_LOG_KEY, "godwit", PMIX_STRING);
    PMIx_Info_load(&infos[2], PMIX_LOG_VAL, label.c_str(), PMIX_STRING);
    const pmix_status_t result = PMIx_Log(&infos[0], 1, &infos[1], 2);
    // A singleton has no launcher.
    if (result != PMIX_SUCCESS && result != PMIX_OPERATION_SUCCEEDED)
        std::fputs(text.c_str(), stderr);
    for (pmix_info_t& info : infos) PMIx_Info_destruct(&info);
    return true;
}

#else

namespace {

constexpr auto whole_job = OPAL_PMIX_GLOBAL;
constexpr const char* host_key = OPAL_PMIX_HOSTNAME;
constexpr auto string_type = OPAL_STRING;

}  // namespace

void prepare_open_mpi(bool /*progress_threads*/, bool /*mpi_threads*/) {
#if OPAL_CUDA_SUPPORT
    // Until a component has called this, convertors take a GPU's memory for the host's.
    mca_common_cuda_stage_one_init();
#endif
}

void install_extensions(mca_pml_base_module_t& /*module*/) {}

ContextId context_of(ompi_communicator_t& communicator) {
    return {.low = ompi_comm_get_cid(&communicator)};
}

bool has_accelerator() { return opal_cuda_support; }
const std::uint32_t device_memory_flag = CONVERTOR_CUDA;

// Not through show_help: mpirun 4.1 can free such a message before it has read it.
bool show_once(const std::string& topic, const std::string& text) {
    if (!is_elected(topic)) return false;
    std::fputs(text.c_str(), stderr);
    return true;
}

#endif

namespace {

// Sessions can start the PML again, and other hosts then keep the old value of a key. The ranks of
// a job restart together, so they share a key for each start. Other jobs cannot know the count.
unsigned starts = 0;
constexpr const char* latest_address_key = "pml.godwit";
std::string address_key() {
    return starts == 1 ? latest_address_key : concat(latest_address_key, '.', starts);
}

void publish(std::string key, Bytes value) {
    int result = OPAL_SUCCESS;
    OPAL_MODEX_SEND_STRING(result, whole_job, key.data(), const_cast<std::byte*>(value.data()),
                           value.size());
    if (result != OPAL_SUCCESS) fail("cannot publish this rank's address through the launcher");
}

}  // namespace

std::string release_mismatch() {
    std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> banner{};
    int length = 0;
    PMPI_Get_library_version(banner.data(), &length);
    // "Open MPI v5.0.7, package: ..."
    std::string_view running = banner.data();
    running.remove_prefix(std::min(running.find_first_of("0123456789"), running.size()));
    return explain_mismatch(running);
}

// No call into an unknown release is safe but show_help, which can lose the message. So the first
// rank of each host speaks, and the job's first rank soonest: its failure usually ends the others.
void show_in_any_release(const std::string& text) {
    const auto is_first = [](const char* variable) {
        const char* const rank = std::getenv(variable);
        return rank == nullptr || std::string_view(rank) == "0";
    };
    constexpr std::chrono::seconds head_start{2};
    if (!is_first("OMPI_COMM_WORLD_RANK")) std::this_thread::sleep_for(head_start);
    if (!is_first("OMPI_COMM_WORLD_LOCAL_RANK")) return std::this_thread::sleep_for(head_start);
    std::fputs(concat(text, '\n').c_str(), stderr);
    let_other_ranks_connect();
}

Job this_job() {
    return {.self = {OPAL_PROC_MY_NAME.jobid, OPAL_PROC_MY_NAME.vpid},
            .ranks = ompi_process_info.num_procs,
            .local_ranks = static_cast<std::uint32_t>(opal_process_info.num_local_peers) + 1};
}

void publish_address(Bytes address) {
    publish(latest_address_key, address);
    if (++starts > 1) publish(address_key(), address);
}

Blob fetch_address(ProcessId peer) {
    int result = OPAL_SUCCESS;
    opal_process_name_t name = name_of(peer);
    std::uint8_t* data = nullptr;
    std::size_t size = 0;
    const std::string key = peer.job == this_job().self.job ? address_key() : latest_address_key;
    OPAL_MODEX_RECV_STRING(result, key.c_str(), &name, &data, &size);
    const Malloced<std::byte> owned(reinterpret_cast<std::byte*>(data));
    if (result != OPAL_SUCCESS || !owned) {
        fail(
            "rank ", peer.rank, " on ", host_of(peer),
            " has published no address; run every rank with --mca pml godwit and the same release");
    }
    return {owned.get(), owned.get() + size};
}

std::string host_of(ProcessId process) {
    if (process == this_job().self) return opal_process_info.nodename;
    int result = OPAL_SUCCESS;
    opal_process_name_t name = name_of(process);
    char* host = nullptr;
    OPAL_MODEX_RECV_VALUE_OPTIONAL(result, host_key, &name, &host, string_type);
    const Malloced<char> owned(host);
    return result == OPAL_SUCCESS && owned ? owned.get() : "an unknown host";
}

void let_other_ranks_connect() { std::this_thread::sleep_for(std::chrono::milliseconds(500)); }

void abort_job() {
#if OMPI_MAJOR_VERSION >= 5 && OPAL_ENABLE_FT_MPI
    // An abort ends no fault-tolerant job, and can hang its mpirun. Every rank refuses that mode.
    if (ompi_ftmpi_enabled) {
        PMIx_Finalize(nullptr, 0);
        std::_Exit(1);
    }
#endif
    ompi_rte_abort(1, nullptr);
}

}  // namespace godwit::ompi
