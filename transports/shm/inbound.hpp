#pragma once

#include <map>

#include "transports/shm/door.hpp"
#include "transports/shm/shuttle.hpp"
#include "transports/shm/turn.hpp"

namespace godwit::shm {

// Reads one sender's ring.
class RingReader : Pinned {
public:
    RingReader(Visitor visitor, Inbox& inbox, Shuttle& shuttle)
        : shuttle_(shuttle), visitor_(std::move(visitor)), inbox_(inbox) {
        shuttle.set_peers(ring().court);
    }

    Ring& ring() const { return *visitor_.ring; }
    std::uint64_t bell_mask() const { return std::uint64_t{1} << visitor_.bell_bit; }

    Shuttle& shuttle() const { return shuttle_; }

    bool has_record() const { return next_header() != 0; }
    [[gnu::always_inline]] bool has_volley() const { return shuttle_.has_packet(position_); }
    bool has_packet() const { return has_record() || has_volley(); }
    [[gnu::always_inline]] bool deliver_from_volley() {
        last_length_ = 0;
        seen_position_ = unseen;
        return shuttle_.deliver(inbox_);
    }
    RecordHeader peek() const { return std::bit_cast<RecordHeader>(next_header()); }

    // Polls the lines of a record as long as the last, so that they come with its header and not
    // one round trip later.
    void watch_body() const {
        if (last_length_ <= first_line_bytes) [[likely]]
            return;
        prefetch<Intent::read>(ring().body_at(position_) + first_line_bytes,
                               last_length_ - first_line_bytes);
    }

    // Only where more is likely to follow: otherwise the sender would have to take the lines back.
    void look_ahead() const {
        prefetch<Intent::read>(&ring().header_at(position_), 2 * cache_line);
    }

    // Delivers up to a batch of packets and counts them. False if the inbox asked for no more.
    [[gnu::always_inline]] bool drain(unsigned& delivered) {
        Ring& shared = ring();
        for (unsigned left = batch; left != 0; --left) {
            std::uint64_t& record = shared.header_at(position_);
            const std::uint64_t word = std::atomic_ref(record).load(std::memory_order_acquire);
            if (word == 0) break;
            const auto header = std::bit_cast<RecordHeader>(word);
            if (header.length > max_inline) [[unlikely]]
                fail_corrupt();
            Bytes packet(reinterpret_cast<const std::byte*>(&record + 1), header.length);
            const std::uint64_t at =
                std::exchange(position_, after_record(position_, header.length));
            last_length_ = header.length;
            if (header.form != inline_form) [[unlikely]] {
                if (header.form == marker_form) {
                    if (pass_marker(at)) continue;
                    break;
                }
                packet = pooled(packet);
            }
            const bool wanted = inbox_.deliver(std::bit_cast<Label>(word), packet);
            ++delivered;
            if (!wanted) return false;
            look_ahead();
            if (owes_position()) [[unlikely]]
                publish();
        }
        return true;
    }

    bool lends_packet() const { return inbox_.keeps_payload(); }
    // After `drain` has given false, this is left to the caller: the last packet may be in use.
    bool owes_position() const { return position_ >= publish_at_; }
    void publish() {
        ring().consumed.store(position_, std::memory_order_release);
        publish_at_ = position_ + publish_step;
    }

    // For its last packet, which publishes the position.
    bool has_used_pool() const { return publish_at_ == position_ + publish_step; }

    // Whether it has been read since the last such call.
    bool check_read() { return std::exchange(seen_position_, position_) != position_; }

    // The ring stays, because its shared words may be in use.
    void release_memory();

    bool watched = false;

private:
    static constexpr unsigned batch = 256;
    static constexpr std::uint64_t unseen = 1;  // no position is odd
    // A sender that waits for room reads `consumed`, and each write then costs a cache miss.
    static constexpr std::size_t publish_step = ring_bytes / 8;

    std::uint64_t next_header() const {
        return std::atomic_ref(ring().header_at(position_)).load(std::memory_order_acquire);
    }

    // False if a volley comes first, in which case the marker is met again.
    [[gnu::noinline]] bool pass_marker(std::uint64_t at) {
        if (shuttle_.has_packet(at)) {
            position_ = at;
            return false;
        }
        if (shuttle_.is_reading()) shuttle_.end_reading();
        if (owes_position()) publish();
        return true;
    }

    Bytes pooled(Bytes body) {
        const auto span = take<PoolSpan>(body);
        if (std::size_t{span.offset} + span.length > pool_bytes || !visitor_.pool) fail_corrupt();
        publish_at_ = position_;
        shuttle_.note_heard(span.length);
        ring().heartbeat.store(position_, std::memory_order_relaxed);
        return {visitor_.pool.get() + span.offset, span.length};
    }

    std::uint64_t position_ = 0;
    std::uint64_t publish_at_ = publish_step;
    std::size_t last_length_ = 0;
    Shuttle& shuttle_;
    Visitor visitor_;
    Inbox& inbox_;
    std::uint64_t seen_position_ = 0;
};

// All the rings that lead to this process. A poll looks only at those that were busy lately and at
// the bell, so an idle one costs the same with any number of peers.
class Inbound {
public:
    Inbound(Door& door, Host& host) : bell_(door.bell()), door_(door), host_(host) {}

    unsigned poll();
    Turn& turn() { return turn_; }
    // The next poll begins with that shuttle's pause.
    void await(Shuttle& shuttle) {
        awaited_ = &shuttle;
        has_chores_ = true;
    }

    Shuttle& shuttle_with(ProcessId peer) { return shuttles_[peer]; }
    // Null if the peer has not connected.
    Ring* ring_from(ProcessId peer) const;

private:
    static constexpr unsigned polls_per_review = 2048;
    static constexpr unsigned longest_unhurried_streak = 2;
    static constexpr std::size_t always_watched = 2;

    using Watched = std::vector<RingReader*>::iterator;

    // These give the number of packets delivered, counting on from `delivered`.
    unsigned poll_after_chores();
    unsigned scan(Watched reader, unsigned delivered);
    unsigned read_volley(Watched reader, unsigned delivered);
    unsigned read_records(Watched reader, unsigned delivered);

    bool begin_reading(RingReader& ring);
    void stop_at(Watched reader);
    void hold_back();
    void answer_bell();
    void watch(RingReader& reader);
    void review_watched();
    void sweep_one();

    std::vector<RingReader*> watched_;
    bool has_chores_ = false;
    RingReader* owing_ = nullptr;
    Shuttle* awaited_ = nullptr;
    Bell& bell_;
    Turn turn_;
    unsigned until_review_ = polls_per_review;
    const RingReader* streaming_ = nullptr;
    unsigned streak_ = 0;  // packets in a row from that ring, with the inbox wanting more
    unsigned held_at_ = 0;
    Door& door_;
    Host& host_;
    std::map<ProcessId, Shuttle> shuttles_;
    std::map<ProcessId, RingReader> readers_;
    ProcessId swept_;
};

}  // namespace godwit::shm
