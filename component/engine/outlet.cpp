#include "component/engine/outlet.hpp"

#include <algorithm>

namespace godwit {

void Outlet::queue(Label label) {
    controls_.emplace_back().label = label;
    wake();
}

bool Outlet::flush() {
    for (; !controls_.empty(); controls_.pop_front(), ++commons.events) {
        const Control& control = controls_.front();
        if (!route.channel->send(control.label, {control.bytes.data(), control.length}))
            return false;
    }
    return true;
}

bool Outlet::push(Label label, Bytes prefix, const Buffer& buffer, std::size_t& offset,
                  std::size_t end, bool crossing) {
    Channel& channel = *route.channel;
    const std::size_t left = end - offset;
    if (buffer.contiguous()) {
        Bytes rest(buffer.data + offset, left);
        const bool sent =
            crossing ? channel.send_crossing(label, rest) : channel.send_part(label, prefix, rest);
        if (!sent) return false;
        offset = end - rest.size();
    } else {
        const std::size_t wanted = prefix.size() + left;
        const MutableBytes room = channel.reserve(std::min(wanted, min_packet), wanted);
        if (room.empty()) return false;
        std::ranges::copy(prefix, room.begin());
        buffer.read(offset, room.subspan(prefix.size()));
        channel.commit(label, room.size());
        offset += room.size() - prefix.size();
    }
    ++commons.events;
    return true;
}

}  // namespace godwit
