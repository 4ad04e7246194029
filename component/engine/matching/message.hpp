#pragma once

#include <array>

#include "base/recycler.hpp"
#include "component/engine/matching/payload_store.hpp"
#include "component/engine/operations.hpp"
#include "component/engine/packets.hpp"

namespace godwit {

class Receiver;

// The ways to look for an unexpected message. Each gives a message's key and has its own link.
struct BySignature;
struct BySource;
struct ByTag;
struct ByIdentity;

// A message that arrived before its receive.
struct Message : Recyclable,
                 Link<>,
                 Link<BySignature>,
                 Link<BySource>,
                 Link<ByTag>,
                 Link<ByIdentity> {
    Status status;
    Receiver* receiver = nullptr;  // of the peer that sent it
    MessageNumber number = 0;
    Kind kind = Kind::eager;
    std::uint8_t indexes = 0;  // a bit for each index that holds it
    PayloadStore::Block long_payload;
    std::array<std::byte, 56> short_payload;  // or an announcement's Offer

    // Makes room for the whole payload, and stores its start.
    [[gnu::always_inline]] void keep(Bytes start, PayloadStore& store) {
        if (status.size > short_payload.size()) long_payload = store.take(status.size);
        copy_bytes(payload(), start.data(), start.size());
    }

    std::byte* payload() { return long_payload ? long_payload.get() : short_payload.data(); }
};

static_assert(sizeof(Offer) <= sizeof(Message::short_payload));

}  // namespace godwit
