#pragma once

#include "component/engine/engine.hpp"

namespace godwit::ompi {

// Prints the queues, once per stall, when a rank has polled in vain for pml_godwit_stall_seconds.
class StallWatch {
public:
    // Called for each poll, while the parameter is set.
    void note_poll(const Engine& engine);

private:
    Clock::time_point since_;
    Clock::time_point last_look_;
    std::uint64_t activity_ = 0;
    bool reported_ = false;
};

}  // namespace godwit::ompi
