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

Receive* PostedQueue::take(Signature message) {
    Receive* receive = indexed_ != 0 ? oldest_indexed(message) : nullptr;
    if (receive == nullptr) receive = oldest_recent(message);
    if (receive != nullptr) erase(*receive);
    return receive;
}

void PostedQueue::erase(Receive& receive) {
    if (receive.stamp == 0) return take_next_in_line(receive);
    receive.posted = false;
    index_->by_pattern.erase(receive.pattern.key(), receive);
    --index_->per_wildcards[wildcards_of(receive.pattern)];
    --indexed_;
}

Receive* PostedQueue::oldest_indexed(Signature message) const {
    Receive* oldest = nullptr;
#pragma GCC unroll 4
    for (unsigned wildcards = 0; wildcards <= (wild_source | wild_tag); ++wildcards) {
        if (index_->per_wildcards[wildcards] == 0) continue;
        Receive* found = index_->by_pattern.front(with_wildcards(message, wildcards).key());
        if (found != nullptr && (oldest == nullptr || found->stamp < oldest->stamp)) oldest = found;
    }
    return oldest;
}

Receive* PostedQueue::oldest_recent(Signature message) {
    Receive* receive = recent_.first();
    for (unsigned step = 0; receive != nullptr && !receive->pattern.accepts(message); ++step) {
        Receive* const next = recent_.after(*receive);
        if (step >= unindexed_steps) {
            while (recent_.first() != next) index_oldest();
        }
        receive = next;
    }
    return receive;
}

void PostedQueue::index_oldest() {
    if (!index_) index_ = std::make_unique<Index>();
    Receive& receive = recent_.pop_front();
    receive.stamp = ++index_->last_stamp;
    index_->by_pattern.push_back(receive.pattern.key(), receive);
    ++index_->per_wildcards[wildcards_of(receive.pattern)];
    ++indexed_;
}

}  // namespace godwit
