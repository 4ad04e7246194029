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

// Hosts differ, so a name that matches nothing is no error. One that never could match is.
NameList read_devices(const Parameters& parameters) {
    NameList list = parameters.list(devices_parameter);
    for (std::string& item : list.names) {
        const std::size_t colon = item.find(':');
        const std::string device = normalise(item.substr(0, colon));
        const auto port =
            colon == std::string::npos ? 1 : parse_number(normalise(item.substr(colon + 1)));
        if (device.empty() || device == "auto" ||
            device.find_first_of(" \t;/*!") != std::string::npos || !port || *port == 0 ||
            *port > 255) {
            parameters.reject(
                devices_parameter,
                "expected all, or devices and ports with commas between, such as mlx5_0,mlx5_1:1");
        }
        item = colon == std::string::npos ? device : concat(device, ':', *port);
    }
    return list;
}

}  // namespace

Settings Settings::read(const Parameters& parameters) {
    const auto byte = [&](const Parameter& parameter, std::uint8_t largest) {
        return static_cast<std::uint8_t>(parameters.number(parameter, largest));
    };
    Settings settings;
    settings.devices = read_devices(parameters);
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
