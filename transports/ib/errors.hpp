#pragma once

#include <string>

#include "transports/ib/device.hpp"

namespace godwit::ib {

// A work request that completed in error.
struct Fault {
    ibv_wc_status status = IBV_WC_SUCCESS;
    std::uint32_t vendor_code = 0;
};

// What the adapter said, and the likely cause.
std::string explain(Fault fault);
// The same for a peer that stopped answering.
std::string explain_silence(Milliseconds timeout);

// "cannot reach PEER over PORT: EXPLANATION", and whether the local port has gone down.
std::string describe_lost_peer(const std::string& peer, const Port& port,
                               const std::string& explanation);

}  // namespace godwit::ib
