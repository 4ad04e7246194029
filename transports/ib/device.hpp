#pragma once

#include <map>
#include <mutex>
#include <string>

#include "transports/ib/buffers.hpp"
#include "transports/ib/ports.hpp"

namespace godwit::ib {

// An open adapter. Any thread may use it.
class Device : Pinned {
public:
    Device(const PortFacts& facts, std::uint8_t index, LockedBudget& budget);

    const std::string& name() const { return name_; }
    // Among this process's devices, and so in keys.
    std::uint8_t index() const { return index_; }
    const ibv_device_attr& limits() const { return limits_; }
    ibv_context& context() const { return *context_; }
    ibv_pd& domain() const { return *domain_; }
    // Completion queues that report here wake the service thread.
    ibv_comp_channel& events() const { return *events_; }
    LockedBudget& budget() const { return budget_; }
    // A few meaningless bytes that peers may read, to push their earlier writes through to memory.
    const PinnedMemory& scratch() const { return scratch_; }

    CompletionQueueHandle create_completion_queue(std::uint32_t entries, bool wakes = false) const;

    // Acknowledges the events that are waiting. Fails on one that the device cannot recover from.
    void take_events() const;

private:
    std::string name_;
    std::uint8_t index_;
    ibv_device_attr limits_;
    LockedBudget& budget_;
    ContextHandle context_;
    DomainHandle domain_;
    EventChannelHandle events_;
    PinnedMemory scratch_;
};

// An open port. Any thread may use it.
class Port : Pinned {
public:
    Port(Device& device, PortInfo info, const Settings& settings);

    const std::string& name() const { return info_.resource.name; }
    Device& device() const { return device_; }
    const PortInfo& info() const { return info_; }
    const Settings& settings() const { return settings_; }
    // Among this process's ports, as in Path::port.
    std::uint8_t index() const { return info_.address.port; }
    bool is_up() const;
    // "mlx5_0:1 (InfiniBand, MTU 4 KiB)". It has no address, so equal paths share one report.
    std::string describe(const Path& path) const;

    ibv_ah_attr attributes(const Path& path) const;
    // Lasts as long as the port, and is shared by the ranks of a remote node. Null if the kernel
    // cannot resolve the address now, which on RoCE takes it up to a second to find out.
    ibv_ah* handle(const Path& path);

private:
    Device& device_;
    PortInfo info_;
    const Settings& settings_;
    std::mutex mutex_;
    std::map<Path, AddressHandle> handles_;
};

}  // namespace godwit::ib
