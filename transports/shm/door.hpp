#pragma once

#include <mutex>
#include <thread>

#include "transports/shm/layout.hpp"
#include "transports/shm/ptrace_grant.hpp"
#include "transports/shm/shared_memory.hpp"
#include "transports/shm/socket.hpp"
#include "transports/transport.hpp"

// How two processes come to share memory. A sender calls at the receiver's socket and hands over a
// ring and its pool, and gets the receiver's bell. Only a process of the same user that knows the
// secret in the receiver's address is let in.

namespace godwit::shm {

using Secret = std::array<std::uint64_t, 2>;

// Equal exactly for processes that can see each other's abstract sockets.
struct Place {
    std::array<char, 40> boot_id{};
    std::uint64_t network_namespace = 0;

    static Place here();
};

struct Address {
    Place place;
    SocketName socket{};
    Secret secret{};
    std::uint64_t secret_location = 0;  // in the owner's memory, for trying CMA
};

// A sender that has been let in.
struct Visitor {
    ProcessId id;
    Shared<Ring> ring;
    Mapping pool;
    unsigned bell_bit = 0;
};

// Answers calls on a thread that otherwise sleeps, so a sender never waits for a receiver that
// computes. It sets `arrival_bit` in the bell when there are visitors or a failure to collect.
class Door : Pinned {
public:
    // Callers of `job` are also allowed to use CMA on this process.
    explicit Door(std::uint32_t job = 0);
    ~Door();

    const Address& address() const { return address_; }
    Bell& bell() const { return *bell_; }

    // Both throw the Error that has stopped the thread, if one has.
    void check();
    std::vector<Visitor> take_visitors();

private:
    void serve();
    void answer(const FileDescriptor& caller);

    Address address_;
    Secret cma_target_{};  // peers read and rewrite this copy of the secret
    FileDescriptor bell_file_;
    Shared<Bell> bell_;
    FileDescriptor listener_;
    unsigned admitted_ = 0;
    std::uint32_t job_;
    PtraceGrant ptrace_grant_;

    std::mutex mutex_;
    std::vector<Visitor> visitors_;
    std::string failure_;
    std::thread thread_;
};

// What a sender has after its call.
struct Admission {
    Shared<Ring> ring;
    Shared<Bell> bell;
    std::uint64_t bell_mask = 0;
    pid_t pid = 0;  // the receiver's in our namespace, or 0
};

Admission call_at(const Address& address, ProcessId self, const FileDescriptor& pool,
                  Door& own_door);

}  // namespace godwit::shm
