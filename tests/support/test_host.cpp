#include "tests/support/test_host.hpp"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <stdexcept>

#include "tests/support/random.hpp"

namespace godwit::test {

const TransportInfo& transport_named(std::string_view name) {
    const auto found = std::ranges::find(registered_transports(), name, &TransportInfo::name);
    if (found == registered_transports().end()) fail("no transport is named ", name);
    return *found;
}

Parameters parameters_from_environment(const TransportInfo& info) {
    Parameters parameters;
    for (const Parameter& parameter : info.parameters) {
        const std::string variable = concat("OMPI_MCA_", parameter_prefix, parameter.name);
        if (const char* value = secure_getenv(variable.c_str())) {
            parameters.set(parameter.name, value);
        }
    }
    return parameters;
}

TestHost::TestHost(const TransportInfo& info, Job job, Parameters parameters,
                   const MemoryMode& offer)
    : job_(job), parameters_(std::move(parameters)), mode_(info.memory_mode(offer)) {
    transport_ = info.open(*this, mode_);
}

void TestHost::check_caller() const {
    if (std::this_thread::get_id() != owner_) {
        throw std::logic_error("the transport called its host from a thread of its own");
    }
}

Inbox& TestHost::inbox(ProcessId peer) {
    check_caller();
    return mailboxes_.try_emplace(peer, *this).first->second;
}

std::string TestHost::describe(ProcessId peer) {
    check_caller();
    return concat("rank ", peer.rank, " on testnode");
}

void TestHost::warn(const std::string& text) {
    check_caller();
    warnings_.push_back(text);
}

Channel& TestHost::channel(TestHost& peer) {
    Channel*& channel = channels_[peer.id()];
    if (channel == nullptr) {
        const Reach answer = reach(peer);
        if (answer.verdict == Reach::Verdict::no) fail("unreachable: ", answer.reason);
        channel = &transport_->connect(peer.id(), peer.transport_->address());
    }
    return *channel;
}

unsigned TestHost::poll() {
    if (!transport_->needs_poll()) return 0;
    const std::size_t before = deliveries_;
    polling_ = true;
    const unsigned events = transport_->poll();
    polling_ = false;
    if (events == 0 && deliveries_ != before) {
        throw std::logic_error("poll delivered packets and reported no event");
    }
    return events;
}

std::deque<Packet>& TestHost::received_from(ProcessId peer) {
    return mailboxes_.try_emplace(peer, *this).first->second.packets;
}

bool TestHost::Mailbox::deliver(Label label, Bytes payload) {
    host.check_caller();
    if (!host.polling_) throw std::logic_error("the transport delivered a packet outside poll");
    packets.push_back({label, blob_of(payload), payload});
    ++host.deliveries_;
    return host.patient_;
}

void poll_until(Hosts hosts, const char* what, const std::function<bool()>& done) {
    using Clock = std::chrono::steady_clock;
    const auto deadline = Clock::now() + std::chrono::seconds(30);
    for (unsigned idle = 0; !done();) {
        if (Clock::now() > deadline) throw std::runtime_error(concat("timed out: ", what));
        unsigned events = 0;
        for (TestHost* host : hosts) events += host->poll();
        idle = events == 0 ? idle + 1 : 0;
        // Service threads and software adapters may need this core.
        if (idle > 64) std::this_thread::sleep_for(std::chrono::microseconds(20));
    }
}

void settle(Hosts hosts) {
    unsigned rounds = 0;
    poll_until(hosts, "quiet", [&] { return ++rounds > 80; });
}

}  // namespace godwit::test
