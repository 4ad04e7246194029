#pragma once

#include "component/engine/engine.hpp"

namespace godwit::ompi {

// Prints the queues, once per stall, when a rank has polled in vain for pml_godwit_stall_seconds.
class StallWatch {
public:
    // Called for each poll, while the parameter is set.
    void note_poll(const Engine& engine, unsigned events);

private:
    Clock::time_point since_;
    Clock::time_point last_poll_;
    bool reported_ = false;
};

}  // namespace godwit::ompi
