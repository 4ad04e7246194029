#include "component/engine/route.hpp"

#include <algorithm>

#include "component/engine/rendezvous/choice.hpp"

namespace godwit {
namespace {

std::string forced(Scheme scheme) {
    return concat(parameter_prefix, "rndv_scheme forces ", name_of(scheme));
}

// Tries the lanes for one peer and keeps the reason against each.
class Search {
public:
    Search(std::span<Lane> lanes, const Settings& settings, ProcessId peer, const Address& address)
        : lanes_(lanes),
          settings_(settings),
          peer_(peer),
          address_(address),
          reasons_(lanes.size()) {}

    Route run() {
        std::vector<std::size_t> reluctant;
        for (std::size_t lane = 0; lane < lanes_.size(); ++lane) {
            Reach reach = assess(lanes_[lane]);
            reasons_[lane] = std::move(reach.reason);
            if (reach.verdict == Reach::Verdict::reluctantly) reluctant.push_back(lane);
            if (reach.verdict != Reach::Verdict::yes) continue;
            if (const Route route = connect(lane); route.channel != nullptr) return route;
            // The peer may only have asked us to try the others first.
            if (assess(lanes_[lane]).verdict == Reach::Verdict::reluctantly)
                reluctant.push_back(lane);
        }
        for (const std::size_t lane : reluctant) {
            if (const Route route = connect(lane); route.channel != nullptr) return route;
        }
        return {};
    }

    std::string reasons() const {
        std::string text;
        for (std::size_t lane = 0; lane < lanes_.size(); ++lane) {
            if (reasons_[lane].empty()) continue;
            text += concat("\n  ", lanes_[lane].info->name, ": ", reasons_[lane]);
        }
        return text;
    }

private:
    const Blob* peer_address(const Lane& lane) const {
        const auto found = std::ranges::find(address_.transports, lane.info->name,
                                             &std::pair<std::string, Blob>::first);
        return found == address_.transports.end() ? nullptr : &found->second;
    }

    // Empty unless a forced scheme cannot run.
    std::string scheme_obstacle(const Capabilities& capabilities) const {
        if (!settings_.scheme || can_run(*settings_.scheme, capabilities)) return {};
        return concat(forced(*settings_.scheme),
                      ", which it cannot run: ", capabilities.rma_obstacle, "; use auto or copy");
    }

    Reach assess(const Lane& lane) const {
        if (!lane.transport) return {Reach::Verdict::no, lane.absence};
        const Blob* const address = peer_address(lane);
        if (address == nullptr) return {Reach::Verdict::no, "the peer has not opened it"};
        Reach reach = lane.transport->reach(peer_, *address);
        if (reach.verdict == Reach::Verdict::no) return reach;
        std::string obstacle = scheme_obstacle(lane.transport->capabilities());
        return obstacle.empty() ? reach : Reach{Reach::Verdict::no, std::move(obstacle)};
    }

    Route connect(std::size_t index) {
        Lane& lane = lanes_[index];
        try {
            Channel& channel = lane.transport->connect(peer_, *peer_address(lane));
            reasons_[index] = scheme_obstacle(channel.capabilities());
            if (reasons_[index].empty()) return {.lane = &lane, .channel = &channel};
        } catch (const Error& error) {
            reasons_[index] = error.what();
        }
        return {};
    }

    std::span<Lane> lanes_;
    const Settings& settings_;
    ProcessId peer_;
    const Address& address_;
    std::vector<std::string> reasons_;
};

void report(const Route& route, const Settings& settings, const std::string& passed_over,
            const std::string& example, Runtime& runtime) {
    const std::string& name = route.lane->info->name;
    const std::string device = route.channel->describe();
    std::string why_threshold = "the transport's default";
    if (settings.threshold) why_threshold = concat("set by ", parameter_prefix, "rndv_threshold");
    if (route.eager_below < settings.threshold.value_or(route.capabilities().eager_bytes + 1)) {
        why_threshold = concat("all that the peer's ", parameter_prefix, "unexpected_limit allows");
    }
    const std::string protocols =
        concat("\n  eager: ",
               route.eager_below == 0 ? "never"
               : settings.threshold   ? "below " + format_size(route.eager_below)
                                      : "up to " + format_size(route.eager_below - 1),
               ", ", why_threshold, "\n  rendezvous: ",
               settings.scheme ? forced(*settings.scheme) : explain_choice(route.capabilities()));
    runtime.say_once(concat("report on ", name, ": ", device, protocols),
                     concat(name, device.empty() ? "" : " (" + device + ")", " carries ", example,
                            ", as the fastest transport that reaches the peer", protocols,
                            passed_over.empty() ? "" : "\npassed over:", passed_over));
}

}  // namespace

Route choose_route(std::span<Lane> lanes, const Settings& settings, Runtime& runtime,
                   ProcessId self, ProcessId peer) {
    const Address address = Address::decode(runtime.address_of(peer));
    Search search(lanes, settings, peer, address);
    Route route = search.run();
    if (route.channel == nullptr) {
        fail(runtime.describe(self), " cannot reach ", runtime.describe(peer), ':',
             search.reasons());
    }
    route.eager_below = std::min(settings.threshold.value_or(route.capabilities().eager_bytes + 1),
                                 address.terms.eager_below());
    route.first_credit = address.terms.first_credit(self.job == peer.job);
    if (settings.report) {
        report(route, settings, search.reasons(),
               concat(runtime.describe(self), " to ", runtime.describe(peer)), runtime);
    }
    return route;
}

void fail_forced_scheme(Scheme scheme, const Route& route, std::string_view reason) {
    fail(forced(scheme), ", which cannot run over ", route.lane->info->name, ": ", reason,
         "; use auto or copy");
}

}  // namespace godwit
