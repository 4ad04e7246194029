#include "component/ompi/stall_watch.hpp"

#include <cstdio>

#include "component/engine/diagnostics.hpp"
#include "component/ompi/release.hpp"

namespace godwit::ompi {

void StallWatch::note_poll(const Engine& engine) {
    // A look visits every peer.
    constexpr std::chrono::milliseconds shortest_gap{20};
    // A longer gap between looks was spent computing, not waiting.
    constexpr std::chrono::milliseconds longest_gap{500};
    const Clock::time_point now = Clock::now();
    if (now - last_look_ < shortest_gap) return;
    const bool computed = now - std::exchange(last_look_, now) > longest_gap;
    const std::uint64_t before = std::exchange(activity_, activity(engine));
    if (computed || activity_ != before) {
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
