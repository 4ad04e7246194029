#include "transports/ib/rc_transport.hpp"
#include "transports/verbs/data_path.hpp"

namespace godwit::verbs {
namespace {

constexpr std::uint32_t rc_latency_ns = 1200;

TransportInfo rc_verbs_info() {
    TransportInfo info = ib::rdma_transport_info("rc_verbs", {"rc", "verbs", "ib"});
    info.probe = [](const Parameters& parameters) {
        return ib::probe_ports(parameters, ib::rc_port_check(parameters, rc_latency_ns));
    };
    info.open = [](Host& host, const MemoryMode& /*mode*/) {
        return std::make_unique<ib::RcTransport<DataPath>>(
            host, ib::rc_port_check(host.parameters(), rc_latency_ns), rc_latency_ns);
    };
    return info;
}

const TransportRegistration rc_verbs_registration(rc_verbs_info());

}  // namespace
}  // namespace godwit::verbs
