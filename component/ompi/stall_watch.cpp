#include "component/ompi/stall_watch.hpp"

#include <cstdio>

#include "component/engine/diagnostics.hpp"
#include "component/ompi/release.hpp"

namespace godwit::ompi {

void StallWatch::note_poll(const Engine& engine, unsigned events) {
    // A longer gap between polls was spent computing, not waiting.
    constexpr std::chrono::milliseconds longest_gap{500};
    const Clock::time_point now = Clock::now();
    if (now - std::exchange(last_poll_, now) > longest_gap || events != 0) {
        since_ = now;
        reported_ = false;
    }
    const unsigned seconds = engine.commons().settings.stall_seconds;
    if (reported_ || now - since_ < std::chrono::seconds(seconds)) return;
    reported_ = true;
    const std::string text =
        concat("godwit: ", engine.commons().runtime.describe(this_job().self), " has waited ",
               seconds, " s without progress", describe_queues(engine), '\n');
    std::fputs(text.c_str(), stderr);
}

}  // namespace godwit::ompi
