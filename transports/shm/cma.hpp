#pragma once

#include "transports/shm/door.hpp"

namespace godwit::shm {

// Cross-memory attach: the kernel copies between this process and one peer.
class Cma {
public:
    // Tries both directions and takes what fails out of `capabilities`. Reading the peer's secret
    // also proves that the pid is that peer's, before anything is written there.
    Cma(pid_t pid, const Address& address, Capabilities& capabilities);

    RmaResult get(const Rma& rma);
    RmaResult put(const Rma& rma);

private:
    template <class Call>
    RmaResult move(Call call, const char* name, bool& allowed, const Rma& rma);

    pid_t pid_;
    Capabilities& capabilities_;
};

// Why no peer could use CMA on this process, as far as it can tell alone; else empty.
std::string cma_obstacle();

}  // namespace godwit::shm
