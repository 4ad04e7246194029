// rc_mlx5 and dc_mlx5: the reliable transport of transports/ib over the two direct data paths.
#include <map>
#include <mutex>

#include "transports/ib/rc_transport.hpp"
#include "transports/mlx5/dc_path.hpp"
#include "transports/mlx5/rc_path.hpp"
#include "transports/mlx5/self_test.hpp"

namespace godwit::mlx5 {
namespace {

// Both beat verbs, and DC gives way to RC within pml_godwit_rc_peers.
constexpr std::uint32_t latency_ns(Mode mode) { return mode == Mode::rc ? 900 : 1100; }

// What the self-tests of this process have shown. DC builds on all that RC uses, so it falls with
// it.
class Trials {
public:
    // Fails unless the port passes, now or earlier.
    void require(ib::Fabric& fabric, ib::Port& port, Mode mode) {
        if (mode == Mode::dc) require(fabric, port, Mode::rc);
        const std::lock_guard lock(mutex_);
        if (passed_.contains({mode, port.name()})) return;
        try {
            self_test(fabric, port, mode);
            passed_.emplace(mode, port.name());
        } catch (const Error& error) {
            failures_[mode] =
                concat("the self-test of ", mode == Mode::rc ? "rc_mlx5 and dc_mlx5" : "dc_mlx5",
                       " failed on ", port.name(), " (", error.what(),
                       "); the verbs transports do not depend on it");
            fail(failures_[mode]);
        }
    }

    // Empty unless a test has failed on any port.
    std::string failure(Mode mode) {
        const std::lock_guard lock(mutex_);
        return failures_[failures_[Mode::rc].empty() ? mode : Mode::rc];
    }

private:
    std::mutex mutex_;
    std::set<std::pair<Mode, std::string>> passed_;
    std::map<Mode, std::string> failures_;
};

Trials trials;

ib::PortCheck port_check(const Parameters& parameters, Mode mode) {
    return [mode, reliable = ib::rc_port_check(parameters, latency_ns(mode))](ibv_context& device,
                                                                              ib::PortInfo& port) {
        check_adapter(device, port, mode);
        if (port.resource.usable()) port.resource.rejection = trials.failure(mode);
        if (port.resource.usable()) reliable(device, port);
    };
}

template <class Path>
TransportInfo direct_info(const std::string& group, Mode mode) {
    TransportInfo info = ib::rdma_transport_info(group + "_mlx5", {group, "mlx5", "ib"});
    info.probe = [mode](const Parameters& parameters) {
        return ib::probe_ports(parameters, port_check(parameters, mode));
    };
    info.open = [mode](Host& host, const MemoryMode& /*mode*/) {
        const ib::PortCheck check = port_check(host.parameters(), mode);
        const std::shared_ptr<ib::Fabric> fabric = ib::Fabric::of(host);
        for (ib::Port* port : fabric->ports(check)) trials.require(*fabric, *port, mode);
        return std::make_unique<ib::RcTransport<Path>>(host, check, latency_ns(mode));
    };
    return info;
}

const TransportRegistration rc_mlx5_registration(direct_info<RcPath>("rc", Mode::rc));
const TransportRegistration dc_mlx5_registration(direct_info<DcPath>("dc", Mode::dc));

}  // namespace
}  // namespace godwit::mlx5
