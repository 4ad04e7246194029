#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "base/bytes.hpp"
#include "transports/channel.hpp"

// What two processes see of each other. Each process has one Bell and one pool, and makes one Ring
// for each peer that it sends to. All three start as zero bytes.

namespace godwit::shm {

// CPUs fetch lines in pairs, so words with different writers keep this far apart.
inline constexpr std::size_t separation = 2 * cache_line;

// Senders set their bit when the owner has stopped watching their ring.
struct Bell {
    std::atomic<std::uint64_t> bits;
};
inline constexpr unsigned ring_bits = 63;
inline constexpr std::uint64_t arrival_bit = std::uint64_t{1} << ring_bits;

// Packets too long for a ring. Only its owner writes it.
inline constexpr std::size_t slab_bytes = 64 * KiB;
inline constexpr std::size_t slab_count = 48;
inline constexpr std::size_t pool_bytes = slab_count * slab_bytes;

// A record is a header word, then the packet or a PoolSpan. A header of 0 means "not yet": the
// sender clears the next header before it publishes a record, so the receiver writes no ring line.
struct RecordHeader {
    std::uint32_t word;
    std::uint8_t kind;
    std::uint8_t form;
    std::uint16_t length;  // of what follows in the ring
};
inline constexpr std::uint8_t inline_form = 1;
inline constexpr std::uint8_t pooled_form = Label::lasting;
inline constexpr std::uint8_t marker_form = 4;  // no packet, but those in a Court come first
// In a Court, the form says who wrote last: the sender of its ring, or the receiver.
inline constexpr std::uint8_t owner_form = 8;
inline constexpr std::uint8_t guest_form = 16;
inline constexpr std::uint8_t closing_form = 32;  // added for the last packet
inline constexpr std::uint8_t resting_form = 64;  // added to that while the writer's Pause rests

// A header is a Label with its last bytes filled in, which spares taking it apart.
static_assert(offsetof(Label, kind) == offsetof(RecordHeader, kind) &&
              offsetof(Label, flags) == offsetof(RecordHeader, form));

// In numbers: a struct would go through the stack, and reading it back whole would stall.
inline std::uint64_t header_word(Label label, std::uint64_t form, std::uint64_t length) {
    static_assert(std::endian::native == std::endian::little);
    return std::bit_cast<std::uint64_t>(label) | form << 8 * offsetof(RecordHeader, form) |
           length << 8 * offsetof(RecordHeader, length);
}

struct PoolSpan {
    std::uint32_t offset;
    std::uint32_t length;
};

inline constexpr std::size_t ring_bytes = 16 * KiB;
inline constexpr std::size_t max_inline = 256;
inline constexpr std::size_t first_line_bytes = cache_line - sizeof(RecordHeader);

// Positions count bytes for ever. Records of one size never straddle more lines than they must.
constexpr std::uint64_t after_record(std::uint64_t position, std::size_t length) {
    if (length <= 8) [[likely]]
        return position + 16;
    const std::uint64_t mask = length <= 24 ? 31 : 63;
    return (position + sizeof(RecordHeader) + length + mask) & ~mask;
}
inline constexpr std::size_t longest_record = after_record(cache_line - 1, max_inline);

// Holds the packets that one end of a pair has written in one go, for the other. See Shuttle.
struct Court {
    // Only the narrow part has memory until the ring's sender sets `is_wide`.
    static constexpr std::size_t narrow_bytes = 2904;
    static constexpr std::size_t wide_bytes = narrow_bytes + 108 * KiB;
    static constexpr std::size_t first_line_bytes = cache_line - 16;  // of the first packet

    static constexpr std::size_t after_packet(std::size_t offset, std::size_t length) {
        return offset + sizeof(RecordHeader) + round_up(length, sizeof(RecordHeader));
    }
    // Whether packets may fill that much. One more header then fits too.
    bool holds(std::size_t extent) const {
        return extent <= narrow_bytes ||
               (extent <= wide_bytes && is_wide.load(std::memory_order_acquire) != 0);
    }

    alignas(separation) std::atomic<std::uint64_t> is_wide;
    alignas(separation) std::uint64_t position;  // of the packets, among their writer's records
    std::array<std::uint64_t, wide_bytes / 8 + 1> records;
};

struct Ring {
    alignas(separation) std::atomic<std::uint64_t> consumed;   // a position; the receiver writes it
    alignas(separation) std::atomic<std::uint64_t> heartbeat;  // the receiver's, for Distance
    alignas(separation) std::atomic<std::uint64_t> unwatched;  // the receiver wants its bell rung
    std::atomic<std::uint64_t> closed;                         // the sender has finished for good
    alignas(separation) std::array<std::atomic<std::uint64_t>, 16> words;  // the sender's `own`
    // A record that starts before the end runs on past it instead of wrapping.
    alignas(separation) std::array<std::uint64_t, (ring_bytes + longest_record) / 8> records;
    alignas(separation) Court court;

    std::uint64_t& header_at(std::uint64_t position) { return records[position % ring_bytes / 8]; }
    std::byte* body_at(std::uint64_t position) {
        return reinterpret_cast<std::byte*>(&header_at(position) + 1);
    }
};

inline constexpr std::size_t narrow_ring_bytes = 20 * KiB;
inline constexpr unsigned most_wide_courts = 8;  // of one process

[[noreturn, gnu::cold, gnu::noinline]] inline void fail_corrupt() {
    fail("shm: a peer's ring is corrupt; look for a stray write in that rank");
}

static_assert(sizeof(RecordHeader) == 8 && max_inline >= min_packet);
static_assert(sizeof(Ring) - (Court::wide_bytes - Court::narrow_bytes) <= narrow_ring_bytes);
static_assert(pool_bytes + sizeof(Bell) + most_wide_courts * (sizeof(Ring) - narrow_ring_bytes) <
              4 * MiB);
static_assert(std::atomic<std::uint64_t>::is_always_lock_free);

}  // namespace godwit::shm
