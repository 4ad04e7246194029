#pragma once

#include "component/engine/lanes.hpp"

namespace godwit {

// How this process sends to one peer.
struct Route {
    Lane* lane = nullptr;
    Channel* channel = nullptr;
    std::size_t eager_below = 0;
    Credit first_credit = 0;

    const Capabilities& capabilities() const { return channel->capabilities(); }
};

// Connects over the best lane that reaches the peer and can run a forced scheme. Fails with each
// lane's reason if there is none.
Route choose_route(std::span<Lane> lanes, const Settings& settings, Runtime& runtime,
                   ProcessId self, ProcessId peer);

// Fails with the message for a forced scheme that stopped working.
[[noreturn]] void fail_forced_scheme(Scheme scheme, const Route& route, std::string_view reason);

}  // namespace godwit
