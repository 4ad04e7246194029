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

// Holds exactly the messages up to `newest`.
template <class By>
struct Index {
    KeyedQueues<Message, By> queues;
    Message* newest = nullptr;

    static constexpr std::uint8_t bit = By::bit;

    void append(Message& message) {
        queues.push_back(By::key(message), message);
        message.indexes |= By::bit;
        newest = &message;
    }
    void note_removal(Message& message, const IntrusiveList<Message>& arrivals) {
        message.indexes &= ~By::bit;
        if (newest == &message) newest = arrivals.before(message);
    }
    void erase(Message& message, const IntrusiveList<Message>& arrivals) {
        if ((message.indexes & By::bit) == 0) return;
        queues.erase(By::key(message), message);
        note_removal(message, arrivals);
    }
};

}  // namespace

struct UnexpectedQueue::Indexes {
    std::tuple<Index<BySignature>, Index<BySource>, Index<ByTag>, Index<ByIdentity>> all;
};

UnexpectedQueue::UnexpectedQueue() = default;
UnexpectedQueue::~UnexpectedQueue() = default;

void UnexpectedQueue::index_on_arrival(Message& message) {
    std::apply(
        [&](auto&... index) {
            (((habitual_ & index.bit) != 0 ? index.append(message) : void()), ...);
        },
        indexes_->all);
}

void UnexpectedQueue::unindex(Message& message) {
    std::apply([&](auto&... index) { (index.erase(message, arrivals_), ...); }, indexes_->all);
}

template <class By, bool Taking>
[[gnu::always_inline]] inline Message* UnexpectedQueue::search_by(std::uint64_t key) {
    if (!indexes_) return search_from<By>(arrivals_.first(), key);
    auto& index = std::get<Index<By>>(indexes_->all);
    if (Message* const found = Taking ? index.queues.pop_front(key) : index.queues.front(key)) {
        useful_ |= By::bit;
        if (Taking) index.note_removal(*found, arrivals_);
        return found;
    }
    return search_from<By>(
        index.newest != nullptr ? arrivals_.after(*index.newest) : arrivals_.first(), key);
}

template <class By>
[[gnu::noinline]] Message* UnexpectedQueue::search_from(Message* unindexed, std::uint64_t key) {
    Message* message = unindexed;
    for (unsigned step = 0; step < unindexed_steps; ++step, message = arrivals_.after(*message)) {
        if (message == nullptr || By::key(*message) == key) return message;
    }

    if (!indexes_) indexes_ = std::make_unique<Indexes>();
    auto& index = std::get<Index<By>>(indexes_->all);
    for (message = unindexed; message != nullptr && By::key(*message) != key;
         message = arrivals_.after(*message)) {
        index.append(*message);
    }
    return message;
}

// A pattern with both wildcards never gets here: it accepts the oldest message.
template <bool Taking>
Message* UnexpectedQueue::search(Signature pattern) {
    if (pattern.source == any_source) return search_by<ByTag, Taking>(pattern.key());
    if (pattern.tag == any_tag) return search_by<BySource, Taking>(pattern.key());
    return search_by<BySignature, Taking>(pattern.key());
}
template Message* UnexpectedQueue::search<false>(Signature);
template Message* UnexpectedQueue::search<true>(Signature);

Message* UnexpectedQueue::find(Rank source, MessageNumber number) {
    Message* const message = search_by<ByIdentity, false>(ByIdentity::key(source, number));
    return message != nullptr && message->number == number ? message : nullptr;
}

}  // namespace godwit
