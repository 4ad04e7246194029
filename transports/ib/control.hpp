#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>

#include "transports/ib/datagram_queue.hpp"
#include "transports/ib/service_thread.hpp"
#include "transports/transport.hpp"

namespace godwit::ib {

// Where control messages for one client of another process go.
struct Contact {
    std::uint64_t token = 0;
    ProcessId process;
    std::uint32_t queue = 0;
    std::uint32_t service = 0;
    Path there;
    Path back;

    static Contact of(ProcessId peer, const Address& address, const Route& route) {
        return {address.token, peer, route.control_queue, address.service, route.there, route.back};
    }
};

struct ControlHeader {
    std::uint64_t token = 0;  // the receiver's
    std::uint32_t service = 0;
    std::uint32_t type = 0;
    Contact sender;  // as the receiver sees it
};

// Fits the smallest MTU.
inline constexpr std::size_t control_packet = 256;
inline constexpr std::size_t max_control_body = control_packet - sizeof(ControlHeader);

// Takes the header off `packet`, if it is well formed and for the process with this token.
std::optional<ControlHeader> take_control_header(Bytes& packet, std::uint64_t token,
                                                 std::size_t ports);

// Both calls come on the service thread, under the control plane's lock, and must leave the Host
// alone. An exception from either ends the job at the next poll.
class ControlClient {
public:
    // Messages can be lost, repeated or late.
    virtual void on_message(const Contact& /*sender*/, std::uint32_t /*type*/, Bytes /*body*/) {}
    // Called each time the thread wakes, and once after a failure. Gives the longest it may sleep.
    virtual Milliseconds serve() { return Milliseconds::max(); }

protected:
    ~ControlClient() = default;
};

// Small messages between the service threads of a job, over a UD queue pair on each port. They are
// answered while the application computes, whichever transports the user chose.
class ControlPlane : Pinned {
public:
    using Lock = std::unique_lock<std::mutex>;

    // A client is served while this exists: make it the last member of its owner.
    class Enrolment : Pinned {
    public:
        Enrolment(ControlPlane& plane, ControlClient& client);
        ~Enrolment();

        std::uint8_t service() const { return service_; }

    private:
        ControlPlane& plane_;
        std::uint8_t service_ = 0;
    };

    // The thread also wakes while `signal` is readable, which some client must then end.
    ControlPlane(Host& host, std::deque<Device>& devices, std::deque<Port>& ports, int signal);

    std::uint64_t token() const { return token_; }
    std::uint32_t queue_number(const Port& port) const { return queues_[port.index()].number(); }
    Lock lock() { return Lock(mutex_); }
    // Has the service thread call its clients soon.
    void nudge() const { thread_.nudge(); }

    bool failed() const { return failed_.load(std::memory_order_acquire); }
    // Throws what the service thread ran into, if anything.
    void check() const {
        if (failed()) [[unlikely]] {
            fail(failure_);
        }
    }

    // The rest needs the lock.

    // False if the packet could not even leave.
    bool send(const ControlClient& from, const Contact& to, std::uint32_t type, Bytes body = {});
    // Finds out whether a packet could leave. That can take a second, so it lets go of the lock.
    bool resolve(Lock& lock, const Path& path);
    // Waits until the messages have left, so that the queues may go.
    void drain();
    // Calls `ask` at growing intervals until `answered`. A timeout ends the job.
    void ask_until(Lock& lock, const Contact& peer, const std::function<void()>& ask,
                   const std::function<bool()>& answered);
    // Gives whether a message made `condition` true in time.
    bool await(Lock& lock, Milliseconds patience, const std::function<bool()>& condition);

private:
    std::optional<Milliseconds> serve();
    Milliseconds serve_clients();
    void dispatch(Bytes packet);
    void record_failure(std::string text);

    Host& host_;
    ProcessId self_;
    std::deque<Device>& devices_;
    std::uint64_t token_;
    Counters counters_;
    std::deque<DatagramQueue> queues_;
    std::mutex mutex_;
    std::condition_variable served_;
    std::vector<ControlClient*> clients_;  // by service number
    std::string failure_;                  // written once, before failed_
    std::atomic<bool> failed_ = false;
    ServiceThread thread_;
};

}  // namespace godwit::ib
