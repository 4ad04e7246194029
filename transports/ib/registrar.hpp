#pragma once

#include <deque>

#include "transports/ib/device.hpp"
#include "transports/ib/registration_cache.hpp"

namespace godwit::ib {

// What get and put demand on any verbs device.
inline constexpr MemoryMode rdma_memory_mode{
    .local_keys = true, .remote_keys = true, .virtual_address = true, .provider_keys = true};
inline constexpr std::uint32_t rdma_key_format = 0x69627631;

CachePolicy cache_policy(const Parameters& parameters, std::uint32_t local_ranks,
                         std::size_t devices);

// Registers on every device, because the peer chooses the route.
RegistrationCache::Attempt register_on(const std::deque<Device>& devices, MutableBytes memory,
                                       Access access);

// For a region that a RegistrationCache got from register_on.
std::uint32_t local_key(const Region& region, const Device& device);

inline std::uint32_t remote_key(const RemoteKey& key, const Path& path) {
    return static_cast<std::uint32_t>(key.words[path.peer_device]);
}

}  // namespace godwit::ib
