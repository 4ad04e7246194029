#pragma once

#include "base/intrusive_list.hpp"
#include "component/engine/buffer.hpp"
#include "component/engine/envelope.hpp"

// What callers hand to the engine. The caller owns each operation and keeps it in place until its
// on_done has run. That happens inside an engine call, perhaps the one that started the operation,
// and must not call the engine.

namespace godwit {

struct Communicator;

// A communicator as its messages name it.
struct Origin {
    ContextId context;
    Rank rank{};               // of this process
    std::uint64_t serial = 0;  // differs for each communicator of this process, unlike `context`
};

struct Send : Link<> {
    void (*on_done)(Send&) = nullptr;
    Buffer buffer;
    Tag tag{};
    bool synchronous = false;
    bool attended = false;  // the caller keeps calling progress until the send is done
    // The caller sends this much to several ranks at once, and does not need it buffered.
    bool one_of_many = false;

    // The engine's.
    bool opened = false;     // the envelope has left
    std::uint8_t holds = 0;  // done at 0: one for the queue, one for an answer from the receiver
    Origin origin;
    MessageNumber number = 0;
    std::size_t pushed = 0;

    void release() {
        if (--holds == 0) on_done(*this);
    }
};

struct Status {
    Signature signature;
    std::size_t size = 0;  // as sent; more than the buffer's size means truncation
};

struct Receive : Link<> {
    void (*on_done)(Receive&) = nullptr;
    Communicator* communicator = nullptr;
    Buffer buffer;
    Signature pattern;
    Status status;          // set by the match
    bool attended = false;  // as for Send

    // The engine's.
    static constexpr std::uint64_t not_posted = 0;
    static constexpr std::uint64_t recent = 1;
    std::uint64_t stamp = not_posted;  // or, once it is indexed, its place in the posting order
};

// Takes back a message that no receive has matched. Its Send, if not done yet, still finishes.
struct Cancel : Link<> {
    void (*on_done)(Cancel&) = nullptr;
    MessageNumber number = 0;
    Tag tag{};
    bool succeeded = false;

    // The engine's.
    Origin origin;
};

}  // namespace godwit
