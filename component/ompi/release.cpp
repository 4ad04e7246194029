#include "component/ompi/release.hpp"

#include <memory>

namespace godwit::ompi {
namespace {

template <class T>
using Malloced = std::unique_ptr<T, decltype([](T* memory) { std::free(memory); })>;

opal_process_name_t name_of(ProcessId process) { return {process.job, process.rank}; }

}  // namespace

ContextId context_of(ompi_communicator_t& communicator) {
    return {.low = ompi_comm_get_cid(&communicator)};
}

Job this_job() {
    return {.self = {OPAL_PROC_MY_NAME.jobid, OPAL_PROC_MY_NAME.vpid},
            .ranks = ompi_process_info.num_procs,
            .local_ranks = static_cast<std::uint32_t>(opal_process_info.num_local_peers) + 1};
}

void publish_address(Bytes address) {
    int result = OPAL_SUCCESS;
    OPAL_MODEX_SEND(result, OPAL_PMIX_GLOBAL, &mca_pml_godwit_component.pmlm_version,
                    const_cast<std::byte*>(address.data()), address.size());
    if (result != OPAL_SUCCESS) fail("cannot publish this rank's address through the launcher");
}

Blob fetch_address(ProcessId peer) {
    int result = OPAL_SUCCESS;
    const opal_process_name_t name = name_of(peer);
    std::uint8_t* data = nullptr;
    std::size_t size = 0;
    OPAL_MODEX_RECV(result, &mca_pml_godwit_component.pmlm_version, &name, &data, &size);
    const Malloced<std::byte> owned(reinterpret_cast<std::byte*>(data));
    if (result != OPAL_SUCCESS || !owned) {
        fail(
            "rank ", peer.rank, " on ", host_of(peer),
            " has published no address; run every rank with --mca pml godwit and the same release");
    }
    return {owned.get(), owned.get() + size};
}

std::string host_of(ProcessId process) {
    int result = OPAL_SUCCESS;
    const opal_process_name_t name = name_of(process);
    char* host = nullptr;
    OPAL_MODEX_RECV_VALUE_OPTIONAL(result, OPAL_PMIX_HOSTNAME, &name, &host, OPAL_STRING);
    const Malloced<char> owned(host);
    return result == OPAL_SUCCESS && owned ? owned.get() : "an unknown host";
}

void show_once(const std::string& topic, const std::string& text) {
    orte_show_help_norender("godwit", topic.c_str(), false, text.c_str());
}

void abort_job() { ompi_rte_abort(1, nullptr); }

}  // namespace godwit::ompi
