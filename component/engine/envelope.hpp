#pragma once

#include <bit>
#include <cstdint>

namespace godwit {

enum class Rank : std::int32_t {};
// Tags below any_tag belong to collectives, and no wildcard matches them.
enum class Tag : std::int32_t {};

inline constexpr Rank any_source{-1};
inline constexpr Tag any_tag{-1};

// Names a communicator, equally on all of its members.
struct ContextId {
    std::uint64_t high = 0;
    std::uint64_t low = 0;

    bool operator==(const ContextId&) const = default;
};

// What a message is matched by within its communicator. A receive's may hold wildcards.
struct Signature {
    Rank source{};
    Tag tag{};

    // Built as one word, because matching soon reads it as one: two stores would stall that load.
    static Signature of(Rank source, Tag tag) {
        static_assert(std::endian::native == std::endian::little);
        return std::bit_cast<Signature>(std::uint64_t{static_cast<std::uint32_t>(tag)} << 32 |
                                        static_cast<std::uint32_t>(source));
    }
    std::uint64_t key() const { return std::bit_cast<std::uint64_t>(*this); }

    bool accepts(Signature message) const {
        if (key() == message.key()) [[likely]]
            return true;
        return (source == message.source || source == any_source) &&
               (tag == message.tag || tag == any_tag);
    }
};

// Counts the messages from one process to another. Both ends know it, so no envelope carries it,
// and control packets use it to name a message.
using MessageNumber = std::uint64_t;

}  // namespace godwit
