#include "transports/ib/registrar.hpp"

namespace godwit::ib {
namespace {

static_assert(max_ports <= RemoteKey{}.words.size());

struct DeviceRegion final : Region {
    std::array<RegistrationHandle, max_ports> registrations;

    RemoteKey remote_key() const override {
        RemoteKey key;
        for (std::size_t i = 0; i < max_ports && registrations[i]; ++i) {
            key.words[i] = registrations[i]->rkey;
        }
        return key;
    }
};

unsigned access_flags(Access access) {
    switch (access) {
        case Access::put_source: return 0;
        case Access::get_target: return IBV_ACCESS_LOCAL_WRITE;
        case Access::get_source: return IBV_ACCESS_REMOTE_READ;
        case Access::put_target: break;
    }
    return IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
}

}  // namespace

CachePolicy cache_policy(const Parameters& parameters, std::uint32_t local_ranks,
                         std::size_t devices) {
    return CachePolicy::choose(parameters, local_ranks,
                               ibv_is_fork_initialized() == IBV_FORK_UNNEEDED, devices);
}

RegistrationCache::Attempt register_on(const std::deque<Device>& devices, MutableBytes memory,
                                       Access access) {
    auto region = std::make_unique<DeviceRegion>();
    for (const Device& device : devices) {
        ibv_mr* registration =
            ibv_reg_mr(&device.domain(), memory.data(), memory.size(), access_flags(access));
        if (registration == nullptr) return {nullptr, errno};
        region->registrations[device.index()].reset(registration);
    }
    return {std::move(region)};
}

std::uint32_t local_key(const Region& region, const Device& device) {
    const auto& backing = static_cast<const DeviceRegion&>(RegistrationCache::backing(region));
    return backing.registrations[device.index()]->lkey;
}

}  // namespace godwit::ib
