#include "transports/shm/outbound.hpp"

#include <algorithm>

#include "base/copy.hpp"

namespace godwit::shm {
namespace {

// The receiver copies one packet out while the sender copies the next one in. Shorter ones start
// that overlap sooner, but lose more than they gain as soon as both ranks send.
constexpr std::size_t longest_packet = 32 * KiB;
// Each swap of courts costs a round trip, and a record has 16 bits for the length.
constexpr std::size_t longest_crossing_packet = 56 * KiB;
// The rest of a slab is used if it has this much room.
constexpr std::size_t shortest_room = 4 * KiB;
// The sender keeps taking this much of the ring back from the receiver, whose CPU reads ahead.
constexpr std::size_t ring_prefetch = 8 * cache_line;
// And this much of the pool after a short packet; for longer ones the CPU does it unasked.
constexpr std::size_t pool_prefetch = 2 * KiB;
// A streaming copy has a fixed cost that shorter ones cannot repay. A burst hides some of it, and
// in a rally the lines are ours already, which makes a cached copy cheaper.
constexpr std::size_t shortest_stream_in_burst = 1280;
constexpr std::size_t shortest_stream = 1536;
constexpr std::size_t shortest_stream_in_rally = 2816;
// Between near cores, lines of the pool that are ours beat lines of the ring that are being polled.
constexpr std::size_t longest_inline_in_near_rally = 2 * cache_line - sizeof(RecordHeader);
// The time of a few packets from memory.
constexpr std::chrono::microseconds longest_wait_for_court{25};

static_assert(min_packet <= longest_streamed_prefix);

// Copies all but the bytes that share the header's line, and gives a function that copies those.
[[gnu::always_inline]] inline auto fill_but_for(std::size_t in_first_line, std::byte* body,
                                                Bytes payload) {
    const Bytes head = take_bytes(payload, std::min(payload.size(), in_first_line));
    copy_bytes(body + head.size(), payload.data(), payload.size());
    return [head](std::byte* to) { copy_short(to, head.data(), head.size()); };
}

}  // namespace

Capabilities best_capabilities() {
    return {.max_packet = longest_packet,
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
    : Channel(&capabilities_),
      ring_(*admission.ring),
      base_(base),
      shuttle_(base.inbound.shuttle_with(peer)),
      tenancy_(ring_),
      distance_(ring_.heartbeat),
      admission_(std::move(admission)),
      peer_(peer),
      cma_(admission_.pid, address, capabilities_) {
    shuttle_.set_own(ring_.court);
}

std::string Outbound::describe() const {
    return capabilities_.get ? "shared memory and CMA" : "shared memory without CMA";
}

SharedWords Outbound::shared_words() {
    Ring* const opposite = base_.inbound.ring_from(peer_);
    if (opposite == nullptr) return {.own = ring_.words};
    return {.own = ring_.words, .peers = opposite->words};
}

bool Outbound::streams(std::size_t length) const {
    if (length < shortest_stream_in_burst || !distance_.is_far()) return false;
    const Turn& turn = base_.inbound.turn();
    return turn.is_burst() ||
           length >= (turn.is_rally() ? shortest_stream_in_rally : shortest_stream);
}

// In the pool a payload starts a line, and the rest of its first and last lines is padding.
[[gnu::always_inline]] inline void Outbound::fill(const Room& room, Bytes prefix, Bytes payload) {
    std::byte* const start = room.bytes.data() + prefix.size();
    if (room.place == Place::far_pool) return stream_padded(start, prefix, payload);
    copy_bytes(room.bytes.data(), prefix.data(), prefix.size());
    copy_bytes(start, payload.data(), payload.size());
}

[[gnu::noinline]] void Outbound::ring_bell() {
    admission_.bell->bits.fetch_or(admission_.bell_mask, std::memory_order_release);
}

[[gnu::always_inline]] inline void Outbound::alert_receiver() {
    if (ring_.unwatched.load(std::memory_order_relaxed) != 0) [[unlikely]]
        ring_bell();
}

[[gnu::always_inline]] inline void Outbound::announce() {
    shuttle_.note_sent();
    base_.inbound.turn().note_record(&ring_.header_at(position_));
    alert_receiver();
}

// The receiver keeps taking back the line that it polls, so that line is written last and in one
// go: `fill` writes whatever of the body is not there yet.
template <class Fill>
[[gnu::always_inline]] inline void Outbound::append(Label label, std::uint8_t form,
                                                    std::size_t length, Fill fill) {
    Ring& ring = ring_;
    const std::uint64_t at = position_;
    const std::uint64_t next = position_ = after_record(at, length);
    std::atomic_ref(ring.header_at(next)).store(0, std::memory_order_relaxed);
    fill(ring.body_at(at));
    std::atomic_ref(ring.header_at(at))
        .store(header_word(label, form, length), std::memory_order_release);
    if (next % cache_line == 0)
        prefetch<Intent::write>(&ring.header_at(next + cache_line), ring_prefetch);
}

template <class Fill>
[[gnu::always_inline]] inline void Outbound::publish(Label label, std::uint8_t form,
                                                     std::size_t length, Fill fill) {
    append(label, form, length, fill);
    announce();
}

// The next record finds no room, and so goes through `look_for_room`.
template <class Fill>
[[gnu::always_inline]] inline void Outbound::write_to_court(Label label, std::size_t length,
                                                            Fill fill) {
    shuttle_.send(label, length, position_, fill);
    room_until_ = 0;
}

template <class Fill>
[[gnu::always_inline]] inline void Outbound::volley(Label label, std::size_t length, Fill fill) {
    write_to_court(label, length, fill);
    if (!shuttle_.is_planned()) base_.inbound.await(shuttle_);
    announce();
}

// The header after the record must be free as well. A record must not overtake the volley before
// it, so a marker comes between the two.
bool Outbound::look_for_room() {
    const std::uint64_t limit =
        ring_.consumed.load(std::memory_order_acquire) + ring_bytes - longest_record;
    if (position_ >= limit) return false;
    if (std::exchange(room_until_, limit) == 0) {
        shuttle_.cut_short();
        append({}, marker_form, 0, [](std::byte*) {});
    }
    return position_ < limit;
}

// The first few channels that have a use for it get memory for their court's wide part.
void Outbound::widen_court() {
    if (!std::exchange(tried_to_widen_, true) && base_.pool.take_wide_court() &&
        populate(&ring_, sizeof ring_)) {
        ring_.court.is_wide.store(1, std::memory_order_release);
    }
}

bool Outbound::court_has_room(std::size_t extent) {
    if (extent > shuttle_.warm_extent()) return false;
    if (extent > Court::narrow_bytes) widen_court();
    return shuttle_.holds_court() && shuttle_.court().holds(extent);
}

[[gnu::always_inline]] inline bool Outbound::joins_volley(std::size_t length) {
    if (!shuttle_.is_planned()) return false;
    if (court_has_room(shuttle_.extent_with(length))) return true;
    shuttle_.drop_plan();
    return false;
}

[[gnu::always_inline]] inline Outbound::Room Outbound::pool_room(std::size_t least,
                                                                 std::size_t most,
                                                                 std::size_t aligned) {
    const MutableBytes bytes = base_.pool.reserve(tenancy_, least, most, aligned);
    return {bytes, streams(bytes.size()) ? Place::far_pool : Place::pool};
}

bool Outbound::send(Label label, Bytes payload) {
    const auto fill = [payload](std::byte* body) {
        copy_short(body, payload.data(), payload.size());
    };
    if (payload.size() > longest_short_copy) [[unlikely]]
        return send_otherwise(label, payload);
    if (!shuttle_.is_planned() && position_ < room_until_) {
        publish(label, inline_form, payload.size(), fill);
    } else if (shuttle_.is_planned() && shuttle_.holds_court() &&
               shuttle_.extent_with(longest_short_copy) <= Shuttle::short_volley) {
        volley(label, payload.size(), fill);
    } else {
        return send_otherwise(label, payload);
    }
    return true;
}

[[gnu::noinline]] bool Outbound::send_otherwise(Label label, Bytes payload) {
    if (joins_volley(payload.size())) {
        volley(label, payload.size(),
               fill_but_for(Court::first_line_bytes, shuttle_.room(), payload));
        return true;
    }
    if (!ring_has_room()) return false;
    const bool near_rally = base_.inbound.turn().is_rally() && !distance_.is_far();
    if (payload.size() > (near_rally ? longest_inline_in_near_rally : max_inline)) {
        const Room room = pool_room(payload.size(), payload.size(), 0);
        if (!room.bytes.empty()) {
            fill(room, {}, payload);
            publish_room(label, room);
            return true;
        }
        if (payload.size() > max_inline) return false;
    }
    publish(label, inline_form, payload.size(),
            fill_but_for(first_line_bytes, ring_.body_at(position_), payload));
    return true;
}

// Null if busy. With the pool gone to sleeping receivers, a channel that has nothing there to wait
// for goes on through its ring.
[[gnu::always_inline]] inline Outbound::Room Outbound::find_room(std::size_t wanted,
                                                                 std::size_t longest,
                                                                 std::size_t aligned) {
    const std::size_t most = std::min(wanted, longest);
    if (joins_volley(most)) return {{shuttle_.room(), most}, Place::court};
    if (!ring_has_room()) return {};
    if (wanted > max_inline) {
        const Room room = pool_room(std::min(most, shortest_room), most, aligned);
        if (!room.bytes.empty() || !tenancy_.leases.empty()) return room;
    }
    return {{ring_.body_at(position_), std::min(wanted, max_inline)}, Place::ring};
}

[[gnu::always_inline]] inline void Outbound::publish_room(Label label, const Room& used) {
    const std::size_t length = used.bytes.size();
    if (used.place == Place::court) return volley(label, length, [](std::byte*) {});
    if (used.place == Place::ring) return publish(label, inline_form, length, [](std::byte*) {});
    const PoolSpan span =
        base_.pool.commit(tenancy_, used.bytes, after_record(position_, sizeof span));
    publish(label, pooled_form, sizeof span,
            [span](std::byte* to) { std::memcpy(to, &span, sizeof span); });
    distance_.tick();
    if (used.place == Place::far_pool) return;
    base_.pool.expect(length);
    if (base_.inbound.turn().records() > 1 && length < 2 * pool_prefetch)
        base_.pool.prefetch_next(std::min(2 * length, pool_prefetch));
}

bool Outbound::send_part(Label label, Bytes prefix, Bytes& payload) {
    court_awaited_since_.reset();
    return send_anywhere(label, prefix, payload);
}

bool Outbound::send_anywhere(Label label, Bytes prefix, Bytes& payload) {
    const Room room =
        find_room(prefix.size() + payload.size(), prefix.size() + longest_packet, prefix.size());
    if (room.bytes.data() == nullptr) return false;
    fill(room, prefix, take_bytes(payload, room.bytes.size() - prefix.size()));
    publish_room(label, room);
    return true;
}

// The peer may have stopped. A wait that has run out stays so until a court comes.
bool Outbound::waits_for_court() {
    const auto now = std::chrono::steady_clock::now();
    if (!court_awaited_since_) court_awaited_since_ = now;
    return now - *court_awaited_since_ < longest_wait_for_court;
}

// Each packet is a whole volley, so the two ends keep swapping courts, and write only lines that
// they have just read. These do not count as turns, or a short packet would take a court next.
void Outbound::pass_court(Label label, std::size_t length) {
    court_awaited_since_.reset();
    shuttle_.plan_last_packet();
    label.flags = Label::tradable;
    write_to_court(label, length, [](std::byte*) {});
    alert_receiver();
}

bool Outbound::send_crossing(Label label, Bytes& payload) {
    widen_court();
    if (!shuttle_.both_courts_hold(shuttle_.extent_with(longest_crossing_packet)))
        return send_part(label, {}, payload);
    if (!shuttle_.holds_court()) return !waits_for_court() && send_anywhere(label, {}, payload);
    const std::size_t length = std::min(payload.size(), longest_crossing_packet);
    copy_bytes(shuttle_.room(), take_bytes(payload, length).data(), length);
    pass_court(label, length);
    return true;
}

bool Outbound::trade(Bytes arrived, std::byte* target, Label label, Bytes payload) {
    if (!shuttle_.holds_court() || shuttle_.room() != arrived.data()) return false;
    copy_through(target, shuttle_.room(), payload.data(), arrived.size());
    pass_court(label, arrived.size());
    return true;
}

// For a far receiver, the caller fills the scratch packet instead.
MutableBytes Outbound::reserve(std::size_t /*least*/, std::size_t most) {
    reserved_ = find_room(most, packed_bytes, 0);
    const MutableBytes bytes = reserved_.bytes;
    return reserved_.place == Place::far_pool ? base_.scratch.first(bytes.size()) : bytes;
}

void Outbound::commit(Label label, std::size_t length) {
    const Room used{reserved_.bytes.first(length), reserved_.place};
    if (used.place == Place::far_pool) fill(used, {}, base_.scratch.first(length));
    publish_room(label, used);
}

}  // namespace godwit::shm
