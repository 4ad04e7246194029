#include "transports/registry.hpp"

#include <algorithm>

namespace godwit {
namespace {

std::vector<TransportInfo>& registry() {
    static std::vector<TransportInfo> transports;
    return transports;
}

}  // namespace

const std::vector<TransportInfo>& registered_transports() { return registry(); }

TransportRegistration::TransportRegistration(TransportInfo info) {
    const auto place = std::ranges::upper_bound(registry(), info.name, {}, &TransportInfo::name);
    registry().insert(place, std::move(info));
}

}  // namespace godwit
