#include "component/engine/matching/unexpected_queue.hpp"

#include <tuple>

#include "component/engine/matching/keyed_queues.hpp"

namespace godwit {

struct BySignature {
    static constexpr std::uint8_t bit = 1;
    static std::uint64_t key(const Message& message) { return message.status.signature.key(); }
};

struct BySource {
    static constexpr std::uint8_t bit = 2;
    static std::uint64_t key(const Message& message) {
        return Signature{message.status.signature.source, any_tag}.key();
    }
};

struct ByTag {
    static constexpr std::uint8_t bit = 4;
    static std::uint64_t key(const Message& message) {
        return Signature{any_source, message.status.signature.tag}.key();
    }
};

// Within a communicator a peer has one rank. Numbers 2^32 apart share a key, which `find` checks.
struct ByIdentity {
    static constexpr std::uint8_t bit = 8;
    static std::uint64_t key(Rank source, MessageNumber number) {
        return Signature{source, static_cast<Tag>(number)}.key();
    }
    static std::uint64_t key(const Message& message) {
        return key(message.status.signature.source, message.number);
    }
};

namespace {

// Holds exactly the messages that arrived before `unindexed`, or all of them if that is null.
template <class By>
struct Index {
    KeyedQueues<Message, By> queues;
    Message* unindexed = nullptr;

    void note_arrival(Message& message) {
        if (unindexed == nullptr) unindexed = &message;
    }
    void forget(Message& message, Message* next) {
        if ((message.indexes & By::bit) != 0) queues.erase(By::key(message), message);
        if (unindexed == &message) unindexed = next;
    }
};

}  // namespace

struct UnexpectedQueue::Indexes {
    std::tuple<Index<BySignature>, Index<BySource>, Index<ByTag>, Index<ByIdentity>> all;

    template <class Visit>
    void for_each(Visit visit) {
        std::apply([&](auto&... index) { (visit(index), ...); }, all);
    }
};

UnexpectedQueue::UnexpectedQueue() = default;
UnexpectedQueue::~UnexpectedQueue() = default;

void UnexpectedQueue::note_arrival(Message& message) {
    indexes_->for_each([&](auto& index) { index.note_arrival(message); });
}

void UnexpectedQueue::unindex(Message& message) {
    Message* const next = arrivals_.after(message);
    indexes_->for_each([&](auto& index) { index.forget(message, next); });
}

template <class By>
Message* UnexpectedQueue::search_by(std::uint64_t key) {
    Message* message = arrivals_.first();
    if (indexes_) {
        const auto& index = std::get<Index<By>>(indexes_->all);
        if (Message* const found = index.queues.front(key)) return found;
        message = index.unindexed;
    }
    for (unsigned step = 0; step < unindexed_steps; ++step, message = arrivals_.after(*message)) {
        if (message == nullptr || By::key(*message) == key) return message;
    }

    if (!indexes_) {
        indexes_ = std::make_unique<Indexes>();
        note_arrival(arrivals_.front());
    }
    auto& index = std::get<Index<By>>(indexes_->all);
    for (message = index.unindexed; message != nullptr && By::key(*message) != key;
         message = arrivals_.after(*message)) {
        index.queues.push_back(By::key(*message), *message);
        message->indexes |= By::bit;
    }
    return index.unindexed = message;
}

// A pattern with both wildcards never gets here: it accepts the oldest message.
Message* UnexpectedQueue::search(Signature pattern) {
    if (pattern.source == any_source) return search_by<ByTag>(pattern.key());
    if (pattern.tag == any_tag) return search_by<BySource>(pattern.key());
    return search_by<BySignature>(pattern.key());
}

Message* UnexpectedQueue::find(Rank source, MessageNumber number) {
    Message* const message = search_by<ByIdentity>(ByIdentity::key(source, number));
    return message != nullptr && message->number == number ? message : nullptr;
}

}  // namespace godwit
