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

bool Channel::send_part(Label label, Bytes prefix, Bytes& payload) {
    return send_copy(label, prefix, payload, unlimited);
}

bool Channel::send_copy(Label label, Bytes prefix, Bytes& payload, std::size_t longest) {
    const std::size_t length = std::clamp<std::size_t>(prefix.size() + payload.size(), 1, longest);
    const MutableBytes room = reserve(std::min(length, min_packet), length);
    if (room.empty()) return false;
    const Bytes part = take_bytes(payload, std::min(payload.size(), room.size() - prefix.size()));
    copy_bytes(room.data(), prefix.data(), prefix.size());
    copy_bytes(room.data() + prefix.size(), part.data(), part.size());
    commit(label, prefix.size() + part.size());
    return true;
}

}  // namespace godwit
