#pragma once

#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "component/engine/matching/posted_queue.hpp"
#include "component/engine/matching/unexpected_queue.hpp"

namespace godwit {

class Peer;

struct Matcher {
    PostedQueue posted;
    UnexpectedQueue unexpected;
    std::optional<Signature> sought;  // by the last probe that found nothing
};

struct Communicator {
    Origin origin;
    void* handle = nullptr;  // the Runtime's; null while only messages have named the context
    std::size_t remote_size = 0;
    std::size_t requests = 0;  // the Runtime's too
    std::vector<Peer*> peers;  // by destination, as far as sends have needed it

    // No receive accepts both a user's tag and a collective's, so they need no common order.
    std::array<Matcher, 2> matchers;

    Matcher& matcher(Tag tag) {
        if (tag < any_tag) [[unlikely]]
            return matchers[1];
        return matchers[0];
    }
};

class CommunicatorTable {
public:
    // Creates the communicator if need be, since a message can arrive before it is added here.
    Communicator& operator[](const ContextId& context) {
        const auto [entry, created] = table_.try_emplace(context);
        if (created) entry->second.origin = {.context = context, .serial = ++last_serial_};
        return entry->second;
    }

    Communicator* find(const ContextId& context) {
        const auto entry = table_.find(context);
        return entry == table_.end() ? nullptr : &entry->second;
    }

    const Communicator* find(const ContextId& context) const {
        return const_cast<CommunicatorTable*>(this)->find(context);
    }

    void erase(ContextId context) {
        table_.erase(context);
        ++erasures_;
    }
    // A remembered communicator is valid for as long as this count stands.
    std::uint64_t erasures() const { return erasures_; }

    template <class Visit>
    void for_each(Visit visit) {
        for (auto& entry : table_) visit(entry.second);
    }
    template <class Visit>
    void for_each(Visit visit) const {
        for (const auto& entry : table_) visit(entry.second);
    }

private:
    struct Hash {
        std::size_t operator()(const ContextId& id) const {
            return id.high * 0x9e3779b97f4a7c15 + id.low;
        }
    };

    std::uint64_t erasures_ = 0;
    std::uint64_t last_serial_ = 0;
    std::unordered_map<ContextId, Communicator, Hash> table_;
};

}  // namespace godwit
