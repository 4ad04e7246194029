#pragma once

#include <atomic>
#include <cstdint>
#include <span>

#include "base/bytes.hpp"
#include "transports/capabilities.hpp"
#include "transports/memory.hpp"

namespace godwit {

// Travels with every packet and means nothing to the transport.
struct Label {
    std::uint32_t word = 0;
    std::uint8_t kind = 0;

    // The transport's, and zero when sending. It may leave anything there but `lasting`.
    std::uint8_t flags = 0;
    std::uint16_t spare = 0;

    // If Inbox::deliver gives false and Inbox::keeps_payload true, the payload stays valid until
    // the next poll begins, or the next call on a channel.
    static constexpr std::uint8_t lasting = 2;
    // Both bits together also say that Channel::trade is worth a try.
    static constexpr std::uint8_t tradable = lasting | 128;
};

// Where a transport hands over the packets of one peer, in order and exactly once.
class Inbox {
public:
    // Called only from Transport::poll, and never calls back into a transport. `payload` is valid
    // for the call and need not be aligned. False asks poll to return soon because a caller is
    // waiting; the packet is consumed either way.
    virtual bool deliver(Label label, Bytes payload) = 0;
    // Of the packet that was just delivered; see Label::lasting.
    virtual bool keeps_payload() const { return false; }

protected:
    ~Inbox() = default;
};

// The gets and puts in flight for one owner. It outlives them, or else the transport is never
// polled again.
struct Completion {
    std::uint32_t pending = 0;
};

enum class RmaResult : std::uint8_t {
    started,  // done already, or counted in the Completion until a later poll
    busy,     // nothing happened; try again after a poll
    denied,   // this memory cannot be moved so; Capabilities::rma_obstacle says why
};

struct Rma {
    MutableBytes local;
    Region* region = nullptr;  // covers `local` when the memory mode has local keys
    RemoteMemory remote;
};

// Words that both ends of a channel can change atomically. One end's `own` is the other's `peers`.
struct SharedWords {
    std::span<std::atomic<std::uint64_t>> own;
    std::span<std::atomic<std::uint64_t>> peers;
};

// A reliable, ordered path to one peer. The peer may answer over another transport.
//
// "Busy" has no side effect that the peer's Inbox can see, and ends once both sides poll, whatever
// third parties do. A packet that was accepted arrives without another call on the sending side,
// unless the network loses it.
class Channel : Pinned {
public:
    virtual ~Channel() = default;

    // These can be narrower than the transport's, and can lose get and put after a denial.
    const Capabilities& capabilities() const { return *offered_; }
    // The devices in use and why, for pml_godwit_report.
    virtual std::string describe() const { return {}; }

    // Room for one packet of `least` to `most` bytes, where 0 < least <= min_packet; empty if busy.
    // Commit sends it, with the length used (which may be 0). Any other call on this transport
    // in between gives the room back.
    virtual MutableBytes reserve(std::size_t least, std::size_t most) = 0;
    virtual void commit(Label label, std::size_t length) = 0;

    // Sends a whole packet of up to max_packet bytes; false if busy. Packets above min_packet may
    // stay busy while shorter ones pass.
    virtual bool send(Label label, Bytes payload);

    // Sends `prefix` (under min_packet bytes) and as much of `payload` as suits the transport, at
    // least one byte of it if there is any. Removes that from `payload`; false if busy.
    virtual bool send_part(Label label, Bytes prefix, Bytes& payload);

    // The same without a prefix, for a long stream while the peer is sending one too. The two may
    // then take turns, so this can be busy for a moment although there is room.
    virtual bool send_crossing(Label label, Bytes& payload) {
        return send_part(label, {}, payload);
    }

    // Copies `arrived` to `target`, and sends `payload`, of the same length, in its place.
    // `arrived` is a tradable payload from this peer, perhaps over another transport. False if this
    // has done neither, and `arrived` is then still valid.
    virtual bool trade(Bytes /*arrived*/, std::byte* /*target*/, Label /*label*/,
                       Bytes /*payload*/) {
        return false;
    }

    // Between these, packets, gets and puts may be held back to share one doorbell.
    virtual void begin_batch() {}
    virtual void end_batch() {}

    // From 1 to longest_rma bytes. A finished put is visible to the peer before any later packet.
    virtual RmaResult get(const Rma& /*rma*/, Completion& /*done*/) { return RmaResult::denied; }
    virtual RmaResult put(const Rma& /*rma*/, Completion& /*done*/) { return RmaResult::denied; }

    virtual SharedWords shared_words() { return {}; }

protected:
    // They last as long as the channel, and need not be constructed yet. Channels may share them.
    explicit Channel(const Capabilities* capabilities) : offered_(capabilities) {}

    // A send_part through reserve and commit, of a packet of at most `longest` bytes.
    bool send_copy(Label label, Bytes prefix, Bytes& payload, std::size_t longest);

private:
    const Capabilities* offered_;
};

}  // namespace godwit
