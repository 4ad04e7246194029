#include "component/engine/rendezvous/choice.hpp"

namespace godwit {

bool can_run(Scheme scheme, const Capabilities& capabilities) {
    switch (scheme) {
        case Scheme::get: return capabilities.get;
        case Scheme::put: return capabilities.put;
        case Scheme::split: return capabilities.get && capabilities.put;
        default: return true;
    }
}

bool worth_offering(const Route& route, std::optional<Scheme> forced, const Send& send) {
    const Buffer& buffer = send.buffer;
    // The transport's, not the channel's: the peer may be able to get although we cannot.
    const Capabilities& capabilities = route.lane->transport->capabilities();
    if (!buffer.contiguous() || buffer.size == 0 || !capabilities.get) return false;
    if (forced == Scheme::copy || forced == Scheme::put) return false;
    if (!route.lane->mode.remote_keys) return true;
    if (!forced && buffer.size <= capabilities.eager_bytes) return false;
    // Registering window by window overlaps with the transfer, but needs the sender inside MPI.
    return capabilities.registration_cached || !send.attended || buffer.size <= short_window;
}

bool is_better_fetched(const Route& route, const Settings& settings, const Send& send) {
    const Capabilities& capabilities = route.capabilities();
    return send.one_of_many && send.buffer.contiguous() && capabilities.get &&
           capabilities.rma_uses_cpu && !settings.threshold && !settings.scheme;
}

Scheme choose_scheme(const Route& route, const Offer& offer, const Buffer& buffer,
                     std::size_t length, bool cores_are_busy) {
    const Capabilities& capabilities = route.capabilities();
    const bool direct = capabilities.get && offer.contiguous != 0 && buffer.contiguous() &&
                        offer.payload.key_format == capabilities.key_format;
    // Two cores copying in a pipeline outrun one that gets, if both have the time.
    const bool pays = capabilities.rma_uses_cpu ? cores_are_busy && length > capabilities.max_packet
                                                : length > capabilities.eager_bytes;
    return direct && pays ? Scheme::get : Scheme::copy;
}

std::string explain_choice(const Capabilities& capabilities) {
    if (!capabilities.get) return "copy, because get cannot run: " + capabilities.rma_obstacle;
    if (capabilities.rma_uses_cpu) {
        return "copy, which keeps both cores busy; get takes over while the sender computes, "
               "or where ranks have other work for their cores";
    }
    return "get, which needs no CPU; copy for scattered or unregistrable memory";
}

}  // namespace godwit
