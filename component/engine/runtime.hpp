#pragma once

#include <chrono>
#include <string>

#include "component/engine/envelope.hpp"
#include "transports/transport.hpp"

namespace godwit {

using Clock = std::chrono::steady_clock;

// What the engine needs from the MPI library around it. None of these may call the engine.
class Runtime {
public:
    // The Engine::address that the peer published.
    virtual Blob address_of(ProcessId peer) = 0;
    // The process that a send to `rank` goes to, on the communicator with this handle.
    virtual ProcessId member(void* communicator, Rank rank) = 0;
    // "rank 3 on node7"
    virtual std::string describe(ProcessId process) = 0;
    // "MPI_COMM_WORLD"
    virtual std::string name(void* communicator) = 0;
    // Shows the text once per job, however many ranks say something on that topic.
    virtual void say_once(const std::string& topic, const std::string& text) = 0;

    virtual Clock::time_point now() { return Clock::now(); }
    // Whether other processes or threads wait on this core too, and so take short turns on it.
    virtual bool shares_core() { return false; }

protected:
    ~Runtime() = default;
};

}  // namespace godwit
