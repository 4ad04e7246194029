#include "component/engine/rendezvous/sources.hpp"

namespace godwit {

bool Service::succeed(const Exposure& exposure) {
    const RangeRequest& request = setup_.request;
    setup_.outlet.queue(Kind::reply, RangeReply{request.number, request.offset, 1, exposure});
    return true;
}

bool Service::decline(std::string_view reason) {
    Outlet& outlet = setup_.outlet;
    if (const auto forced = outlet.commons.settings.scheme) {
        fail_forced_scheme(*forced, outlet.route, reason);
    }
    outlet.queue(Kind::reply, RangeReply{setup_.request.number, setup_.request.offset});
    return true;
}

Source& Sources::add(Send& send) {
    ++send.holds;
    ++outlet_.commons.open_sends;
    return sources_.try_emplace(send.number, send).first->second;
}

Offer Sources::offer(Send& send) {
    const auto known = sources_.find(send.number);
    Source& source = known != sources_.end() ? known->second : add(send);
    const Route& route = outlet_.route;
    if (known == sources_.end() && worth_offering(route, outlet_.commons.settings.scheme, send) &&
        (offers_ < most_registered_offers || !route.lane->mode.remote_keys)) {
        try {
            source.views.emplace_back(route, send.buffer, 0, send.buffer.size, Access::get_source);
            source.offered = true;
            ++offers_;
        } catch (const Error&) {
            // The receiver will ask for it window by window, and hear the reason if that fails too.
            source.offered = false;
        }
    }
    return {.payload = source.offered ? source.views.front().exposure()
                                      : Exposure{.key_format = route.capabilities().key_format},
            .contiguous = send.buffer.contiguous() ? 1U : 0U,
            .attended = send.attended,
            .busy = send.one_of_many || (!send.attended && outlet_.commons.runtime.shares_core())};
}

Source& Sources::find(MessageNumber number, std::uint64_t begin, std::uint64_t end) {
    const auto found = sources_.find(number);
    if (found == sources_.end() || found->second.finished || !found->second.send.opened) {
        fail_protocol("a request for no message");
    }
    if (begin > end || end > found->second.send.buffer.size) {
        fail_protocol("a range outside its message");
    }
    return found->second;
}

void Sources::finish(MessageNumber number) {
    Source& source = find(number);
    source.finished = true;
    if (std::exchange(source.streaming, false)) source.unlink();
    finished_.push_back(&source);
    outlet_.wake();
}

void Sources::on_copy(const CopyRequest& request) {
    Source& source = find(request.number, request.begin, request.end);
    if (source.copy) fail_protocol("a second request to copy");
    source.copy = request;
    source.streaming = true;
    streams_.push_back(source);
    outlet_.wake();
}

void Sources::on_range(Kind kind, const RangeRequest& request) {
    Source& source = find(request.number, request.offset, request.offset + request.length);
    if (request.length == 0 || request.length > long_window) fail_protocol("an impossible window");
    const auto serve = kind == Kind::expose ? serve_get
                       : kind == Kind::put  ? serve_put
                                            : serve_split;
    services_.push_back(serve({outlet_, source, request}));
    outlet_.wake();
}

void Sources::retire(Source& source) {
    // What is left are invitations to split that came too late.
    std::erase_if(services_, [&](const auto& service) {
        if (&service->source() != &source) return false;
        if (service->in_flight()) fail_protocol("a finish during a put");
        return true;
    });
    if (source.offered) --offers_;
    Send& send = source.send;
    sources_.erase(send.number);
    --outlet_.commons.open_sends;
    send.release();
    ++outlet_.commons.events;
}

bool Sources::advance() {
    std::erase_if(services_, [](const auto& service) { return service->advance(); });
    while (!streams_.empty() && stream_copy(outlet_, streams_.front())) {
        Source& source = streams_.pop_front();
        source.streaming = false;
        if (source.copy->await_finish == 0) finish(source.send.number);
    }
    for (Source* const source : finished_) retire(*source);
    finished_.clear();
    return services_.empty() && streams_.empty();
}

}  // namespace godwit
