#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "transports/ib/address.hpp"
#include "transports/ib/settings.hpp"
#include "transports/ib/verbs.hpp"
#include "transports/registry.hpp"

// Which ports this node has, and which of them to use. Nothing here creates a verbs object.
namespace godwit::ib {

// What the system says about a port.
struct PortFacts {
    std::string device;
    std::uint8_t number = 0;
    ibv_device_attr limits{};
    ibv_port_attr state{};
    std::vector<ibv_gid_entry> gids;
    std::vector<std::uint16_t> pkeys;
    std::optional<unsigned> distance;
};

struct PortInfo {
    Resource resource;  // all but the capabilities
    PortFacts facts;
    PortAddress address;  // all but the queue numbers and indexes
    std::uint16_t pkey_index = 0;

    std::uint32_t megabytes_per_second() const { return address.gigabits * 125U; }
};

// Why a device must not even be opened; empty if it may.
std::string device_rejection(const std::string& name, ibv_transport_type transport,
                             const Settings& settings);

PortInfo judge_port(PortFacts facts, const Settings& settings);

// Sees each usable port while its device is open. It fills in the resource's capabilities, and may
// reject it or add details.
using PortCheck = std::function<void(ibv_context& device, PortInfo& port)>;

// Every port, and every device whose ports cannot be seen; at least one entry.
std::vector<PortInfo> list_ports(const Settings& settings, const PortCheck& check = {});

// The usable ports that `rank` should open, nearest first. Ranks start on different equal ports.
std::vector<PortInfo> choose_ports(std::vector<PortInfo> ports, std::uint32_t rank);

// Calls `visit` with each device of this node.
void for_each_device(const std::function<void(ibv_device&)>& visit);

}  // namespace godwit::ib
