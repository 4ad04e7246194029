#pragma once

#include "component/engine/rendezvous/choice.hpp"
#include "component/engine/rendezvous/view.hpp"

// get, put and split each move one window at a time. The receiver drives, and the sender serves
// its requests. Each scheme's file holds both halves.

namespace godwit {

// Hands out the receiver's shared words.
struct WordPool {
    std::uint64_t in_use = 0;  // a bit each
    std::uint64_t generation = 0;
};

// The receiver's half of one window.
class Window : Pinned {
public:
    struct Setup {
        Outlet& outlet;
        MessageNumber number;
        const Offer& offer;
        const Buffer& buffer;
        std::size_t offset;
        std::size_t length;
        WordPool& words;
    };

    virtual ~Window() = default;

    // Gives finished or failed only when neither side can touch the view any more.
    virtual Step advance() = 0;
    void on_reply(const RangeReply& reply) { reply_ = reply; }

    const View& view() const { return view_; }

protected:
    Window(const Setup& setup, Access access)
        : outlet_(setup.outlet),
          number_(setup.number),
          view_(outlet_.route, setup.buffer, setup.offset, setup.length, access) {}

    RangeRequest request() const {
        return {.number = number_,
                .offset = view_.offset(),
                .length = view_.length(),
                .target = view_.exposure()};
    }

    Outlet& outlet_;
    MessageNumber number_;
    View view_;
    std::optional<RangeReply> reply_;
};

// A window that reads the sender's memory, and so must first learn where that is.
class ReadingWindow : public Window {
protected:
    ReadingWindow(const Setup& setup, Access access);

    // Once this has finished, `source_` is the start of the window in the sender's memory.
    Step locate_source();

    std::optional<RemoteMemory> source_;
    Mover mover_{Mover::Verb::get};
};

// These throw Error if the window cannot be registered.
std::unique_ptr<Window> open_get_window(const Window::Setup& setup);
std::unique_ptr<Window> open_put_window(const Window::Setup& setup);
std::unique_ptr<Window> open_split_window(const Window::Setup& setup);

// A send that waits for its receiver.
struct Source : Link<> {
    explicit Source(Send& waiting) : send(waiting) {}

    Send& send;
    // Exposed to the receiver: the whole payload, or the latest windows, oldest first.
    std::vector<View> views;
    bool offered = false;
    bool finished = false;

    // Set by a `copy` request.
    std::optional<CopyRequest> copy;
    bool streaming = false;
};

// The sender's half of one window.
class Service : Pinned {
public:
    struct Setup {
        Outlet& outlet;
        Source& source;
        RangeRequest request;
    };

    virtual ~Service() = default;

    // True when it has finished, and replied if the receiver expects that.
    virtual bool advance() = 0;

    const Source& source() const { return setup_.source; }
    bool in_flight() const { return mover_.in_flight(); }

protected:
    explicit Service(const Setup& setup) : setup_(setup) {}

    // Both give true, for `advance` to return.
    bool succeed(const Exposure& exposure = {});
    bool decline(std::string_view reason);

    Setup setup_;
    Mover mover_{Mover::Verb::put};
};

std::unique_ptr<Service> serve_get(const Service::Setup& setup);
std::unique_ptr<Service> serve_put(const Service::Setup& setup);
std::unique_ptr<Service> serve_split(const Service::Setup& setup);

inline constexpr std::string_view foreign_keys = "the peer uses a transport with other keys";

}  // namespace godwit
