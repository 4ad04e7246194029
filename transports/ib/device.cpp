#include "transports/ib/device.hpp"

#include <fcntl.h>

#include <algorithm>

namespace godwit::ib {
namespace {

constexpr std::uint8_t hop_limit = 64;

ContextHandle open_by_name(const std::string& name) {
    ContextHandle context;
    for_each_device([&](ibv_device& device) {
        if (name == ibv_get_device_name(&device)) {
            context.reset(created(ibv_open_device(&device), "open a context", name));
        }
    });
    if (!context) fail("the RDMA device ", name, " has disappeared");
    return context;
}

void never_block(int fd) {
    check_system(::fcntl(fd, F_SETFL, ::fcntl(fd, F_GETFL) | O_NONBLOCK) == 0,
                 "set up an RDMA event queue");
}

}  // namespace

Device::Device(const PortFacts& facts, std::uint8_t index, LockedBudget& budget)
    : name_(facts.device),
      index_(index),
      limits_(facts.limits),
      budget_(budget),
      context_(open_by_name(name_)),
      domain_(created(ibv_alloc_pd(context_.get()), "create a protection domain", name_)),
      events_(created(ibv_create_comp_channel(context_.get()), "create an event channel", name_)),
      scratch_(*domain_, cache_line, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ) {
    never_block(context_->async_fd);
    never_block(events_->fd);
}

CompletionQueueHandle Device::create_completion_queue(std::uint32_t entries, bool wakes) const {
    ibv_cq* queue = ibv_create_cq(context_.get(), static_cast<int>(entries), nullptr,
                                  wakes ? events_.get() : nullptr, 0);
    return CompletionQueueHandle(created(queue, "create a completion queue", name_));
}

void Device::take_events() const {
    ibv_cq* queue = nullptr;
    void* unused = nullptr;
    while (ibv_get_cq_event(events_.get(), &queue, &unused) == 0) ibv_ack_cq_events(queue, 1);

    // Trouble with one port or queue pair ends the job only if traffic meets it, and a completion
    // then names the peer.
    ibv_async_event event{};
    while (ibv_get_async_event(context_.get(), &event) == 0) {
        const ibv_event_type type = event.event_type;
        ibv_ack_async_event(&event);
        if (type == IBV_EVENT_DEVICE_FATAL || type == IBV_EVENT_CQ_ERR ||
            type == IBV_EVENT_SRQ_ERR) {
            fail("the RDMA device ", name_, " reported \"", ibv_event_type_str(type),
                 "\"; see dmesg on this host");
        }
    }
}

Port::Port(Device& device, PortInfo info, const Settings& settings)
    : device_(device), info_(std::move(info)), settings_(settings) {}

bool Port::is_up() const {
    ibv_port_attr state{};
    return ibv_query_port(&device_.context(), info_.facts.number, &state) == 0 &&
           state.state == IBV_PORT_ACTIVE;
}

std::string Port::describe(const Path& path) const {
    const auto gids = info_.address.gids();
    const auto own = std::ranges::find(gids, path.gid_index, &Gid::index);
    const bool by_lid = own == gids.end() || own->kind == Gid::Kind::infiniband;
    const std::string kind = by_lid ? "InfiniBand"
                                    : concat(own->kind == Gid::Kind::roce1 ? "RoCE v1" : "RoCE v2",
                                             ", GID index ", +path.gid_index);
    return concat(name(), " (", kind, ", MTU ", format_size(mtu_bytes(path.mtu)), ")");
}

ibv_ah_attr Port::attributes(const Path& path) const {
    ibv_ah_attr result{.dlid = path.lid,
                       .sl = settings_.service_level,
                       .is_global = path.global,
                       .port_num = info_.facts.number};
    if (path.global != 0) {
        std::ranges::copy(path.gid, std::begin(result.grh.dgid.raw));
        result.grh.sgid_index = path.gid_index;
        result.grh.hop_limit = hop_limit;
        result.grh.traffic_class = settings_.traffic_class;
    }
    return result;
}

ibv_ah* Port::handle(const Path& path) {
    AddressHandle fresh;
    std::unique_lock lock(mutex_);
    AddressHandle& handle = handles_[path];
    if (handle) return handle.get();
    // The other thread must not wait for this lookup, and may finish its own first.
    lock.unlock();
    ibv_ah_attr wanted = attributes(path);
    fresh.reset(ibv_create_ah(&device_.domain(), &wanted));
    lock.lock();
    if (!handle) handle = std::move(fresh);
    return handle.get();
}

}  // namespace godwit::ib
