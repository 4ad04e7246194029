#include "transports/ib/router.hpp"

#include <algorithm>

namespace godwit::ib {
namespace {

enum RouterMessage : std::uint8_t { ping, pong };

// After this many pings a route is passed over, unless its answer still comes.
constexpr unsigned most_misses = 10;
// Failing to resolve an address takes the kernel long, and says more than a lost ping.
constexpr unsigned unresolved_misses = most_misses / 2;

}  // namespace

std::vector<Route> Router::find(ProcessId peer, const Address& own, const Address& theirs,
                                std::size_t most) {
    std::vector<Route> possible = possible_routes(own, theirs);
    if (possible.empty()) fail(explain_no_route(own, theirs));
    if (possible.size() == 1) return possible;

    const auto works = [&](const Route& route) { return answered_.contains(route.there); };
    const auto best_left = [&] {
        std::vector<Route> left = possible;
        std::erase_if(left, [&](const Route& route) {
            const auto missed = misses_.find(route.there);
            return missed != misses_.end() && missed->second >= most_misses;
        });
        return parallel_routes(left, most);
    };
    ControlPlane::Lock lock = control_.lock();
    const auto ask = [&] {
        if (best_left().empty()) {
            for (const Route& route : possible) misses_.erase(route.there);
        }
        for (const Route& route : best_left()) {
            if (works(route)) continue;
            Contact contact = Contact::of(peer, theirs, route);
            contact.service = enrolment_.service();  // every process enrols its router first
            const bool sent =
                control_.resolve(lock, route.there) && control_.send(*this, contact, ping);
            if (!works(route)) misses_[route.there] += sent ? 1 : unresolved_misses;
        }
    };
    std::vector<Route> chosen;
    control_.ask_until(lock, Contact::of(peer, theirs, possible.front()), ask, [&] {
        chosen = best_left();
        return !chosen.empty() && std::ranges::all_of(chosen, works);
    });
    return chosen;
}

void Router::on_message(const Contact& sender, std::uint32_t type, Bytes /*body*/) {
    if (type == ping) control_.send(*this, sender, pong);
    if (type != pong) return;
    answered_.insert(sender.there);
    misses_.erase(sender.there);
}

}  // namespace godwit::ib
