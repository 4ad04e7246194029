#include "transports/ib/settings.hpp"

#include <algorithm>

#include "transports/ib/registration_cache.hpp"

namespace godwit::ib {
namespace {

constexpr Parameter devices_parameter{"devices", "all",
                                      "RDMA devices or ports to use: all, a list such as "
                                      "mlx5_0,mlx5_1:1, or ^list to leave some out"};
constexpr Parameter max_inline_parameter{
    "max_inline", "auto",
    "The most bytes, headers included, that travel inside an RDMA work request; 0 for none"};
constexpr Parameter gid_index_parameter{
    "gid_index", "auto", "The entry of each port's GID table to use; auto agrees on one per peer"};
constexpr Parameter pkey_parameter{
    "pkey", "auto",
    "The InfiniBand partition key, such as 0x8001; auto takes the first with full membership"};
constexpr Parameter service_level_parameter{
    "service_level", "0", "The InfiniBand service level or RoCE priority, from 0 to 15"};
constexpr Parameter traffic_class_parameter{
    "traffic_class", "0", "The traffic class, from 0 to 255; on RoCE v2, four times the DSCP"};
constexpr Parameter rc_peers_parameter{
    "rc_peers", "64", "How many peers get a connection of their own before DC or UD takes over"};
constexpr Parameter peer_timeout_parameter{
    "peer_timeout", "20",
    "Seconds without an answer from a peer's process or adapter that end the job. 0 waits for a "
    "stopped process for ever, as under a debugger"};

}  // namespace

Settings Settings::read(const Parameters& parameters) {
    const auto byte = [&](const Parameter& parameter, std::uint8_t largest) {
        return static_cast<std::uint8_t>(parameters.number(parameter, largest));
    };
    Settings settings;
    settings.devices = parameters.list(devices_parameter);
    if (!parameters.is_auto(max_inline_parameter)) {
        settings.max_inline = static_cast<std::uint32_t>(
            std::min<std::size_t>(parameters.size(max_inline_parameter), largest_inline));
    }
    if (!parameters.is_auto(gid_index_parameter)) {
        settings.gid_index = byte(gid_index_parameter, 255);
    }
    if (!parameters.is_auto(pkey_parameter)) {
        settings.partition = parameters.number(pkey_parameter, 0xffff) & 0x7fff;
        if (settings.partition == 0) {
            parameters.reject(pkey_parameter, "that is no partition; the default one is 0xffff");
        }
    }
    settings.service_level = byte(service_level_parameter, 15);
    settings.traffic_class = byte(traffic_class_parameter, 255);
    settings.rc_peers = static_cast<std::uint32_t>(parameters.number(rc_peers_parameter, 65535));
    const std::chrono::seconds timeout(parameters.number(peer_timeout_parameter, 86400));
    settings.peer_timeout = timeout.count() == 0 ? Milliseconds::max() : timeout;
    return settings;
}

std::vector<Parameter> Settings::parameters() {
    return {devices_parameter,  max_inline_parameter,    gid_index_parameter,
            pkey_parameter,     service_level_parameter, traffic_class_parameter,
            rc_peers_parameter, peer_timeout_parameter,  registration_cache_parameter};
}

}  // namespace godwit::ib
