#pragma once

#include "component/engine/envelope.hpp"
#include "transports/channel.hpp"

// The engine's wire format. No structure has padding, so none leaks stack bytes to a peer.

namespace godwit {

// Raise it with any change to a packet or an address, the transports' included, or to the messages
// of a collective.
inline constexpr std::uint32_t wire_version = 6;

enum class Kind : std::uint8_t {
    // These start a message. The label has its tag as the word, and names a slot.
    brief,              // the whole payload; context and source are those of the slot
    synchronous_brief,  // the same, and the sender waits for `finish`
    eager,              // Envelope, then the start of the payload
    synchronous,        // the same, and the sender waits for `finish`
    announce,           // Envelope and Offer: the payload stays with the sender

    more,  // continues the last eager payload
    data,  // continues the oldest `copy` request; the word is the message number's low half

    // From the sender.
    ask,     // a size: it lacks that much credit
    cancel,  // CancelRequest
    reply,   // RangeReply

    // From the receiver.
    grant,      // a size: more credit
    refuse,     // no credit: announce whatever is waiting
    finish,     // a MessageNumber: the sender's buffer is no longer needed
    cancelled,  // answers the oldest `cancel`; the word is 1 if it succeeded
    copy,       // CopyRequest
    expose,     // RangeRequest: let me get this range
    put,        // RangeRequest: put this range
    split,      // RangeRequest: put as much of this range as you can claim
};

constexpr Label label_of(Kind kind, std::uint32_t word = 0) {
    return {word, std::to_underlying(kind)};
}

// A receiver remembers this many of a sender's envelopes, each in the slot that it came with.
inline constexpr unsigned slot_count = 4;
inline constexpr unsigned kinds_per_slot = 256 / slot_count;

constexpr Label label_of(Kind kind, Tag tag, unsigned slot = 0) {
    return {static_cast<std::uint32_t>(tag),
            static_cast<std::uint8_t>(std::to_underlying(kind) + slot * kinds_per_slot)};
}
constexpr Kind kind_in(Label label) { return static_cast<Kind>(label.kind % kinds_per_slot); }
constexpr Tag tag_in(Label label) { return static_cast<Tag>(label.word); }
constexpr unsigned slot_in(Label label) { return label.kind / kinds_per_slot; }

struct Envelope {
    ContextId context;
    std::uint64_t size = 0;
    Rank source{};
    std::uint32_t unused = 0;
};

// Memory that a peer may get from or put to, if its transport has the same key format.
struct Exposure {
    RemoteMemory memory;
    std::uint32_t key_format = 0;
    std::uint32_t valid = 0;
};

struct Offer {
    Exposure payload;  // all of it, or invalid
    std::uint32_t contiguous = 0;
    std::uint16_t attended = 0;
    std::uint16_t busy = 0;  // the sender's core has other work than copying this
};

struct Announcement {
    Envelope envelope;
    Offer offer;
};

struct CancelRequest {
    ContextId context;
    MessageNumber number = 0;
    Signature signature;
};

struct CopyRequest {
    MessageNumber number = 0;
    std::uint64_t begin = 0;
    std::uint64_t end = 0;
    std::uint64_t await_finish = 0;  // the receiver may also get, so the buffer must stay
};

struct RangeRequest {
    MessageNumber number = 0;
    std::uint64_t offset = 0;
    std::uint64_t length = 0;
    Exposure target;                // put and split
    std::uint64_t claims = 0;       // split: the first value of the claim word
    std::uint64_t shared_word = 0;  // split: which word, or any larger number for a private one
};

struct RangeReply {
    MessageNumber number = 0;
    std::uint64_t offset = 0;
    std::uint64_t succeeded = 0;
    Exposure source;  // answers `expose`
};

template <class Packet>
concept WirePacket =
    std::has_unique_object_representations_v<Packet> && sizeof(Packet) < min_packet;

static_assert(WirePacket<Announcement>);

[[noreturn, gnu::cold, gnu::noinline]] inline void fail_protocol(const char* what) {
    fail("a peer sent a malformed packet (", what, "); run the same Godwit build on every host");
}

}  // namespace godwit
