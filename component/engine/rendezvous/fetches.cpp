#include "component/engine/rendezvous/fetches.hpp"

namespace godwit {

void Fetches::add(Receive& receive, MessageNumber number, const Offer& offer) {
    unstarted_.emplace_back(receive, number, offer,
                            std::min(receive.status.size, receive.buffer.size));
    outlet_.wake();
}

void Fetches::on_reply(const RangeReply& reply) {
    for (Fetch& fetch : windowed_) {
        if (fetch.number != reply.number) continue;
        for (const auto& window : fetch.windows) {
            if (window->view().offset() != reply.offset) continue;
            window->on_reply(reply);
            return outlet_.wake();
        }
    }
    fail_protocol("a reply to no request");
}

bool Fetches::advance() {
    while (!unstarted_.empty()) start(unstarted_.begin());
    auto fetch = windowed_.begin();
    for (std::size_t active = 0; active < most_active && fetch != windowed_.end(); ++active) {
        advance_windows(fetch++);
    }
    const bool copies_idle = copies_.advance();
    return copies_idle && windowed_.empty();
}

void Fetches::start(Position fetch) {
    if (fetch->length == 0) return finish(unstarted_, fetch);
    const Route& route = outlet_.route;
    const Buffer& buffer = fetch->receive.buffer;
    Commons& commons = outlet_.commons;
    // Where ranks that share cores send as well as receive, no core is idle.
    const bool cores_are_busy =
        fetch->offer.busy != 0 || (commons.open_sends != 0 && commons.runtime.shares_core());
    fetch->scheme = commons.settings.scheme.value_or(
        choose_scheme(route, fetch->offer, buffer, fetch->length, cores_are_busy));
    if (fetch->scheme == Scheme::copy) return start_copy(unstarted_, fetch);

    const MemoryMode& mode = route.lane->mode;
    const bool free_to_register =
        route.capabilities().registration_cached || !(mode.local_keys || mode.remote_keys);
    const bool sender_ready = fetch->scheme == Scheme::put
                                  ? fetch->offer.contiguous != 0 && !mode.local_keys
                                  : usable(fetch->offer.payload, route);
    fetch->window_bytes =
        buffer.contiguous() && free_to_register && sender_ready ? long_window : short_window;
    traffic_[std::to_underlying(fetch->scheme)].count(fetch->length);
    windowed_.splice(windowed_.end(), unstarted_, fetch);
}

void Fetches::start_copy(std::list<Fetch>& from, Position fetch) {
    fetch->scheme = Scheme::copy;
    traffic_[std::to_underlying(Scheme::copy)].count(fetch->length - fetch->done);
    copies_.start(from, fetch);
}

// False if no window can be opened now.
bool Fetches::open_window(Fetch& fetch) {
    if (fetch.opened == fetch.length || fetch.windows.size() == windows_in_flight ||
        !fetch.failure.empty()) {
        return false;
    }
    const Window::Setup setup{
        outlet_,      fetch.number,
        fetch.offer,  fetch.receive.buffer,
        fetch.opened, std::min(fetch.window_bytes, fetch.length - fetch.opened),
        words_};
    const auto open = fetch.scheme == Scheme::get   ? open_get_window
                      : fetch.scheme == Scheme::put ? open_put_window
                                                    : open_split_window;
    try {
        fetch.windows.push_back(open(setup));
        fetch.opened += setup.length;
    } catch (const Error& error) {
        // Under a low limit on locked memory, less at a time may still fit.
        if (setup.length > short_window) {
            fetch.window_bytes = short_window;
            return true;
        }
        const bool others_hold_memory = !fetch.windows.empty() || &fetch != &windowed_.front();
        if (!others_hold_memory) fetch.failure = error.what();
        return false;
    }
    return true;
}

void Fetches::advance_windows(Position fetch) {
    while (open_window(*fetch)) {
    }
    // Windows retire in order, because a scattered buffer is filled in order.
    auto& windows = fetch->windows;
    for (std::size_t index = 0; index < windows.size();) {
        const Step step = windows[index]->advance();
        if (step == Step::waiting || index > 0) {
            ++index;
            continue;
        }
        const View& view = windows.front()->view();
        if (step == Step::finished && view.offset() == fetch->done) {
            view.unstage(fetch->receive.buffer);
            fetch->done += view.length();
        } else if (fetch->failure.empty()) {
            const std::string& obstacle = outlet_.route.capabilities().rma_obstacle;
            fetch->failure = obstacle.empty() ? "the sender could not do its part" : obstacle;
        }
        windows.erase(windows.begin());
        ++outlet_.commons.events;
    }
    if (fetch->done == fetch->length) return finish(windowed_, fetch);
    if (fetch->failure.empty() || !windows.empty()) return;
    if (outlet_.commons.settings.scheme) {
        fail_forced_scheme(fetch->scheme, outlet_.route, fetch->failure);
    }
    start_copy(windowed_, fetch);
}

void Fetches::finish(std::list<Fetch>& from, Position fetch) {
    Receive& receive = fetch->receive;
    outlet_.queue(Kind::finish, fetch->number);
    outlet_.flush();
    from.erase(fetch);
    receive.on_done(receive);
}

}  // namespace godwit
