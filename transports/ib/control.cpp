#include "transports/ib/control.hpp"

#include <sys/random.h>

#include <algorithm>

namespace godwit::ib {
namespace {

static_assert(std::has_unique_object_representations_v<ControlHeader>);

constexpr DatagramQueue::Sizes control_sizes{control_packet, 128, 128};

std::uint64_t random_token() {
    std::uint64_t token = 0;
    check_system(::getentropy(&token, sizeof token) == 0, "draw a random number");
    return token;
}

std::deque<DatagramQueue> control_queues(std::deque<Port>& ports, std::uint64_t token,
                                         Counters& counters) {
    std::deque<DatagramQueue> queues;
    for (Port& port : ports) {
        queues.emplace_back(port, queue_key(token), control_sizes, counters).signal_all();
    }
    return queues;
}

std::vector<int> event_descriptors(const std::deque<Device>& devices, int signal) {
    std::vector<int> descriptors{signal};
    for (const Device& device : devices) {
        descriptors.insert(descriptors.end(), {device.context().async_fd, device.events().fd});
    }
    return descriptors;
}

}  // namespace

std::optional<ControlHeader> take_control_header(Bytes& packet, std::uint64_t token,
                                                 std::size_t ports) {
    if (packet.size() < sizeof(ControlHeader)) return std::nullopt;
    const auto header = take<ControlHeader>(packet);
    if (header.token != token || !header.sender.there.valid(ports)) return std::nullopt;
    return header;
}

ControlPlane::Enrolment::Enrolment(ControlPlane& plane, ControlClient& client) : plane_(plane) {
    const Lock lock = plane_.lock();
    std::vector<ControlClient*>& clients = plane_.clients_;
    service_ = static_cast<std::uint8_t>(std::ranges::find(clients, nullptr) - clients.begin());
    if (service_ == clients.size()) clients.emplace_back();
    clients[service_] = &client;
    plane_.nudge();
}

ControlPlane::Enrolment::~Enrolment() {
    const Lock lock = plane_.lock();
    plane_.clients_[service_] = nullptr;
}

ControlPlane::ControlPlane(Host& host, std::deque<Device>& devices, std::deque<Port>& ports,
                           int signal)
    : host_(host),
      self_(host.job().self),
      devices_(devices),
      token_(random_token()),
      queues_(control_queues(ports, token_, counters_)),
      thread_(event_descriptors(devices, signal), [this] { return serve(); }) {}

bool ControlPlane::send(const ControlClient& from, const Contact& to, std::uint32_t type,
                        Bytes body) {
    DatagramQueue& queue = queues_[to.there.port];
    ibv_ah* const handle = queue.port().handle(to.there);
    if (handle == nullptr || !queue.await_room()) return false;
    const auto service = std::ranges::find(clients_, &from) - clients_.begin();
    const ControlHeader header{to.token, to.service, type,
                               Contact{token_, self_, queue.number(),
                                       static_cast<std::uint32_t>(service), to.back, to.there}};
    queue.send({handle, to.queue, queue_key(to.token)}, bytes_of(header),
               body.first(std::min(body.size(), max_control_body)));
    return true;
}

bool ControlPlane::resolve(Lock& lock, const Path& path) {
    Port& port = queues_[path.port].port();
    lock.unlock();
    const bool resolved = port.handle(path) != nullptr;
    lock.lock();
    return resolved;
}

void ControlPlane::drain() {
    for (DatagramQueue& queue : queues_) queue.drain();
}

void ControlPlane::ask_until(Lock& lock, const Contact& peer, const std::function<void()>& ask,
                             const std::function<bool()>& answered) {
    using std::chrono::steady_clock;
    constexpr Milliseconds shortest_pause(30);
    constexpr Milliseconds longest_pause(500);
    // A longer round means that the whole job was suspended.
    constexpr Milliseconds longest_round(5000);
    const Milliseconds timeout = queues_.front().port().settings().peer_timeout;

    for (Milliseconds waited{}; !answered();) {
        if (waited >= timeout) {
            record_failure(describe_lost_peer(host_.describe(peer.process),
                                              queues_[peer.there.port].port(),
                                              explain_silence(timeout)));
        }
        check();
        const auto start = steady_clock::now();
        ask();
        await(lock, std::clamp(waited / 8, shortest_pause, longest_pause), answered);
        waited +=
            std::min(std::chrono::ceil<Milliseconds>(steady_clock::now() - start), longest_round);
    }
}

bool ControlPlane::await(Lock& lock, Milliseconds patience,
                         const std::function<bool()>& condition) {
    return served_.wait_for(lock, patience, condition);
}

std::optional<Milliseconds> ControlPlane::serve() {
    const Lock guard = lock();
    served_.notify_all();
    try {
        for (const Device& device : devices_) device.take_events();
        for (DatagramQueue& queue : queues_) {
            queue.arm();
            while (queue.receive([&](Bytes packet) { dispatch(packet); }) != 0) {
            }
        }
        if (!failed()) return serve_clients();
    } catch (const std::exception& error) {
        record_failure(error.what());
    }
    try {
        serve_clients();
    } catch (const std::exception& error) {
        record_failure(error.what());
    }
    return std::nullopt;
}

Milliseconds ControlPlane::serve_clients() {
    Milliseconds pause = Milliseconds::max();
    for (ControlClient* client : clients_) {
        if (client != nullptr) pause = std::min(pause, client->serve());
    }
    return pause;
}

void ControlPlane::dispatch(Bytes packet) {
    const auto header = take_control_header(packet, token_, queues_.size());
    if (header && header->service < clients_.size() && clients_[header->service] != nullptr) {
        clients_[header->service]->on_message(header->sender, header->type, packet);
    }
}

void ControlPlane::record_failure(std::string text) {
    if (failed()) return;
    failure_ = std::move(text);
    failed_.store(true, std::memory_order_release);
    nudge();
}

}  // namespace godwit::ib
