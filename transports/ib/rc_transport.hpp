#pragma once

#include <thread>
#include <unordered_map>

#include "transports/ib/rc_channel.hpp"

namespace godwit::ib {

// Reliable connections over any data path.
template <DataPath Path>
class RcTransport final : public Transport {
public:
    // `check` is the one that the probe used.
    RcTransport(Host& host, const PortCheck& check, std::uint32_t latency_ns)
        : fabric_(Fabric::of(host)),
          cache_(fabric_->cache()),
          connector_(
              *fabric_, fabric_->ports(check),
              [this](Device& device) {
                  auto rail = std::make_unique<typename Path::Rail>(device, counters_);
                  rail->unlock_memory = [this] { return cache_.evict_all(); };
                  return rail;
              },
              [this] {
                  attention_ = true;
                  set_needs_poll(true);
              }) {
        const Port& nearest = fabric_->port(connector_.address().ports.front().port);
        commons_.capabilities = rc_capabilities(nearest.info(), connector_.max_inline(),
                                                cache_.obstacle().empty(), latency_ns);
        commons_.flush_all = [this] {
            for (Channel* channel : live_) {
                if (channel->strands_buffers()) channel->flush();
            }
        };
        set_needs_poll(false);  // no peer has the address yet
    }

    ~RcTransport() override {
        try {
            linger();
        } catch (const Error&) {
            // Ignored: nobody is left to tell.
        }
    }

    const Capabilities& capabilities() const override { return commons_.capabilities; }
    Blob address() const override { return connector_.address().encode(); }

    Reach reach(ProcessId peer, Bytes address) override {
        return connector_.reach(peer, Address::decode(address));
    }

    godwit::Channel& connect(ProcessId peer, Bytes address) override {
        Channel& channel = channel_at(connector_.connect(peer, Address::decode(address)).slot);
        // The next poll may be far off, and the peer's reads wait behind packets without a buffer.
        provide_for_peers();
        return channel;
    }

    unsigned poll() override {
        if (attention_.load(std::memory_order_relaxed)) [[unlikely]] {
            return attend();
        }
        const bool one_rail = pollers_ && !pollers_->next;
        return one_rail ? pollers_->rail.poll(*pollers_) : poll_rails();
    }

    std::unique_ptr<Region> register_memory(MutableBytes memory, Access access,
                                            std::uint64_t /*key*/) override {
        return cache_.acquire(memory, access);
    }

    std::uint64_t counter(std::string_view name) const override {
        return fabric_->counter(counters_, name);
    }

private:
    using Channel = RcChannel<Path>;

    // A rail in use, and the handler of its completions.
    struct Poller {
        struct Owner {
            Channel* channel;
            std::size_t lane;
        };

        RcTransport& transport;
        typename Path::Rail& rail;
        std::unordered_map<std::uint32_t, Owner> owners;  // by queue pair
        std::size_t peers = 0;                            // that send packets to this rail
        std::unique_ptr<Poller> next;

        bool on_packet(Bytes packet) {
            const auto header = take<PacketHeader>(packet);
            return transport.channel_at(header.slot).on_packet(header, packet);
        }
        void on_immediate(std::uint32_t value) {
            transport.channel_at(value >> 8).on_credits(static_cast<std::uint8_t>(value));
        }
        void on_sent(std::uint32_t queue_pair, bool owners_alive = true) {
            const auto found = owners.find(queue_pair);
            if (found != owners.end())
                found->second.channel->on_sent(found->second.lane, owners_alive);
        }
        [[gnu::cold]] void on_error(std::uint32_t queue_pair, Fault fault) {
            transport.adopt();
            const auto found = owners.find(queue_pair);
            if (found != owners.end())
                transport.lose(*found->second.channel, found->second.lane, fault);
        }
    };

    // The handler at shutdown, when nobody takes packets.
    struct Leaver {
        Poller& poller;

        static bool on_packet(Bytes /*packet*/) { return true; }
        static void on_immediate(std::uint32_t /*value*/) {}
        void on_sent(std::uint32_t queue_pair) { poller.on_sent(queue_pair, false); }
        void on_error(std::uint32_t queue_pair, Fault /*fault*/) {
            const auto found = poller.owners.find(queue_pair);
            if (found != poller.owners.end()) found->second.channel->close();
        }
    };

    [[gnu::noinline]] unsigned poll_rails() {
        unsigned events = 0;
        for (Poller* poller = pollers_.get(); poller != nullptr; poller = poller->next.get()) {
            events += poller->rail.poll(*poller);
        }
        return events;
    }

    Channel& channel_at(std::size_t slot) {
        if (slot >= channels_.size() || !channels_[slot]) [[unlikely]] {
            return adopt_slot(slot);
        }
        return *channels_[slot];
    }

    [[gnu::cold, gnu::noinline]] Channel& adopt_slot(std::size_t slot) {
        adopt();
        if (slot >= channels_.size() || !channels_[slot]) {
            fail("a peer sent a packet for no connection; run the same Godwit build on every host");
        }
        return *channels_[slot];
    }

    // Takes over new connections from the service thread.
    void adopt() {
        for (Connection* connection : connector_.take_news()) {
            channels_.resize(std::max<std::size_t>(channels_.size(), connection->slot + 1U));
            auto& channel = channels_[connection->slot];
            channel = std::make_unique<Channel>(commons_, *connection,
                                                fabric_->host().inbox(connection->contact.process));
            live_.push_back(channel.get());
            for (std::size_t i = 0; i < connection->lanes.size(); ++i) {
                const Lane& lane = connection->lanes[i];
                Poller& poller = poller_of(*lane.rail);
                poller.owners[lane.queue.number()] = {channel.get(), i};
                poller.peers += i == 0 ? 1 : 0;
            }
        }
    }

    Poller& poller_of(Rail& rail) {
        std::unique_ptr<Poller>* link = &pollers_;
        while (*link && &(*link)->rail != &rail) link = &(*link)->next;
        if (!*link) {
            *link =
                std::make_unique<Poller>(Poller{*this, static_cast<typename Path::Rail&>(rail)});
        }
        return **link;
    }

    void provide_for_peers() {
        for (Poller* poller = pollers_.get(); poller != nullptr; poller = poller->next.get()) {
            if (poller->peers > 0) poller->rail.provide_for(poller->peers);
        }
    }

    // In a large job, the peers of a dead rank share the work of noticing.
    void probe_idle_peers() {
        constexpr std::size_t probes_per_tick = 64;
        for (std::size_t left = std::min(live_.size(), probes_per_tick); left > 0; --left) {
            Channel& channel = *live_[next_to_probe_++ % live_.size()];
            // Another job may end at any time.
            if (in_own_job(channel) && channel.connection().confirmed) channel.probe_if_idle();
        }
    }

    [[gnu::noinline]] unsigned attend() {
        attention_.exchange(false);
        fabric_->control().check();
        // Before `adopt`, which then knows each of them.
        const std::vector<std::uint16_t> departed = connector_.take_departures();
        adopt();
        provide_for_peers();
        for (const std::uint16_t slot : departed) {
            if (slot >= channels_.size() || !channels_[slot]) continue;  // adopting it failed
            channels_[slot]->close();
            leaving_.push_back(channels_[slot].get());
        }
        if (connector_.take_tick()) probe_idle_peers();
        const unsigned events = poll_rails();
        std::erase_if(leaving_, [&](Channel* channel) { return release(*channel, events == 0); });
        return events;
    }

    // Destroying a queue pair drops its completions, so the peer's last packets must be out first.
    bool release(Channel& channel, bool rails_empty) {
        if (!rails_empty || channel.transferring()) {
            attention_ = true;
            return false;
        }
        Connection& connection = channel.connection();
        channel.abandon();
        --poller_of(*connection.lanes.front().rail).peers;
        for (const Lane& lane : connection.lanes)
            poller_of(*lane.rail).owners.erase(lane.queue.number());
        connector_.release(connection);
        std::erase(live_, &channel);
        return true;
    }

    void lose(Channel& channel, std::size_t lane, Fault fault) {
        const Connection& connection = channel.connection();
        const bool departed = connector_.has_departed(connection);
        if (departed && !channel.transferring()) return;
        fail(describe_lost_peer(
            fabric_->host().describe(connection.contact.process), *connection.lanes[lane].port,
            departed ? "it has shut down with a message still in transfer" : explain(fault)));
    }

    bool in_own_job(const Channel& channel) const {
        return channel.connection().contact.process.job == fabric_->host().job().self.job;
    }

    // Within a job, MPI_Finalize has shown that every packet arrived. Those for other jobs must
    // reach the peer's adapter, which for a peer that computes can take until it has buffers again.
    void linger() {
        for (Channel* channel : live_) {
            while (!in_own_job(*channel) && !channel->closed() && !channel->connection().departed &&
                   (channel->has_unsignalled() || channel->awaits_completion())) {
                fabric_->control().check();
                if (channel->has_unsignalled()) channel->flush();
                // All rails, since the peer may be lingering too.
                for (Poller* poller = pollers_.get(); poller != nullptr;
                     poller = poller->next.get()) {
                    Leaver leaver{*poller};
                    while (poller->rail.poll(leaver) != 0) {
                    }
                }
                std::this_thread::sleep_for(linger_pause);
            }
        }
    }

    std::shared_ptr<Fabric> fabric_;
    RegistrationCache& cache_;
    std::atomic<bool> attention_ = false;
    Counters counters_;
    RcCommons commons_;
    Connector connector_;
    std::unique_ptr<Poller> pollers_;                 // a list, which may grow during a poll
    std::vector<std::unique_ptr<Channel>> channels_;  // by slot
    std::vector<Channel*> live_;                      // those that have queue pairs
    std::vector<Channel*> leaving_;                   // of those, the ones whose peers have left
    std::size_t next_to_probe_ = 0;
};

}  // namespace godwit::ib
