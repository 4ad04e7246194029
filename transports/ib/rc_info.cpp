#include "transports/ib/rc_info.hpp"

namespace godwit::ib {

Capabilities rc_capabilities(const PortInfo& port, std::uint32_t max_inline, bool cached,
                             std::uint32_t latency_ns) {
    return {.max_packet = rc_max_packet,
            .inline_bytes = inline_payload(max_inline, sizeof(PacketHeader)),
            .eager_bytes = 32 * KiB,
            .get = true,
            .put = true,
            .max_rma = std::min<std::size_t>(port.facts.state.max_msg_sz, 1024 * MiB),
            .key_format = rdma_key_format,
            .registration_cached = cached,
            .latency_ns = latency_ns,
            .megabytes_per_second = port.megabytes_per_second()};
}

PortCheck rc_port_check(const Parameters& parameters, std::uint32_t latency_ns) {
    return [latency_ns, max_inline = Settings::read(parameters).max_inline,
            obstacle = cache_policy(parameters, 1, 1).obstacle](ibv_context&, PortInfo& port) {
        const ibv_device_attr& limits = port.facts.limits;
        if (limits.max_srq == 0 || limits.max_qp_rd_atom == 0) {
            port.resource.rejection = "the device has no shared receive queues or no RDMA reads";
            return;
        }
        port.resource.capabilities =
            rc_capabilities(port, max_inline, obstacle.empty(), latency_ns);
        port.resource.details.emplace_back("registration cache",
                                           obstacle.empty() ? "on" : "off: " + obstacle);
    };
}

std::string describe_lanes(const Connection& connection) {
    std::vector<std::string> routes;
    for (const Lane& lane : connection.lanes) {
        if (lane.there.only_reads == 0) routes.push_back(lane.port->describe(lane.there));
    }
    return concat(
        routes.size() > 1 ? "striped over " : "", join(routes, " and "),
        routes.size() < connection.lanes.size()
            ? ", with reads kept apart and short writes, as Soft-RoCE needs on a lossy link"
            : "");
}

}  // namespace godwit::ib
