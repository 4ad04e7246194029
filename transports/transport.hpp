#pragma once

#include <atomic>
#include <compare>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "transports/channel.hpp"
#include "transports/parameters.hpp"

namespace godwit {

// A process. Spawned processes belong to another job, and unrelated jobs can share a number.
struct ProcessId {
    std::uint32_t job = 0;
    std::uint32_t rank = 0;

    auto operator<=>(const ProcessId&) const = default;
};

struct Job {
    ProcessId self;
    std::uint32_t ranks = 1;
    std::uint32_t local_ranks = 1;  // on this node, as far as the launcher knows
};

// What a transport may ask of its owner, only from within the owner's calls.
class Host {
public:
    virtual const Job& job() const = 0;
    virtual const Parameters& parameters() const = 0;
    // Valid for the transport's lifetime. A peer can send first, with no connect on this side.
    virtual Inbox& inbox(ProcessId peer) = 0;
    // "rank 3 on node7"
    virtual std::string describe(ProcessId peer) = 0;
    virtual void warn(const std::string& text) = 0;

protected:
    ~Host() = default;
};

// What an address alone tells about a peer.
struct Reach {
    enum class Verdict : std::uint8_t {
        yes,
        reluctantly,  // only if no other transport says yes
        no,
    };
    Verdict verdict = Verdict::yes;
    std::string reason;  // unless the verdict is yes
};

// One way of moving bytes between processes. Calls never overlap, but can come from any thread.
// Any call may throw Error, which ends the job except where noted. The destructor waits only until
// packets for other jobs are safe, and no destructor runs in a forked child.
class Transport : Pinned {
public:
    virtual ~Transport() = default;

    // The most that any of its channels offers.
    virtual const Capabilities& capabilities() const = 0;

    // What peers need in order to connect. It reaches them through the launcher.
    virtual Blob address() const = 0;
    virtual Reach reach(ProcessId peer, Bytes address) = 0;
    // Called once per peer, also while that peer computes or connects to us. The transport owns
    // the channel. After an Error the engine tries the next transport, and in the end this one
    // again if reach has come to say "reluctantly".
    virtual Channel& connect(ProcessId peer, Bytes address) = 0;

    // Delivers a bounded number of packets and finishes gets and puts. Gives the number of events.
    virtual unsigned poll() = 0;
    // False while poll can have nothing to do.
    bool needs_poll() const { return needs_poll_.load(std::memory_order_relaxed); }

    // Called only as the memory mode demands; `key` counts only without provider keys. After an
    // Error, which says why the memory cannot be registered now, the engine may copy instead.
    virtual std::unique_ptr<Region> register_memory(MutableBytes /*memory*/, Access /*access*/,
                                                    std::uint64_t /*key*/) {
        return nullptr;
    }

    // The value of one of TransportInfo::counters.
    virtual std::uint64_t counter(std::string_view /*name*/) const { return 0; }

protected:
    // A transport's own thread may call this too.
    void set_needs_poll(bool needed) { needs_poll_.store(needed, std::memory_order_relaxed); }

private:
    std::atomic<bool> needs_poll_ = true;
};

}  // namespace godwit
