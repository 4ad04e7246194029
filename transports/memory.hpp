#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "base/handles.hpp"

namespace godwit {

// What get and put demand of the engine. The engine offers the demands it can cope with, and a
// transport answers with exactly those that it makes.
struct MemoryMode {
    bool local_keys = false;       // the local side of a get or put must be registered
    bool remote_keys = false;      // the remote side must be registered, and its key sent over
    bool virtual_address = false;  // remote memory goes by address, not by offset in its region
    bool provider_keys = false;    // the transport chooses keys, not the engine

    bool operator==(const MemoryMode&) const = default;

    // The demands in this mode that `offer` does not cover.
    MemoryMode beyond(const MemoryMode& offer) const;
    // "local keys, virtual addresses", or "none".
    std::string describe() const;
};

// What a registration must allow. Nothing wider is ever asked for.
enum class Access : std::uint8_t {
    put_source,  // read by the local adapter; the pages may be read-only
    get_target,  // written by the local adapter
    get_source,  // read by a peer; the pages may be read-only
    put_target,  // written by a peer, and by the local adapter
};

// Opaque to the engine, with room for one key on each of several devices.
struct RemoteKey {
    std::array<std::uint64_t, 4> words{};
};

// Registered memory. Destroying the region ends the engine's use of it, which happens only when no
// get or put is in flight there, or at shutdown; and always before its transport is destroyed.
class Region : Pinned {
public:
    virtual ~Region() = default;
    virtual RemoteKey remote_key() const = 0;
};

struct RemoteMemory {
    std::uint64_t address = 0;  // or an offset from the start of the registered bytes
    RemoteKey key;
};

}  // namespace godwit
