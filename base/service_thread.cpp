#include "base/service_thread.hpp"

#include <pthread.h>

#include <csignal>

#include "base/error.hpp"
#include "base/handles.hpp"

namespace godwit {
namespace {

// A new thread inherits its mask, so no signal can reach it before it could block them itself.
class SignalsBlocked : Pinned {
public:
    SignalsBlocked() {
        sigset_t all;
        ::sigfillset(&all);
        ::pthread_sigmask(SIG_SETMASK, &all, &before_);
    }
    ~SignalsBlocked() { ::pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

private:
    sigset_t before_{};
};

}  // namespace

std::thread start_service_thread(const char* name, std::function<void()> body) {
    const SignalsBlocked blocked;
    try {
        std::thread thread(std::move(body));
        ::pthread_setname_np(thread.native_handle(), name);
        return thread;
    } catch (const std::system_error& error) {
        fail("cannot start a thread: ", error.code().message(), " (raise ulimit -u or ulimit -v)");
    }
}

}  // namespace godwit
