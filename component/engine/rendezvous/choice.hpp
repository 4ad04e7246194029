#pragma once

#include "component/engine/operations.hpp"
#include "component/engine/packets.hpp"
#include "component/engine/route.hpp"

// Which scheme moves an announced message. The receiver decides.

namespace godwit {

// A window is the part of a message that is staged or registered at one time.
inline constexpr std::size_t short_window = 512 * KiB;
inline constexpr std::size_t long_window = 1024 * MiB;
inline constexpr std::size_t windows_in_flight = 2;

bool can_run(Scheme scheme, const Capabilities& capabilities);

// The peer's keys work on this route.
inline bool usable(const Exposure& exposure, const Route& route) {
    return exposure.valid != 0 && exposure.key_format == route.capabilities().key_format;
}

// Whether a sender exposes its whole buffer with the announcement.
bool worth_offering(const Route& route, std::optional<Scheme> forced, const Send& send);

// Whether a message is announced although it could be eager, to share the copying out.
bool is_better_fetched(const Route& route, const Settings& settings, const Send& send);

Scheme choose_scheme(const Route& route, const Offer& offer, const Buffer& buffer,
                     std::size_t length, bool cores_are_busy);

// What choose_scheme does on such a channel, in words.
std::string explain_choice(const Capabilities& capabilities);

}  // namespace godwit
