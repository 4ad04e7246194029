#include "component/engine/matching/posted_queue.hpp"

namespace godwit {
namespace {

constexpr unsigned wild_source = 1;
constexpr unsigned wild_tag = 2;

unsigned wildcards_of(Signature pattern) {
    return (pattern.source == any_source ? wild_source : 0) |
           (pattern.tag == any_tag ? wild_tag : 0);
}

Signature with_wildcards(Signature message, unsigned wildcards) {
    return {(wildcards & wild_source) != 0 ? any_source : message.source,
            (wildcards & wild_tag) != 0 ? any_tag : message.tag};
}

}  // namespace

[[gnu::always_inline]] inline void PostedQueue::index_oldest() {
    if (!index_) [[unlikely]]
        index_ = std::make_unique<Index>();
    auto& receive = static_cast<Receive&>(*recent_.next);
    unlink(recent_, receive);
    receive.stamp = ++index_->last_stamp;
    ++index_->per_wildcards[wildcards_of(receive.pattern)];
    ++indexed_;
    index_->by_pattern.push_back(receive.pattern.key(), receive);
}

[[gnu::always_inline]] inline void PostedQueue::forget_indexed(Receive& receive,
                                                               unsigned wildcards) {
    receive.stamp = Receive::not_posted;
    --index_->per_wildcards[wildcards];
    --indexed_;
}

[[gnu::always_inline]] inline Receive* PostedQueue::take_indexed(Signature message) {
    const Receive* oldest = nullptr;
    unsigned best = 0;
#pragma GCC unroll 4
    for (unsigned wildcards = 0; wildcards <= (wild_source | wild_tag); ++wildcards) {
        const std::size_t count = index_->per_wildcards[wildcards];
        if (count == 0) continue;
        if (count == indexed_) {
            best = wildcards;
            break;
        }
        const Receive* const found =
            index_->by_pattern.front(with_wildcards(message, wildcards).key());
        if (found == nullptr || (oldest != nullptr && oldest->stamp < found->stamp)) continue;
        oldest = found;
        best = wildcards;
    }
    Receive* const receive = index_->by_pattern.pop_front(with_wildcards(message, best).key());
    if (receive != nullptr) forget_indexed(*receive, best);
    return receive;
}

Receive* PostedQueue::search(Signature message) {
    if (indexed_ != 0) {
        if (Receive* const receive = take_indexed(message)) return receive;
    }
    Link<>* before = &recent_;
    for (unsigned step = 0; before->next != nullptr; ++step) {
        auto& receive = static_cast<Receive&>(*before->next);
        if (receive.pattern.accepts(message)) {
            unlink(*before, receive);
            return &receive;
        }
        if (step < unindexed_steps) {
            before = &receive;
            continue;
        }
        while (receive.stamp == Receive::recent) index_oldest();
        before = &recent_;
    }
    return nullptr;
}

void PostedQueue::erase(Receive& receive) {
    if (&receive == recent_.next) return take_next_in_line(receive);
    while (receive.stamp == Receive::recent) index_oldest();
    index_->by_pattern.erase(receive.pattern.key(), receive);
    forget_indexed(receive, wildcards_of(receive.pattern));
}

}  // namespace godwit
