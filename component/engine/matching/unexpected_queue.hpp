#pragma once

#include <memory>

#include "component/engine/matching/message.hpp"

namespace godwit {

// Messages that wait for a receive, in order of arrival. It owns none of them.
class UnexpectedQueue {
public:
    UnexpectedQueue();
    ~UnexpectedQueue();

    bool empty() const { return arrivals_.empty(); }

    void push(Message& message) {
        message.indexes = 0;
        if (empty()) habitual_ = std::exchange(useful_, 0);
        arrivals_.push_back(message);
        if (habitual_ != 0) [[unlikely]]
            index_on_arrival(message);
    }

    // The oldest message that the pattern accepts.
    Message* find(Signature pattern) {
        Message* const oldest = arrivals_.first();
        return oldest == nullptr || pattern.accepts(oldest->status.signature)
                   ? oldest
                   : search<false>(pattern);
    }
    // The same, and erases it.
    Message* take(Signature pattern) {
        Message* message = arrivals_.first();
        if (message != nullptr && !pattern.accepts(message->status.signature))
            message = search<true>(pattern);
        if (message != nullptr) erase(*message);
        return message;
    }
    Message* find(Rank source, MessageNumber number);

    void erase(Message& message) {
        if (message.indexes != 0) unindex(message);
        IntrusiveList<Message>::erase(message);
    }

    template <class Visit>
    void for_each(Visit visit) const {
        arrivals_.for_each(visit);
    }

private:
    struct Indexes;

    // When taking, the message is already out of the index that found it.
    template <bool Taking>
    Message* search(Signature pattern);
    template <class By, bool Taking>
    Message* search_by(std::uint64_t key);
    template <class By>
    Message* search_from(Message* unindexed, std::uint64_t key);
    void index_on_arrival(Message& message);
    void unindex(Message& message);

    IntrusiveList<Message> arrivals_;
    std::unique_ptr<Indexes> indexes_;
    // Bits of the indexes that have found a message since the queue was last empty, and in the
    // filling before. Those take each message as it arrives, when the rank is waiting anyway.
    std::uint8_t useful_ = 0;
    std::uint8_t habitual_ = 0;
};

}  // namespace godwit
