#include "transports/channel.hpp"

#include <algorithm>

#include "base/copy.hpp"

namespace godwit {

bool Channel::send(Label label, Bytes payload) {
    const std::size_t length = std::max<std::size_t>(payload.size(), 1);
    const MutableBytes room = reserve(std::min(length, min_packet), length);
    if (room.size() < length) return false;
    copy_bytes(room.data(), payload.data(), payload.size());
    commit(label, payload.size());
    return true;
}

std::optional<std::size_t> Channel::send_part(Label label, Bytes prefix, Bytes payload) {
    const std::size_t length = std::max<std::size_t>(prefix.size() + payload.size(), 1);
    const MutableBytes room = reserve(std::min(length, min_packet), length);
    if (room.empty()) return std::nullopt;
    payload = payload.first(std::min(payload.size(), room.size() - prefix.size()));
    copy_bytes(room.data(), prefix.data(), prefix.size());
    copy_bytes(room.data() + prefix.size(), payload.data(), payload.size());
    commit(label, prefix.size() + payload.size());
    return payload.size();
}

}  // namespace godwit
