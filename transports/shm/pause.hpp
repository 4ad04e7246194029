#pragma once

#include <algorithm>
#include <cstdint>

namespace godwit::shm {

// How long to leave a Court alone after writing to its peer. A look that comes before the answer
// takes the lines away from the peer, and they then travel three times instead of once.
//
// The pause grows when the first look misses and shrinks when it hits. Steps are small, because an
// end that pauses too long makes the other miss, and large steps would drive both of them up.
class Pause {
public:
    // In multiplications.
    int length() const { return std::max(eighths_, 0) / 8; }

    void forget() { eighths_ = 0; }

    // True if the answer is now likely to be there.
    bool serve() {
        misses_ = 0;
        // Dependent multiplications keep their pace beside another hardware thread, and reading a
        // clock would take as long as the shortest pauses.
        std::uint64_t product = 1;
        for (int left = length(); left > 0; --left) {
            product *= product;
            asm volatile("" : "+r"(product));
        }
        return streak_ > -2;
    }

    void note_miss() { ++misses_; }

    // A later packet of the answer is only worth waiting for if it follows closely.
    void note_packet(bool first) {
        if (first || (lateness_ == 0 && misses_ <= near_miss)) lateness_ = misses_;
        misses_ = 0;
    }

    // Call after the answer's last packet. One of another length than the last takes another time,
    // but a lone exception, such as a grant of credit, should not undo what was learnt.
    void learn(bool same_length) {
        if (!same_length || doubt_ != 0) [[unlikely]] {
            doubt_ = same_length ? doubt_ - 1 : std::min(doubt_ + 2, most_doubt);
            if (doubt_ == most_doubt) forget();
        } else if (eighths_ < 0) [[unlikely]] {
            ++eighths_;
        } else if (lateness_ == 0) {
            streak_ = eighths_ == 0 ? 0 : std::max(streak_, 0) + 1;
            eighths_ = std::max(eighths_ - 1 - streak_ / long_streak, 0);
        } else {
            lengthen();
        }
    }

private:
    static constexpr int growth = 16;
    static constexpr int longest = 8000;  // about a microsecond
    static constexpr int long_streak = 16;
    static constexpr int most_doubt = 5;
    // In looks, of a few nanoseconds each.
    static constexpr std::uint64_t near_miss = 16;
    static constexpr std::uint64_t hopeless_miss = 200;
    // Where even the longest pause is too short, the peer has no core or the looks are far apart.
    static constexpr int answers_after_giving_up = 8192;

    void lengthen() {
        streak_ = std::clamp(streak_, 1 - long_streak, 0) - 1;
        const bool far_behind = streak_ == -long_streak && lateness_ > near_miss;
        eighths_ = lateness_ > hopeless_miss ? eighths_ / 2
                                             : eighths_ + (far_behind ? 2 * growth : growth);
        if (eighths_ > longest) eighths_ = -answers_after_giving_up;
    }

    int eighths_ = 0;  // of a multiplication, or if negative, answers until it tries again
    int streak_ = 0;   // answers in a row that came in time, or if negative, late
    int doubt_ = 0;
    std::uint64_t misses_ = 0;
    std::uint64_t lateness_ = 0;
};

}  // namespace godwit::shm
