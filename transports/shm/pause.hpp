#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <utility>

namespace godwit::shm {

// How long to leave a Court alone after writing to its peer. A look that comes before the answer
// takes the lines away from the peer, and they then travel three times instead of once.
//
// The pause grows when the first look misses and shrinks when it hits. That goes wrong if answers
// take uneven times, if the peer needs this core, or if both ends keep outwaiting each other. So
// rounds are also timed, and the pause is dropped for a while unless it makes them quicker.
class Pause {
public:
    using Clock = std::chrono::steady_clock;

    // In multiplications.
    int length() const { return eighths_ / 8; }
    void forget() { rest(rest_length_ = shortest_rest); }

    // Both ends must go without a pause for either to time that.
    bool is_resting() const { return sets_of_rest_ != 0; }
    void join_rest() { eighths_ = 0; }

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

    // Call once for each whole answer. One of another length than the last takes another time, but
    // a lone exception, such as a grant of credit, should not undo what was learnt.
    template <class Now>
    void learn(bool same_length, Now now) {
        if (!same_length || doubt_ != 0) [[unlikely]] {
            doubt_ = same_length ? doubt_ - 1 : std::min(doubt_ + 2, most_doubt);
            if (doubt_ == most_doubt) forget();
            return;
        }
        lateness_ == 0 ? shorten() : lengthen();
        if (is_resting()) eighths_ = 0;
        if (--rounds_left_ == 0) [[unlikely]]
            end_set(now());
    }

private:
    // Steps are small, because an end that pauses too long makes the other miss.
    static constexpr int growth = 16;
    static constexpr int longest = 8000;  // about a microsecond
    static constexpr int long_streak = 16;
    static constexpr int most_doubt = 5;
    // In looks, of a few nanoseconds each.
    static constexpr std::uint64_t near_miss = 16;
    static constexpr std::uint64_t hopeless_miss = 200;

    static constexpr int rounds_a_set = 24;
    static constexpr int shortest_rest = 3;  // in sets; the last two are timed
    static constexpr int longest_rest = 768;
    static constexpr int most_faults = 24;  // a level set is one, and a lost set half of these
    static constexpr int most_sets_between_rests = 64;  // or a slow phase would set the standard

    void shorten() {
        streak_ = eighths_ == 0 ? 0 : std::max(streak_, 0) + 1;
        eighths_ = std::max(eighths_ - 1 - streak_ / long_streak, 0);
    }

    void lengthen() {
        streak_ = std::clamp(streak_, 1 - long_streak, 0) - 1;
        const bool far_behind = streak_ == -long_streak && lateness_ > near_miss;
        eighths_ = lateness_ > hopeless_miss
                       ? eighths_ / 2
                       : std::min(eighths_ + (far_behind ? 2 * growth : growth), longest);
    }

    void rest(int sets) {
        sets_of_rest_ = sets;
        eighths_ = faults_ = sets_since_rest_ = 0;
        rounds_left_ = std::min(rounds_left_, rounds_a_set);
    }

    // One slow set may have had an interrupt in it. After a clear win the clock can wait longer.
    void end_set(Clock::time_point now) {
        const Clock::duration time = (now - std::exchange(set_start_, now)) / set_length_;
        set_length_ = 1;
        if (is_resting()) {
            unpaused_ = --sets_of_rest_ == 0 ? std::min(unpaused_, time) : time;
        } else if (++sets_since_rest_ == most_sets_between_rests) {
            rest(shortest_rest);
        } else if (time < unpaused_ - unpaused_ / 12) {
            faults_ = 0;
            rest_length_ = shortest_rest;
            set_length_ = 8;
        } else {
            faults_ += time > unpaused_ + unpaused_ / 12 ? most_faults / 2 : 1;
        }
        if (faults_ >= most_faults) {
            rest(rest_length_);
            rest_length_ = std::min(4 * rest_length_, longest_rest);
        }
        rounds_left_ = set_length_ * rounds_a_set;
    }

    int eighths_ = 0;  // of a multiplication
    int streak_ = 0;   // answers in a row that came in time, or if negative, late
    int doubt_ = 0;
    std::uint64_t misses_ = 0;
    std::uint64_t lateness_ = 0;

    int rounds_left_ = rounds_a_set;
    int set_length_ = 1;  // in multiples of the usual
    int sets_of_rest_ = shortest_rest;
    int rest_length_ = shortest_rest;
    int sets_since_rest_ = 0;
    int faults_ = 0;  // since the last clear win
    Clock::time_point set_start_;
    Clock::duration unpaused_{};
};

}  // namespace godwit::shm
