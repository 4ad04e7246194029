#include "transports/ib/service_thread.hpp"

#include <sys/eventfd.h>

#include "base/error.hpp"
#include "base/service_thread.hpp"

namespace godwit::ib {

ServiceThread::ServiceThread(const std::vector<int>& descriptors, Serve serve)
    : nudges_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)), serve_(std::move(serve)) {
    check_system(static_cast<bool>(nudges_), "create the RDMA service thread's event");
    watched_.push_back({.fd = nudges_.get(), .events = POLLIN});
    for (const int fd : descriptors) watched_.push_back({.fd = fd, .events = POLLIN});
    thread_ = start_service_thread("godwit-service", [this] { run(); });
}

ServiceThread::~ServiceThread() {
    stopping_ = true;
    nudge();
    thread_.join();
}

void ServiceThread::nudge() const { ::eventfd_write(nudges_.get(), 1); }

void ServiceThread::run() {
    while (!stopping_) {
        const std::optional<Milliseconds> pause = serve_();
        if (!pause) return;
        const int timeout = *pause == Milliseconds::max() ? -1 : static_cast<int>(pause->count());
        ::poll(watched_.data(), watched_.size(), timeout);
        eventfd_t ignored = 0;
        if (watched_.front().revents != 0) ::eventfd_read(nudges_.get(), &ignored);
    }
}

}  // namespace godwit::ib
