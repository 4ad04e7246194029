#include "transports/memory.hpp"

#include "base/text.hpp"

namespace godwit {

MemoryMode MemoryMode::beyond(const MemoryMode& offer) const {
    return {.local_keys = local_keys && !offer.local_keys,
            .remote_keys = remote_keys && !offer.remote_keys,
            .virtual_address = virtual_address && !offer.virtual_address,
            .provider_keys = provider_keys && !offer.provider_keys};
}

std::string MemoryMode::describe() const {
    std::vector<std::string> demands;
    if (local_keys) demands.emplace_back("local keys");
    if (remote_keys) demands.emplace_back("remote keys");
    if (virtual_address) demands.emplace_back("virtual addresses");
    if (provider_keys) demands.emplace_back("provider-chosen keys");
    return demands.empty() ? "none" : join(demands);
}

}  // namespace godwit
