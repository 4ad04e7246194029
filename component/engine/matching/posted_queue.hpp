#pragma once

#include <array>
#include <memory>

#include "component/engine/matching/keyed_queues.hpp"
#include "component/engine/operations.hpp"

namespace godwit {

// Receives that wait for a message. The recent ones form a plain list, linked forwards only; every
// indexed one is older than all of those.
class PostedQueue : Pinned {
public:
    bool empty() const { return recent_.next == nullptr && indexed_ == 0; }

    void push(Receive& receive) {
        Link<>* const last = std::exchange(last_, &receive);
        receive.next = nullptr;
        receive.stamp = Receive::recent;
        last->next = &receive;
    }

    // The oldest receive, if it is cheap to see that it accepts the message.
    Receive* next_in_line(Signature message) const {
        auto* const oldest = static_cast<Receive*>(recent_.next);
        return indexed_ == 0 && oldest != nullptr && oldest->pattern.accepts(message) ? oldest
                                                                                      : nullptr;
    }
    void take_next_in_line(Receive& receive) { unlink(recent_, receive); }

    // Removes the oldest receive that accepts the message.
    Receive* take(Signature message) {
        if (Receive* const receive = next_in_line(message)) {
            take_next_in_line(*receive);
            return receive;
        }
        // A lone receive for something else is the usual state while unexpected messages arrive.
        const bool plainly_none =
            indexed_ == 0 && (recent_.next == nullptr || recent_.next->next == nullptr);
        return plainly_none ? nullptr : search(message);
    }
    void erase(Receive& receive);

    template <class Visit>
    void for_each(Visit visit) const {
        if (index_) index_->by_pattern.for_each(visit);
        for (Link<>* link = recent_.next; link != nullptr; link = link->next) {
            visit(static_cast<Receive&>(*link));
        }
    }

private:
    struct Index {
        KeyedQueues<Receive> by_pattern;
        std::array<std::size_t, 4> per_wildcards{};  // how many receives have each kind of pattern
        std::uint64_t last_stamp = Receive::recent;
    };

    void unlink(Link<>& before, Receive& receive) {
        Link<>* const after = receive.next;
        before.next = after;
        if (after == nullptr) last_ = &before;
        receive.stamp = Receive::not_posted;
    }

    Receive* search(Signature message);
    Receive* take_indexed(Signature message);
    void forget_indexed(Receive& receive, unsigned wildcards);
    void index_oldest();

    Link<> recent_;
    Link<>* last_ = &recent_;
    std::size_t indexed_ = 0;
    std::unique_ptr<Index> index_;
};

}  // namespace godwit
