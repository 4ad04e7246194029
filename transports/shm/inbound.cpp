#include "transports/shm/inbound.hpp"

#include <algorithm>
#include <chrono>

namespace godwit::shm {

void RingReader::release_memory() {
    if (!std::exchange(visitor_.pool, {})) return;
    ring().court.is_wide.store(0, std::memory_order_relaxed);
    depopulate({reinterpret_cast<std::byte*>(&ring()) + narrow_ring_bytes,
                sizeof(Ring) - narrow_ring_bytes});
}

// A reader right behind a stream takes each line back after every record, and the sender then waits
// a round trip for each. A short time away lets the sender get whole lines ahead. It grows
// with the streak, so that a short burst loses little.
[[gnu::noinline]] void Inbound::hold_back() {
    using std::chrono::nanoseconds;
    constexpr nanoseconds time_per_record{25};
    constexpr nanoseconds longest_time_away{1000};
    constexpr unsigned longest_pooled_burst = 12;
    const bool pooled = streaming_->has_used_pool();
    held_at_ = streak_;
    if (streaming_->has_record() || (pooled && streak_ <= longest_pooled_burst)) return;
    const nanoseconds time_away =
        pooled ? longest_time_away : std::min(streak_ * time_per_record, longest_time_away / 2);
    const auto until = std::chrono::steady_clock::now() + time_away;
    while (std::chrono::steady_clock::now() < until) {
    }
}

// True if this process has sent something since it last received.
[[gnu::always_inline]] inline bool Inbound::begin_reading(RingReader& ring) {
    ring.shuttle().begin_hearing();
    if (streaming_ != &ring) [[unlikely]] {
        // While it pauses for one peer, this process could be needed by another.
        ring.shuttle().forget_pause();
        streaming_ = &ring;
        streak_ = 0;
    }
    if (turn_.records() == 0) return false;
    turn_.end();
    streak_ = 0;
    return true;
}

// Each step ends in a call of the next, so a poll that finds nothing saves no register.
[[gnu::always_inline]] inline unsigned Inbound::scan(Watched reader, unsigned delivered) {
    for (; reader != watched_.end(); ++reader) {
        const RingReader& ring = **reader;
        if (ring.has_volley()) return read_volley(reader, delivered);
        if (ring.has_record()) return read_records(reader, delivered);
        ring.watch_body();
    }
    return delivered;
}

// The rings that were not reached go first next time.
[[gnu::always_inline]] inline void Inbound::stop_at(Watched reader) {
    if (++reader != watched_.end()) [[unlikely]]
        std::rotate(watched_.begin(), reader, watched_.end());
}

[[gnu::noinline]] unsigned Inbound::read_volley(Watched reader, unsigned delivered) {
    RingReader& ring = **reader;
    begin_reading(ring);
    do {
        ++delivered;
        if (!ring.deliver_from_volley()) {
            stop_at(reader);
            return delivered;
        }
    } while (ring.shuttle().is_reading() && ring.has_volley());
    return scan(reader + 1, delivered);
}

[[gnu::noinline]] unsigned Inbound::read_records(Watched reader, unsigned delivered) {
    RingReader& ring = **reader;
    const bool answers = begin_reading(ring);
    if (answers && turn_.is_rally()) turn_.prepare_reply(ring.peek());
    const unsigned before = delivered;
    if (ring.drain(delivered)) {
        streak_ += delivered - before;
        has_chores_ |= streak_ > longest_unhurried_streak;
        return scan(reader + 1, delivered);
    }
    streak_ = 0;
    if (!ring.owes_position()) {
        if (!answers) ring.look_ahead();
    } else if (ring.lends_packet()) {
        owing_ = &ring;
        has_chores_ = true;
    } else {
        // The next poll may be long in coming, and the sender's slab would wait for it.
        ring.publish();
    }
    stop_at(reader);
    return delivered;
}

[[gnu::noinline]] unsigned Inbound::poll_after_chores() {
    has_chores_ = false;
    if (owing_ != nullptr) std::exchange(owing_, nullptr)->publish();
    if (bell_.bits.load(std::memory_order_relaxed) != 0) answer_bell();
    if (until_review_ == 0) review_watched();
    // What arrives after this process has sent something may be an answer, and is urgent.
    if (turn_.records() == 0 && streak_ > longest_unhurried_streak && streak_ != held_at_)
        hold_back();
    if (awaited_ != nullptr) std::exchange(awaited_, nullptr)->wait_for_answer();
    return scan(watched_.begin(), 0);
}

unsigned Inbound::poll() {
    if (--until_review_ == 0 || has_chores_ || bell_.bits.load(std::memory_order_relaxed) != 0)
        [[unlikely]]
        return poll_after_chores();
    return scan(watched_.begin(), 0);
}

Ring* Inbound::ring_from(ProcessId peer) const {
    const auto found = readers_.find(peer);
    return found == readers_.end() ? nullptr : &found->second.ring();
}

void Inbound::watch(RingReader& reader) {
    reader.ring().unwatched.store(0, std::memory_order_relaxed);
    if (!std::exchange(reader.watched, true)) watched_.push_back(&reader);
}

[[gnu::noinline]] void Inbound::answer_bell() {
    const std::uint64_t bits = bell_.bits.exchange(0, std::memory_order_acquire);
    if ((bits & arrival_bit) != 0) {
        for (Visitor& visitor : door_.take_visitors()) {
            const ProcessId id = visitor.id;
            const auto [entry, created] =
                readers_.try_emplace(id, std::move(visitor), host_.inbox(id), shuttles_[id]);
            if (!created) fail("shm: two processes both claim to be ", host_.describe(id));
            watch(entry->second);
        }
    }
    for (auto& [id, reader] : readers_) {
        if ((bits & reader.bell_mask()) != 0 && reader.has_packet()) watch(reader);
    }
}

// A quiet ring is first told to use the bell, and dropped only one review later. The sender has no
// fence between its record and its look at `unwatched`, so for an instant both sides can miss each
// other; the delay covers that in practice, and `sweep_one` does in principle.
[[gnu::noinline]] void Inbound::review_watched() {
    until_review_ = polls_per_review;
    std::size_t spare = watched_.size() - std::min(watched_.size(), always_watched);
    std::erase_if(watched_, [&](RingReader* reader) {
        auto& unwatched = reader->ring().unwatched;
        const bool told = unwatched.load(std::memory_order_relaxed) != 0;
        if (reader->check_read() || reader->has_packet() || spare == 0) {
            if (told) unwatched.store(0, std::memory_order_relaxed);
            return false;
        }
        --spare;
        unwatched.store(1, std::memory_order_relaxed);
        reader->watched = !told;
        return told;
    });
    sweep_one();
}

// Also lets go of the memory of senders that have ended, as spawned ones do.
void Inbound::sweep_one() {
    auto next = readers_.upper_bound(swept_);
    if (next == readers_.end()) next = readers_.begin();
    if (next == readers_.end()) return;
    swept_ = next->first;
    RingReader& reader = next->second;
    const bool closed = reader.ring().closed.load(std::memory_order_acquire) != 0;
    if (reader.has_packet()) {
        watch(reader);
    } else if (closed) {
        reader.release_memory();
    }
}

}  // namespace godwit::shm
