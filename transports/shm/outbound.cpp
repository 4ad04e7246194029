#include "transports/shm/outbound.hpp"

#include <algorithm>

#include "base/copy.hpp"

namespace godwit::shm {
namespace {

constexpr std::size_t shortest_fragment = 4 * KiB;
constexpr std::size_t longest_fragment = 32 * KiB;
// The sender keeps taking this much of the ring back from the receiver, whose CPU reads ahead.
constexpr std::size_t ring_prefetch = 8 * cache_line;
// And this much of the pool after a short packet; for longer ones the CPU does it unasked.
constexpr std::size_t pool_prefetch = 2 * KiB;
// A streaming copy has a fixed cost that shorter ones cannot repay.
constexpr std::size_t shortest_stream = 1536;
// In a rally the lines are ours already, which makes a cached copy cheaper.
constexpr std::size_t shortest_stream_in_rally = 2816;

static_assert(min_packet <= longest_streamed_prefix);

// The receiver copies one fragment out while the sender copies the next one in. Streaming stores
// cost a fence per fragment, so theirs are longer. Equal lengths leave no stub at the end.
std::size_t fragment_length(std::size_t message_bytes, bool streaming) {
    const std::size_t longest =
        streaming ? std::clamp(message_bytes / 2, 2 * shortest_fragment, longest_fragment)
                  : std::clamp(message_bytes / 8, shortest_fragment, longest_fragment);
    if (message_bytes <= longest || longest == longest_fragment) return longest;
    const std::size_t fragments = (message_bytes + longest - 1) / longest;
    return round_up(message_bytes / fragments + 1, cache_line);
}

}  // namespace

Capabilities best_capabilities() {
    return {.max_packet = shortest_fragment,
            .inline_bytes = max_inline,
            .eager_bytes = 256 * KiB,
            .get = true,
            .put = true,
            .max_rma = 1024 * MiB,
            .rma_uses_cpu = true,
            .key_format = 0x73686d,
            .latency_ns = 100,
            .megabytes_per_second = 15'000};
}

Outbound::Outbound(const Base& base, ProcessId peer, const Address& address, Admission admission)
    : Channel(best_capabilities()),
      ring_(*admission.ring),
      base_(base),
      tenancy_(ring_),
      distance_(ring_.heartbeat),
      admission_(std::move(admission)),
      peer_(peer),
      cma_(admission_.pid, address, capabilities_) {}

std::string Outbound::describe() const {
    return capabilities_.get ? "shared memory and CMA" : "shared memory without CMA";
}

SharedWords Outbound::shared_words() {
    Ring* const opposite = base_.inbound.ring_from(peer_);
    if (opposite == nullptr) return {.own = ring_.words};
    return {.own = ring_.words, .peers = opposite->words};
}

// The header after the record must be free as well.
bool Outbound::look_for_room() {
    room_until_ = ring_.consumed.load(std::memory_order_acquire) + ring_bytes - longest_record;
    return position_ < room_until_;
}

bool Outbound::streams(std::size_t length) const {
    return length >= shortest_stream && distance_.is_far() &&
           (length >= shortest_stream_in_rally || !base_.inbound.turn().is_rally());
}

// In the pool a payload starts a line, and the rest of its first and last lines is padding.
void Outbound::fill(std::byte* room, Bytes prefix, Bytes payload) const {
    std::byte* const start = room + prefix.size();
    if (streams(payload.size())) return stream_padded(start, prefix, payload);
    copy_bytes(room, prefix.data(), prefix.size());
    copy_bytes(start, payload.data(), payload.size());
}

[[gnu::noinline]] void Outbound::ring_bell() {
    admission_.bell->bits.fetch_or(admission_.bell_mask, std::memory_order_release);
}

// The receiver keeps taking back the line that it polls, so that line is written last and in one
// go: `fill` writes whatever of the body is not there yet.
template <class Fill>
[[gnu::always_inline]] inline void Outbound::publish(Label label, std::uint8_t form,
                                                     std::size_t length, Fill fill) {
    Ring& ring = ring_;
    const std::uint64_t at = position_;
    const std::uint64_t next = position_ = after_record(at, length);
    const RecordHeader rest{.form = form, .length = static_cast<std::uint16_t>(length)};
    std::atomic_ref(ring.header_at(next)).store(0, std::memory_order_relaxed);
    fill(ring.body_at(at));
    std::atomic_ref(ring.header_at(at))
        .store(std::bit_cast<std::uint64_t>(label) | std::bit_cast<std::uint64_t>(rest),
               std::memory_order_release);
    base_.inbound.turn().note_record(&ring.header_at(next));
    if (next % cache_line == 0)
        prefetch<Intent::write>(&ring.header_at(next + cache_line), ring_prefetch);
    if (ring.unwatched.load(std::memory_order_relaxed) != 0) [[unlikely]]
        ring_bell();
}

bool Outbound::send(Label label, Bytes payload) {
    if (position_ >= room_until_ || payload.size() > longest_short_copy) [[unlikely]] {
        return send_otherwise(label, payload);
    }
    publish(label, inline_form, payload.size(),
            [payload](std::byte* body) { copy_short(body, payload.data(), payload.size()); });
    return true;
}

[[gnu::noinline]] bool Outbound::send_otherwise(Label label, Bytes payload) {
    if (!ring_has_room()) return false;
    if (payload.size() <= max_inline) {
        const std::size_t head = std::min(payload.size(), first_line_bytes);
        copy_bytes(ring_.body_at(position_) + head, payload.data() + head, payload.size() - head);
        publish(label, inline_form, payload.size(),
                [&](std::byte* body) { copy_short(body, payload.data(), head); });
        return true;
    }
    const MutableBytes room = base_.pool.reserve(tenancy_, payload.size(), payload.size(), 0);
    if (room.empty()) return false;
    fill(room.data(), {}, payload);
    publish_room(label, room);
    return true;
}

// Null if busy. With the pool gone to sleeping receivers, a channel that has nothing there to wait
// for goes on through its ring.
MutableBytes Outbound::find_room(std::size_t wanted, std::size_t longest, std::size_t aligned) {
    if (!ring_has_room()) return {};
    if (wanted > max_inline) {
        const std::size_t most = std::min(wanted, longest);
        const MutableBytes room =
            base_.pool.reserve(tenancy_, std::min(most, shortest_fragment), most, aligned);
        if (!room.empty() || !tenancy_.leases.empty()) return room;
    }
    return {ring_.body_at(position_), std::min(wanted, max_inline)};
}

void Outbound::publish_room(Label label, Bytes used) {
    std::byte* const body = ring_.body_at(position_);
    if (used.data() == body) return publish(label, inline_form, used.size(), [](std::byte*) {});
    const bool streamed = streams(used.size());
    const PoolSpan span = base_.pool.commit(tenancy_, used, after_record(position_, sizeof span));
    publish(label, pooled_form, sizeof span,
            [span](std::byte* to) { std::memcpy(to, &span, sizeof span); });
    distance_.tick();
    Turn& turn = base_.inbound.turn();
    turn.note_pooled(used.size());
    if (streamed) return;
    base_.pool.expect(used.size());
    if (turn.records() > 1 && used.size() < shortest_fragment)
        base_.pool.prefetch_next(std::min(2 * used.size(), pool_prefetch));
}

std::optional<std::size_t> Outbound::send_part(Label label, Bytes prefix, Bytes payload,
                                               std::size_t message_bytes) {
    // Late in a burst the receiver has enough to do, and short fragments would only add overhead.
    const std::size_t fragment = fragment_length(
        std::max(message_bytes, 4 * base_.inbound.turn().pooled_bytes()), distance_.is_far());
    const MutableBytes room =
        find_room(prefix.size() + payload.size(), prefix.size() + fragment, prefix.size());
    if (room.data() == nullptr) return std::nullopt;
    const std::size_t taken = room.size() - prefix.size();
    fill(room.data(), prefix, payload.first(taken));
    publish_room(label, room);
    return taken;
}

MutableBytes Outbound::reserve(std::size_t /*least*/, std::size_t most) {
    const MutableBytes room = find_room(most, packed_bytes, 0);
    reserved_ = room.data();
    reserved_scratch_ = streams(room.size());
    return reserved_scratch_ ? base_.scratch.first(room.size()) : room;
}

void Outbound::commit(Label label, std::size_t length) {
    if (reserved_scratch_) fill(reserved_, {}, base_.scratch.first(length));
    publish_room(label, {reserved_, length});
}

}  // namespace godwit::shm
