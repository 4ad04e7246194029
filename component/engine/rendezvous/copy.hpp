#pragma once

#include <list>

#include "component/engine/rendezvous/scheme.hpp"

// copy: the sender streams the payload through the channel, one message after another.
//
// If the sender falls silent and its buffer can be read directly, the receiver gets from the back
// until the two meet. Data that still arrives for a finished message is ignored.

namespace godwit {

// A matched announcement.
struct Fetch {
    Fetch(Receive& matched, MessageNumber message, const Offer& offered, std::size_t fitting)
        : receive(matched), number(message), offer(offered), length(fitting) {}

    Receive& receive;
    MessageNumber number;
    Offer offer;
    std::size_t length;    // what fits the buffer
    std::size_t done = 0;  // bytes from the start that are in the buffer, or in a Trade
    Scheme scheme = Scheme::copy;

    // While it moves by windows.
    std::size_t window_bytes = 0;
    std::size_t opened = 0;
    std::vector<std::unique_ptr<Window>> windows;  // oldest first
    std::string failure;

    // While it is copied: everything from `gotten` on is in the buffer too.
    std::size_t gotten = 0;
    bool may_get = false;
    bool sender_waits = false;
    std::optional<Backlog::Entry> backlog;
};

class CopyReceiver {
public:
    explicit CopyReceiver(Outlet& outlet) : outlet_(outlet) {}

    // Takes the fetch over, from its `done` on.
    void start(std::list<Fetch>& from, std::list<Fetch>::iterator fetch);
    // Gives what Inbox::deliver does.
    bool on_data(Label label, Bytes payload);
    // True if only a packet from the peer can bring more work.
    bool advance();

    std::list<Fetch>& fetches() { return fetches_; }
    const std::list<Fetch>& fetches() const { return fetches_; }

private:
    bool sender_is_away();
    void finish(std::list<Fetch>::iterator fetch);

    Outlet& outlet_;
    std::list<Fetch> fetches_;
    bool heard_ = false;  // since the last look at the clock
    Clock::time_point silent_since_;
    std::size_t next_get_ = 0;
    std::size_t getting_ = 0;  // bytes that `mover_` is busy with
    std::optional<Mover> mover_;
};

// Streams some of the source's requested range. True once all of it has left.
bool stream_copy(Outlet& outlet, Source& source);
// Sends one packet of it by Channel::trade, or gives false.
bool trade_copy(const Trade& trade, Source& source);

}  // namespace godwit
