#pragma once

#include <array>
#include <memory>

#include "component/engine/matching/keyed_queues.hpp"
#include "component/engine/operations.hpp"

namespace godwit {

// Receives that wait for a message. Every indexed one is older than every one in `recent_`.
class PostedQueue {
public:
    bool empty() const { return recent_.empty() && indexed_ == 0; }

    void push(Receive& receive) {
        receive.posted = true;
        receive.stamp = 0;
        recent_.push_back(receive);
    }

    // The oldest receive, if it is cheap to see that it accepts the message.
    Receive* next_in_line(Signature message) const {
        if (indexed_ != 0 || recent_.empty()) return nullptr;
        return recent_.front().pattern.accepts(message) ? &recent_.front() : nullptr;
    }
    static void take_next_in_line(Receive& receive) {
        receive.unlink();
        receive.posted = false;
    }

    // Removes the oldest receive that accepts the message.
    Receive* take(Signature message);
    void erase(Receive& receive);

    template <class Visit>
    void for_each(Visit visit) const {
        if (index_) index_->by_pattern.for_each(visit);
        recent_.for_each(visit);
    }

private:
    struct Index {
        KeyedQueues<Receive> by_pattern;
        std::array<std::size_t, 4> per_wildcards{};  // how many receives have each kind of pattern
        std::uint64_t last_stamp = 0;
    };

    Receive* oldest_indexed(Signature message) const;
    Receive* oldest_recent(Signature message);
    void index_oldest();

    IntrusiveList<Receive> recent_;
    std::size_t indexed_ = 0;
    std::unique_ptr<Index> index_;
};

}  // namespace godwit
