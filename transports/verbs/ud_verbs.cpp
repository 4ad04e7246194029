#include <ctime>

#include "base/copy.hpp"
#include "transports/ib/fabric.hpp"
#include "transports/verbs/ud_protocol.hpp"

namespace godwit::verbs {
namespace {

using Caller = UdProtocol::Caller;
using Guard = std::lock_guard<std::mutex>;

// The service thread takes over from an owner that has not polled for this long.
constexpr Milliseconds handover(50);
// It cannot see a packet that the owner sends between polls, so it never sleeps longer than this.
constexpr Milliseconds longest_sleep(1000);
constexpr std::uint32_t ud_first_receives = 32;
constexpr std::uint32_t ud_most_receives = 1023;
constexpr unsigned ud_most_batches = 64;  // which empty a full receive queue

Capabilities ud_capabilities(const ib::PortInfo& port, std::uint8_t mtu, std::uint32_t max_inline) {
    return {.max_packet = datagram_payload(mtu),
            .inline_bytes = ib::inline_payload(max_inline, sizeof(DatagramHeader)),
            .eager_bytes = 64 * KiB,
            .rma_obstacle = "UD has no RDMA",
            .latency_ns = 1600,
            .megabytes_per_second = port.megabytes_per_second() / 2};
}

ib::PortCheck ud_port_check(const Parameters& parameters) {
    return
        [max_inline = ib::Settings::read(parameters).max_inline](ibv_context&, ib::PortInfo& port) {
            port.resource.capabilities = ud_capabilities(port, port.address.mtu, max_inline);
        };
}

// Precise enough for the timers, and cheap enough for every poll.
Milliseconds coarse_now() {
    timespec now{};
    ::clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return Milliseconds(now.tv_sec * 1000 + now.tv_nsec / 1'000'000);
}

// What channels use of their transport.
struct UdCore {
    std::mutex& mutex;
    UdProtocol& protocol;
    std::deque<ib::DatagramQueue>& queues;
};

class UdChannel final : public Channel {
public:
    UdChannel(UdCore& core, UdPeer& peer, const Capabilities& shared)
        : Channel(&shared), core_(core), peer_(peer) {}

    std::string describe() const override {
        return concat(queue().port().name(), ", MTU ", format_size(ib::mtu_bytes(peer_.mtu)));
    }

    MutableBytes reserve(std::size_t /*least*/, std::size_t most) override {
        const Guard guard(core_.mutex);
        return core_.protocol.reserve(peer_, std::min(most, capabilities().max_packet));
    }
    void commit(Label label, std::size_t length) override {
        const Guard guard(core_.mutex);
        commit_locked(label, length);
    }
    bool send(Label label, Bytes payload) override {
        const Guard guard(core_.mutex);
        const MutableBytes room =
            core_.protocol.reserve(peer_, std::max<std::size_t>(payload.size(), 1));
        if (room.empty()) return false;
        copy_bytes(room.data(), payload.data(), payload.size());
        commit_locked(label, payload.size());
        return true;
    }

    void begin_batch() override { batching_ = true; }
    void end_batch() override {
        batching_ = false;
        const Guard guard(core_.mutex);
        queue().ring();
    }

private:
    ib::DatagramQueue& queue() const { return core_.queues[peer_.port]; }

    void commit_locked(Label label, std::size_t length) {
        core_.protocol.commit(peer_, label, length);
        if (!batching_) queue().ring();
    }

    UdCore& core_;
    UdPeer& peer_;
    bool batching_ = false;
};

// While the application computes, the service thread acknowledges and sends again in its place, so
// one lock guards the protocol. That thread only ever tries the lock, and only after a pause in
// polling.
class UdTransport final : public Transport, Wire, ib::ControlClient {
public:
    explicit UdTransport(Host& host);
    ~UdTransport() override;

    const Capabilities& capabilities() const override { return capabilities_; }
    Blob address() const override { return address_.encode(); }
    Reach reach(ProcessId /*peer*/, Bytes address) override {
        return ib::reach_between(address_, ib::Address::decode(address));
    }
    Channel& connect(ProcessId id, Bytes address) override;
    unsigned poll() override;
    std::uint64_t counter(std::string_view name) const override {
        const Guard guard(mutex_);
        return counters_.value(name);
    }

private:
    std::size_t ports() const override { return queues_.size(); }
    std::uint32_t queue_number(std::uint8_t port) const override { return queues_[port].number(); }
    ibv_ah* resolve(const ib::Path& path) override { return fabric_->port(path.port).handle(path); }
    std::uint32_t room(std::uint8_t port) override { return queues_[port].room(); }
    void send(std::uint8_t port, const ib::Destination& to, const DatagramHeader& header,
              Bytes body, ProcessId peer) override {
        queues_[port].send(to, bytes_of(header), body, pack(peer));
    }

    Milliseconds serve() override;
    std::deque<ib::DatagramQueue> open_queues();
    ibv_ah& resolve_patiently(const ib::Contact& contact);
    unsigned receive(Caller caller);
    bool run_timers(Caller caller);
    void check_health();
    void shut_down();

    std::shared_ptr<ib::Fabric> fabric_;
    mutable std::mutex mutex_;
    ib::Counters counters_;
    ib::Address address_;
    Capabilities capabilities_;
    std::deque<ib::DatagramQueue> queues_;                   // one for each of the fabric's ports
    std::array<std::size_t, ib::max_ports> provided_for_{};  // peers, by each receive queue
    UdProtocol protocol_;
    Milliseconds timers_ran_ = coarse_now();
    std::atomic<bool> polled_ = false;  // since the service thread last looked
    std::chrono::steady_clock::time_point handover_due_;
    UdCore core_{mutex_, protocol_, queues_};
    // By port and MTU.
    std::map<std::pair<std::uint8_t, std::uint8_t>, Capabilities> channel_capabilities_;
    std::deque<UdChannel> channels_;
    ib::ControlPlane::Enrolment enrolment_{fabric_->control(), *this};
};

UdTransport::UdTransport(Host& host)
    : fabric_(ib::Fabric::of(host)),
      queues_(open_queues()),
      protocol_(host, *this, fabric_->control().token(), fabric_->settings().peer_timeout,
                counters_) {}

// Also fills in what depends on the queues, before the service thread can look.
std::deque<ib::DatagramQueue> UdTransport::open_queues() {
    set_needs_poll(false);
    const std::vector<ib::Port*> ports =
        fabric_->ports(ud_port_check(fabric_->host().parameters()));
    address_ = fabric_->address(ports, 0);
    std::deque<ib::DatagramQueue> queues;
    std::uint8_t largest_mtu = 0;
    for (ib::PortAddress& port : address_.ports) {
        const ib::DatagramQueue::Sizes sizes{ib::mtu_bytes(port.mtu), ud_first_receives,
                                             ud_most_receives};
        port.data_queue = queues
                              .emplace_back(fabric_->port(port.port), ib::queue_key(address_.token),
                                            sizes, counters_)
                              .number();
        largest_mtu = std::max(largest_mtu, port.mtu);
    }
    capabilities_ =
        ud_capabilities(ports.front()->info(), largest_mtu, queues.front().max_inline());
    return queues;
}

UdTransport::~UdTransport() {
    try {
        shut_down();
    } catch (const Error&) {
        // Ignored: the peers then learn of it as of any death.
    }
}

// Within a job, MPI_Finalize has shown that every packet arrived. Those for other jobs must be
// acknowledged, which for a peer that computes can take until it has room again.
void UdTransport::shut_down() {
    const Guard guard(mutex_);
    protocol_.begin_leaving();
    const auto linger = [this] {
        // The peer may be leaving too, and waiting for room here.
        protocol_.deliver_backlog();
        if (receive(Caller::service) == 0) std::this_thread::sleep_for(ib::linger_pause);
        run_timers(Caller::service);
    };
    while (protocol_.awaits_other_jobs()) linger();
    for (ib::DatagramQueue& queue : queues_) queue.signal_all();
    for (int round = 0;
         round == 0 || (round < ib::goodbyes_to_other_jobs && protocol_.owes_goodbye()); ++round) {
        protocol_.say_goodbye([&](std::uint8_t port) { return queues_[port].await_room(); });
        for (ib::DatagramQueue& queue : queues_) queue.drain();
        const Milliseconds next_round = coarse_now() + ib::between_goodbyes;
        while (protocol_.owes_goodbye() && coarse_now() < next_round) linger();
    }
}

Channel& UdTransport::connect(ProcessId id, Bytes address) {
    fabric_->control().check();
    std::unique_lock lock(mutex_);
    if (protocol_.find(id) == nullptr) {
        lock.unlock();
        const ib::Address theirs = ib::Address::decode(address);
        const ib::Route route = fabric_->router().find(id, address_, theirs, 1).front();
        ibv_ah& handle = resolve_patiently(ib::Contact::of(id, theirs, route));
        lock.lock();
        if (protocol_.find(id) == nullptr) {
            queues_[route.there.port].await_room();
            protocol_.introduce(id, theirs.token, route, handle);
            queues_[route.there.port].ring();
        }
    }
    if (!needs_poll()) fabric_->control().nudge();
    set_needs_poll(true);
    UdPeer& peer = *protocol_.find(id);
    const ib::DatagramQueue& queue = queues_[peer.port];
    const auto shared = channel_capabilities_.try_emplace(
        {peer.port, peer.mtu}, ud_capabilities(queue.port().info(), peer.mtu, queue.max_inline()));
    return channels_.emplace_back(core_, peer, shared.first->second);
}

ibv_ah& UdTransport::resolve_patiently(const ib::Contact& contact) {
    if (ibv_ah* const handle = resolve(contact.there)) return *handle;
    ib::ControlPlane::Lock lock = fabric_->control().lock();
    bool resolved = false;
    fabric_->control().ask_until(
        lock, contact, [&] { resolved = fabric_->control().resolve(lock, contact.there); },
        [&] { return resolved; });
    return *resolve(contact.there);
}

unsigned UdTransport::poll() {
    polled_.store(true, std::memory_order_relaxed);
    const Guard guard(mutex_);
    unsigned events = receive(Caller::owner);
    if (protocol_.has_backlog()) [[unlikely]] {
        events += protocol_.deliver_backlog();
        for (ib::DatagramQueue& queue : queues_) queue.ring();
    }
    if (!run_timers(Caller::owner)) return events;
    check_health();
    // An owner that polls seldom keeps the service thread out, so it must keep up by itself.
    for (unsigned more = events, left = ud_most_batches; more != 0 && left != 0; --left)
        events += more = receive(Caller::owner);
    return events;
}

unsigned UdTransport::receive(Caller caller) {
    unsigned events = 0;
    for (ib::DatagramQueue& queue : queues_) {
        const unsigned count =
            queue.receive([&](Bytes packet) { protocol_.receive(packet, caller); });
        if (count == 0) continue;
        events += count;
        // One peer never finds the queue empty. Many at once may, and then their windows shrink.
        if (std::exchange(provided_for_[queue.port().index()], protocol_.peers()) !=
            protocol_.peers()) {
            queue.grow_receives_to(UdProtocol::max_window + 32 * (1 + protocol_.peers() / 4));
        }
        for (ib::DatagramQueue& any : queues_) any.ring();
    }
    return events;
}

bool UdTransport::run_timers(Caller caller) {
    const Milliseconds now = coarse_now();
    if (now - timers_ran_ < UdProtocol::timer_step) return false;
    protocol_.advance(now - std::exchange(timers_ran_, now), caller);
    for (ib::DatagramQueue& queue : queues_) {
        queue.ring();
        queue.reap();
    }
    return true;
}

void UdTransport::check_health() {
    fabric_->control().check();
    const auto lose = [&](const UdPeer& peer, const std::string& explanation) {
        fail(ib::describe_lost_peer(fabric_->host().describe(peer.id), fabric_->port(peer.port),
                                    explanation));
    };
    for (const ib::DatagramQueue& queue : queues_) {
        const auto& failure = queue.failure();
        if (!failure) continue;
        const UdPeer* peer = failure->tag ? protocol_.find(unpack(*failure->tag))
                                          : protocol_.any_peer_on(queue.port().index());
        if (peer != nullptr) lose(*peer, explain(failure->fault));
    }
    if (const UdPeer* peer = protocol_.lost()) {
        lose(*peer, ib::explain_silence(fabric_->settings().peer_timeout));
    }
}

Milliseconds UdTransport::serve() {
    if (fabric_->control().failed()) {
        set_needs_poll(true);
        return Milliseconds::max();
    }
    const auto now = std::chrono::steady_clock::now();
    if (polled_.exchange(false)) handover_due_ = now + handover;
    if (now < handover_due_) return std::chrono::ceil<Milliseconds>(handover_due_ - now);
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return handover;

    for (ib::DatagramQueue& queue : queues_) queue.arm();
    bool more = true;
    for (int batch = 0; batch < 16 && more; ++batch) more = receive(Caller::service) != 0;
    if (protocol_.peers() == 0) return more ? Milliseconds(0) : Milliseconds::max();
    set_needs_poll(true);
    run_timers(Caller::service);
    if (more) return Milliseconds(0);
    return protocol_.has_timers() ? UdProtocol::timer_step * 3 / 2 : longest_sleep;
}

TransportInfo ud_verbs_info() {
    TransportInfo info = ib::rdma_transport_info("ud_verbs", {"ud", "verbs", "ib"});
    info.counters = {ib::doorbells_counter, ib::completions_counter, ib::retransmissions_counter};
    info.memory_mode = [](const MemoryMode& /*offer*/) { return MemoryMode{}; };
    info.probe = [](const Parameters& parameters) {
        return ib::probe_ports(parameters, ud_port_check(parameters));
    };
    info.open = [](Host& host, const MemoryMode& /*mode*/) {
        return std::make_unique<UdTransport>(host);
    };
    return info;
}

const TransportRegistration ud_verbs_registration(ud_verbs_info());

}  // namespace
}  // namespace godwit::verbs
