#include "transports/channel.hpp"

#include <algorithm>

namespace godwit {

bool Channel::send(Label label, Bytes payload) {
    const std::size_t length = std::max<std::size_t>(payload.size(), 1);
    const MutableBytes room = reserve(std::min(length, min_packet), length);
    if (room.size() < length) return false;
    std::ranges::copy(payload, room.begin());
    commit(label, payload.size());
    return true;
}

std::optional<std::size_t> Channel::send_part(Label label, Bytes prefix, Bytes payload,
                                              std::size_t /*message_bytes*/) {
    const std::size_t length = std::max<std::size_t>(prefix.size() + payload.size(), 1);
    const MutableBytes room = reserve(std::min(length, min_packet), length);
    if (room.empty()) return std::nullopt;
    payload = payload.first(std::min(payload.size(), room.size() - prefix.size()));
    std::ranges::copy(payload, std::ranges::copy(prefix, room.begin()).out);
    commit(label, prefix.size() + payload.size());
    return payload.size();
}

}  // namespace godwit
