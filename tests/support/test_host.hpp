#pragma once

#include <deque>
#include <functional>
#include <initializer_list>
#include <map>
#include <thread>

#include "transports/registry.hpp"

namespace godwit::test {

inline constexpr MemoryMode every_demand{true, true, true, true};

const TransportInfo& transport_named(std::string_view name);

// The transport's parameters, from the variables OMPI_MCA_pml_godwit_NAME.
Parameters parameters_from_environment(const TransportInfo& info);

struct Packet {
    Label label;
    Blob payload;
    Bytes original;  // valid only for as long as Label::lasting says
};

// Stands in for the engine of one process: owns a transport and keeps what it delivers. Throws
// std::logic_error when the transport breaks a rule about calling its owner.
class TestHost final : public Host, Pinned {
public:
    TestHost(const TransportInfo& info, Job job, Parameters parameters,
             const MemoryMode& offer = every_demand);

    const Job& job() const override { return job_; }
    const Parameters& parameters() const override { return parameters_; }
    Inbox& inbox(ProcessId peer) override;
    std::string describe(ProcessId peer) override;
    void warn(const std::string& text) override;

    ProcessId id() const { return job_.self; }
    const MemoryMode& memory_mode() const { return mode_; }
    Transport& transport() { return *transport_; }
    Reach reach(TestHost& peer) { return transport_->reach(peer.id(), peer.transport_->address()); }
    // Connects on first use.
    Channel& channel(TestHost& peer);
    // Polls only if the transport asks for it, as the engine does.
    unsigned poll();

    std::deque<Packet>& received_from(ProcessId peer);
    const std::vector<std::string>& warnings() const { return warnings_; }
    // Makes every delivery ask poll to return soon.
    void hurry() { patient_ = false; }
    void move_to_this_thread() { owner_ = std::this_thread::get_id(); }

    bool keeps_payloads = true;

private:
    struct Mailbox final : Inbox {
        explicit Mailbox(TestHost& owner) : host(owner) {}
        bool deliver(Label label, Bytes payload) override;
        bool keeps_payload() const override { return host.keeps_payloads; }

        TestHost& host;
        std::deque<Packet> packets;
    };

    void check_caller() const;

    Job job_;
    Parameters parameters_;
    MemoryMode mode_;
    std::thread::id owner_ = std::this_thread::get_id();
    bool polling_ = false;
    bool patient_ = true;
    std::size_t deliveries_ = 0;
    std::vector<std::string> warnings_;
    std::map<ProcessId, Mailbox> mailboxes_;
    std::map<ProcessId, Channel*> channels_;
    std::unique_ptr<Transport> transport_;
};

using Hosts = std::initializer_list<TestHost*>;

// Polls these hosts, and no others, until `done`. Throws after 30 s, naming `what` was awaited.
void poll_until(Hosts hosts, const char* what, const std::function<bool()>& done);
// Polls for long enough that stray packets would show.
void settle(Hosts hosts);

}  // namespace godwit::test
