#include "transports/ib/errors.hpp"

namespace godwit::ib {
namespace {

constexpr const char* peer_or_link =
    "the peer has died, or the network between the two hosts is down or drops RDMA packets";

const char* likely_cause(ibv_wc_status status) {
    switch (status) {
        case IBV_WC_RETRY_EXC_ERR:
        case IBV_WC_RNR_RETRY_EXC_ERR:
        case IBV_WC_RESP_TIMEOUT_ERR: return peer_or_link;
        case IBV_WC_WR_FLUSH_ERR: return "the link went down, or the peer's side failed first";
        case IBV_WC_REM_ACCESS_ERR:
            return "the peer gave up a buffer before its transfer was complete";
        case IBV_WC_LOC_PROT_ERR:
        case IBV_WC_LOC_ACCESS_ERR: return "a buffer was given up before its transfer was complete";
        case IBV_WC_LOC_LEN_ERR:
        case IBV_WC_REM_INV_REQ_ERR:
        case IBV_WC_REM_OP_ERR: return "the hosts differ in their Godwit build or their MTU";
        default: return "the link, the adapter or its driver has failed; see dmesg on both hosts";
    }
}

}  // namespace

std::string explain(Fault fault) {
    return concat("the adapter reported \"", ibv_wc_status_str(fault.status), "\" (vendor code 0x",
                  std::hex, fault.vendor_code, "). Most likely ", likely_cause(fault.status));
}

std::string explain_silence(Milliseconds timeout) {
    return concat("no answer in ", timeout.count() / 1000, " s. Most likely ", peer_or_link,
                  ". If a debugger has stopped the peer, set pml_godwit_peer_timeout to 0");
}

std::string describe_lost_peer(const std::string& peer, const Port& port,
                               const std::string& explanation) {
    return concat("cannot reach ", peer, " over ", port.name(), ": ",
                  port.is_up() ? "" : "the port is down on this host; ", explanation);
}

}  // namespace godwit::ib
