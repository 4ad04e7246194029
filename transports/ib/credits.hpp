#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "transports/channel.hpp"
#include "transports/ib/buffers.hpp"

namespace godwit::ib {

// The room in one send queue. An adapter frees slots only when a later signalled request is seen to
// complete, so requests form groups that each end with one. Completions come in order, and each
// retires the oldest group: a data path need only say which queue completed.
class SendCredits {
public:
    static constexpr std::uint32_t max_groups = 8;

    // What a group's completion releases.
    struct Group {
        BufferStack buffers;
        Completion* done = nullptr;
    };

    // `depth` is at least 2.
    explicit SendCredits(std::uint32_t depth, std::uint32_t groups = max_groups)
        : groups_(std::min(groups, depth)), group_size_(depth / groups_), quiet_(group_size_ - 1) {}

    bool available() const { return quiet_ != 0 || free_groups() != 0; }
    // How many signalled requests fit.
    std::uint32_t free_groups() const { return groups_ - unfinished_groups(); }
    // How many requests fit if none is signalled early.
    std::uint32_t room() const {
        return available() ? quiet_ + 1 + (free_groups() - 1) * group_size_ : 0;
    }
    std::uint32_t unfinished_groups() const {
        return static_cast<std::uint8_t>(closed_ - retired_);
    }
    // The requests that no completion will vouch for until another is signalled.
    std::uint32_t unsignalled() const { return available() ? group_size_ - 1 - quiet_ : 0; }
    // The next request joins this group.
    Group& open_group() { return ring_[closed_ % max_groups]; }

    // Takes a slot, if one is there that needs no signal.
    bool take_quiet() {
        if (quiet_ == 0) return false;
        --quiet_;
        return true;
    }
    // Takes an available slot. Gives whether the request must be signalled.
    bool take(bool wants_signal = false) {
        if (!wants_signal && take_quiet()) return false;
        ++closed_;
        quiet_ = free_groups() == 0 ? 0 : group_size_ - 1;
        return true;
    }

    // For each send completion.
    Group retire() {
        if (unfinished_groups() == 0) fail("an adapter completed a request that was never posted");
        if (free_groups() == 0) quiet_ = group_size_ - 1;
        return std::exchange(ring_[retired_++ % max_groups], {});
    }

    // For a queue that is gone: gives each group to `release`.
    void abandon(auto release) {
        for (Group& group : ring_) release(std::exchange(group, {}));
        retired_ = closed_;
    }

private:
    std::uint32_t groups_;
    std::uint32_t group_size_;
    std::uint32_t quiet_;  // unsignalled requests that the open group still takes
    std::uint8_t closed_ = 0;
    std::uint8_t retired_ = 0;
    std::array<Group, max_groups> ring_{};
};

// Bounds the packets that one peer has in the other's shared receive queue, so that it cannot keep
// the queue from the rest. Credits ride on packets. When too many are owed they go alone, as
// immediate data, which needs neither a credit, nor a buffer, nor inline data.
class PacketCredits {
public:
    static constexpr std::uint32_t window = 240;  // a header has one byte for credits

    bool available() const { return credits_ != 0; }
    // For each packet sent. Gives the credits that ride on it.
    std::uint8_t spend() {
        --credits_;
        return repay();
    }
    void gain(std::uint8_t credits) { credits_ += credits; }

    // For each packet received.
    void owe() { ++owed_; }
    bool overdue() const { return owed_ >= window / 2; }
    std::uint8_t repay() { return std::exchange(owed_, 0); }

private:
    std::uint32_t credits_ = window;
    std::uint8_t owed_ = 0;
};

}  // namespace godwit::ib
