#include "component/engine/rendezvous/view.hpp"

namespace godwit {

View::View(const Route& route, const Buffer& buffer, std::size_t offset, std::size_t length,
           Access access)
    : offset_(offset),
      staging_(buffer.contiguous() ? nullptr : std::make_unique_for_overwrite<std::byte[]>(length)),
      bytes_(staging_ ? staging_.get() : buffer.data + offset, length) {
    Lane& lane = *route.lane;
    const bool for_peer = access == Access::get_source || access == Access::put_target;
    if (lane.mode.local_keys || (for_peer && lane.mode.remote_keys)) {
        const std::uint64_t key = lane.mode.provider_keys ? 0 : ++lane.last_key;
        region_ = lane.transport->register_memory(bytes_, access, key);
    }
    if (staging_ && (access == Access::get_source || access == Access::put_source)) {
        buffer.read(offset, bytes_);
    }
    if (!for_peer) return;
    exposure_ = {.key_format = route.capabilities().key_format, .valid = 1};
    if (lane.mode.remote_keys) exposure_.memory.key = region_->remote_key();
    // Without a region there is nothing for an offset to start from.
    if (lane.mode.virtual_address || !lane.mode.remote_keys) {
        exposure_.memory.address = reinterpret_cast<std::uintptr_t>(bytes_.data());
    }
}

Step Mover::advance(Outlet& outlet) {
    Channel& channel = *outlet.route.channel;
    const bool puts = verb_ == Verb::put;
    const std::size_t longest = channel.capabilities().longest_rma(puts);
    while (!rest_.local.empty() && !denied_) {
        Rma piece = rest_;
        piece.local = piece.local.first(std::min(piece.local.size(), longest));
        const RmaResult result = puts ? channel.put(piece, done_) : channel.get(piece, done_);
        if (result == RmaResult::busy) return Step::waiting;
        denied_ = result == RmaResult::denied;
        rest_.local = rest_.local.subspan(piece.local.size());
        rest_.remote = rest_.remote + piece.local.size();
        ++outlet.commons.events;
    }
    if (in_flight()) return Step::waiting;
    return denied_ ? Step::failed : Step::finished;
}

}  // namespace godwit
