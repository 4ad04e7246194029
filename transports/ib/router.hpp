#pragma once

#include <map>
#include <set>

#include "transports/ib/control.hpp"

namespace godwit::ib {

// Addresses cannot tell which of several routes work: subnets may or may not be routed, and
// separate fabrics can look alike. So where there is a choice it pings, once for each remote node.
class Router final : ControlClient {
public:
    explicit Router(ControlPlane& control) : control_(control) {}

    // The best route that works, and then equal ones on other ports, `most` in all.
    std::vector<Route> find(ProcessId peer, const Address& own, const Address& theirs,
                            std::size_t most);

private:
    void on_message(const Contact& sender, std::uint32_t type, Bytes body) override;

    ControlPlane& control_;
    std::set<Path> answered_;
    std::map<Path, unsigned> misses_;
    ControlPlane::Enrolment enrolment_{control_, *this};
};

}  // namespace godwit::ib
