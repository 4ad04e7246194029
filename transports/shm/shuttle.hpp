#pragma once

#include "transports/shm/layout.hpp"
#include "transports/shm/pause.hpp"
#include "transports/shm/prefetch.hpp"

namespace godwit::shm {

// Carries the packets of two processes that answer each other, a few packets at a time.
//
// A line of a ring or a pool moves twice for each use: the sender takes it from the receiver, and
// the receiver takes it back. A Court's lines move once, because whoever has read them writes next.
//
// What an end writes into a court in one go is a volley. Each end starts with the court of its own
// ring, and gains a court with each volley that it has read to the end. So its even volleys lie in
// its own court and its odd ones in the peer's.
class Shuttle : Pinned {
public:
    // A volley this long is worth sending whatever the peer has sent.
    static constexpr std::size_t short_volley = 512;

    // Neither end sends a volley before both rings exist.
    void set_own(Court& court) {
        own_ = out_.court = &court;
        ++lead_;
    }
    void set_peers(Court& court) { peers_ = in_.court = &court; }

    // For what passes between the two by any way. The next volley is planned to have as many
    // packets as the shorter of this end's last two turns: too few cost less than too many.
    void note_sent() { ++sent_; }
    void note_heard(std::size_t bytes) { heard_ += bytes; }
    void begin_hearing() {
        if (sent_ == 0) return;
        const std::uint64_t usual = std::min(sent_, sent_before_);
        if (out_.offset == 0) planned_ = usual <= most_packets ? usual : 0;
        sent_before_ = std::exchange(sent_, 0);
        heard_ = 0;
    }
    void forget_pause() { pause_.forget(); }

    // Call between writing and the next look. Learning waits until here, where time costs nothing.
    void wait_for_answer() {
        if (newest_extent_ != 0) {
            pause_.learn(newest_extent_ == last_extent_, Pause::Clock::now);
            if ((newest_form_ & resting_form) != 0) pause_.join_rest();
            last_extent_ = std::exchange(newest_extent_, 0);
        }
        if (lead_ < 0 || !pause_.serve()) return;
        // The header goes first, since only a look at it can tell that this was too early.
        prefetch<Intent::write>(&in_.header(), 1);
        claim(in_.body(), last_extent_ - sizeof(RecordHeader));
    }

    // `position` is how far the peer's ring has been read.
    [[gnu::always_inline]] bool has_packet(std::uint64_t position) {
        if (lead_ < 0) return false;
        prefetch<Intent::write>(&in_.header(), 1);
        const std::uint64_t word = std::atomic_ref(in_.header()).load(std::memory_order_acquire);
        if ((std::bit_cast<RecordHeader>(word).form & in_.form) != 0 &&
            in_.court->position == position) {
            return true;
        }
        pause_.note_miss();
        return false;
    }

    // Follows a `has_packet` that was true, and gives what Inbox::deliver does.
    [[gnu::always_inline]] bool deliver(Inbox& inbox) {
        const std::uint64_t word = std::atomic_ref(in_.header()).load(std::memory_order_relaxed);
        const auto header = std::bit_cast<RecordHeader>(word);
        const Bytes packet(in_.body(), header.length);
        pause_.note_packet(!is_reading());
        in_.offset = Court::after_packet(in_.offset, packet.size());
        if (!in_.court->holds(in_.offset)) [[unlikely]]
            fail_corrupt();
        claim(packet.data(), packet.size());
        note_heard(packet.size());
        newest_form_ = header.form;
        if ((header.form & closing_form) != 0) end_reading();
        return inbox.deliver(std::bit_cast<Label>(word), packet);
    }

    // Whether the peer's volley has begun and not ended.
    bool is_reading() const { return in_.offset != 0; }
    [[gnu::always_inline]] void end_reading() {
        newest_extent_ = in_.offset;
        in_.change_court(peers_, own_);
        --lead_;
    }

    bool is_planned() const { return planned_ != 0; }
    bool holds_court() const { return lead_ <= 0; }
    bool both_courts_hold(std::size_t extent) const {
        return peers_ != nullptr && own_->holds(extent) && peers_->holds(extent);
    }
    // These three need `holds_court`.
    void plan_last_packet() { planned_ = 1; }
    const Court& court() const { return *out_.court; }
    std::byte* room() const { return out_.body(); }
    std::size_t extent_with(std::size_t length) const {
        return Court::after_packet(out_.offset, length);
    }
    // Beyond this, lines have not come from the peer lately, and the pool is quicker.
    std::size_t warm_extent() const { return short_volley + heard_ + heard_ / 4; }

    // `position` is that of this end's ring. `fill` writes whatever of the body is not there yet.
    template <class Fill>
    [[gnu::always_inline]] void send(Label label, std::size_t length, std::uint64_t position,
                                     Fill fill) {
        const Cursor at = out_;
        unsigned form = at.form | Label::lasting;
        if (--planned_ == 0) {
            form |= pause_.is_resting() ? closing_form | resting_form : closing_form;
            end_writing();
        } else {
            out_.offset = extent_with(length);
            std::atomic_ref(out_.header()).store(0, std::memory_order_relaxed);
        }
        fill(at.body());
        if (at.offset == 0) at.court->position = position;
        std::atomic_ref(at.header())
            .store(header_word(label, form, length), std::memory_order_release);
    }

    // The rest of this turn goes by the ring. A volley that has begun needs `cut_short` too.
    void drop_plan() {
        if (out_.offset == 0) planned_ = 0;
    }
    // Goes with a marker in the ring, which tells the reader.
    void cut_short() {
        if (out_.offset != 0) end_writing();
        planned_ = 0;
    }

private:
    static constexpr std::uint64_t most_packets = 16;

    struct Cursor {
        Court* court = nullptr;
        std::size_t offset = 0;  // 0 between volleys
        unsigned form = owner_form;

        std::uint64_t& header() const { return court->records[offset / sizeof(RecordHeader)]; }
        std::byte* body() const { return reinterpret_cast<std::byte*>(&header() + 1); }
        void change_court(Court* writers, Court* readers) {
            form ^= owner_form | guest_form;
            court = form == owner_form ? writers : readers;
            offset = 0;
        }
    };

    // Asks for the lines after the first all at once, and for writing. A longer range would only
    // get in the way of the copy that reads it.
    static void claim(const std::byte* start, std::size_t bytes) {
        if (bytes > Court::first_line_bytes && bytes <= 5 * KiB) [[unlikely]]
            prefetch<Intent::write>(start + Court::first_line_bytes,
                                    bytes - Court::first_line_bytes);
    }

    [[gnu::always_inline]] void end_writing() {
        out_.change_court(own_, peers_);
        ++lead_;
    }

    int lead_ = -1;  // whole volleys written less those read, from -1 to 1
    std::uint8_t newest_form_ = 0;
    Cursor in_;
    Pause pause_;
    std::uint64_t planned_ = 0;  // packets that the volley is yet to have
    std::uint64_t sent_ = 0;     // packets since the peer was last heard
    std::uint64_t sent_before_ = 0;
    std::size_t heard_ = 0;  // bytes of the peer's last turn, but for short records
    Cursor out_;
    Court* own_ = nullptr;
    Court* peers_ = nullptr;
    std::size_t newest_extent_ = 0;  // of a volley that the pause has yet to learn from
    std::size_t last_extent_ = 0;
};

}  // namespace godwit::shm
