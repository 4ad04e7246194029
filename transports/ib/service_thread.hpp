#pragma once

#include <poll.h>

#include <atomic>
#include <functional>
#include <optional>
#include <thread>
#include <vector>

#include "base/handles.hpp"
#include "transports/ib/settings.hpp"

namespace godwit::ib {

// Calls `serve` at once, then whenever a descriptor is readable, after a nudge, or when the time
// that `serve` last gave has passed. Milliseconds::max() sets no time. No value ends the thread.
class ServiceThread : Pinned {
public:
    using Serve = std::function<std::optional<Milliseconds>()>;

    ServiceThread(const std::vector<int>& descriptors, Serve serve);
    ~ServiceThread();

    void nudge() const;

private:
    void run();

    FileDescriptor nudges_;
    std::vector<pollfd> watched_;
    Serve serve_;
    std::atomic<bool> stopping_ = false;
    std::thread thread_;
};

}  // namespace godwit::ib
