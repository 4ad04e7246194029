#include "tests/support/fake_transport.hpp"

#include <algorithm>
#include <bit>

#include "tests/support/require.hpp"

namespace godwit::test {
namespace {

void hold_to(bool kept, const char* rule) {
    require(kept, "the transport contract was broken: ", rule);
}

std::uint64_t address_of(const std::byte* byte) { return reinterpret_cast<std::uintptr_t>(byte); }

}  // namespace

class FakeRegion final : public Region {
public:
    FakeRegion(FakeTransport& owner, MutableBytes bytes, Access allowed, std::uint64_t name);
    ~FakeRegion() override;
    RemoteKey remote_key() const override { return {{key, ~key, key + 1, key + 2}}; }

    bool covers(std::uint64_t offset, std::size_t length) const {
        return offset <= memory.size() && length <= memory.size() - offset;
    }

    FakeTransport& transport;
    MutableBytes memory;
    Access access;
    std::uint64_t key;
};

class FakeTransport final : public Transport {
public:
    FakeTransport(FakeNetwork& joined, Host& owner) : network(joined), host(owner) {
        network.transports_[self] = this;
    }
    ~FakeTransport() override {
        network.statistics_.in_flight -= events_.size();
        network.transports_.erase(self);
        if (network.transports_.empty()) network.lanes_.clear();
    }

    const Capabilities& capabilities() const override { return network.options.capabilities; }
    Blob address() const override { return blob_of(bytes_of(self)); }

    Reach reach(ProcessId peer, Bytes address) override {
        enter();
        if (take<ProcessId>(address) != peer) return {Reach::Verdict::no, "another's address"};
        return network.options.reach ? network.options.reach(self, peer) : Reach{};
    }

    Channel& connect(ProcessId peer, Bytes address) override;

    unsigned poll() override {
        enter();
        ++now;
        unsigned count = 0;
        for (bool more = true; more && count < 16; ++count) {
            if (events_.empty() || events_.begin()->first > now) break;
            const auto event = events_.extract(events_.begin());
            --network.statistics_.in_flight;
            more = event.mapped()();
        }
        return count;
    }

    std::unique_ptr<Region> register_memory(MutableBytes memory, Access access,
                                            std::uint64_t key) override {
        enter();
        const MemoryMode& mode = network.options.memory_mode;
        const bool local = access == Access::put_source || access == Access::get_target;
        // With local keys, what a peer may use also serves this side's share of a split.
        hold_to(mode.local_keys || (mode.remote_keys && !local),
                "memory is registered only as the mode demands");
        hold_to(!memory.empty(), "a region is not empty");
        if (network.random_.percent(network.options.failed_registration_percent)) {
            fail("the fake transport is out of locked memory");
        }
        if (mode.provider_keys || !mode.remote_keys || local) key = network.random_.next();
        hold_to(!regions.contains(key), "keys that the engine chooses are unique");
        return std::make_unique<FakeRegion>(*this, memory, access, key);
    }

    // Starts each call of the contract.
    void enter() {
        std::ranges::fill(lent_, std::byte{0xdd});
        hold_to(!delivering_, "deliver never calls back into a transport");
        reserver = nullptr;
    }

    bool has_lent(Bytes payload) const {
        return !lent_.empty() && payload.data() == lent_.data() + 1;
    }
    void lend_again(Bytes payload) { std::ranges::copy(payload, lent_.begin() + 1); }

    std::uint64_t some_time_soon() {
        return now + network.random_.between(0, network.options.longest_delay);
    }

    // `event` gives false to end the poll that runs it.
    void schedule(std::uint64_t due, std::function<bool()> event) {
        events_.emplace(due, std::move(event));
        ++network.statistics_.in_flight;
    }

    void accept(ProcessId from, Label label, Bytes payload) {
        FakeNetwork::Lane& lane = network.lane(from, self);
        ++lane.in_flight;
        lane.last_due = std::max(lane.last_due, some_time_soon());
        Blob misaligned(payload.size() + 1);
        std::ranges::copy(payload, misaligned.begin() + 1);
        if (network.random_.percent(50)) label.flags = Label::tradable;
        schedule(lane.last_due, [this, from, label, &lane, bytes = std::move(misaligned)] {
            --lane.in_flight;
            Inbox& inbox = host.inbox(from);
            delivering_ = true;
            const std::unique_ptr<bool, void (*)(bool*)> reset(&delivering_,
                                                               [](bool* flag) { *flag = false; });
            if (label.flags != 0) lent_ = bytes;
            const bool wanted =
                inbox.deliver(label, Bytes(label.flags != 0 ? lent_ : bytes).subspan(1));
            if (!inbox.keeps_payload()) std::ranges::fill(lent_, std::byte{0xdd});
            return wanted;
        });
    }

    FakeNetwork& network;
    Host& host;
    const ProcessId self = host.job().self;
    std::uint64_t now = 0;
    const Channel* reserver = nullptr;
    Blob room;
    std::map<std::uint64_t, FakeRegion*> regions;

private:
    bool delivering_ = false;
    Blob lent_;  // the last lasting packet, until the next call spoils it
    std::multimap<std::uint64_t, std::function<bool()>> events_;
    std::map<ProcessId, std::unique_ptr<Channel>> channels_;
};

class FakeChannel final : public Channel {
public:
    FakeChannel(FakeTransport& transport, ProcessId peer)
        : Channel(&capabilities_),
          capabilities_(transport.capabilities()),
          transport_(transport),
          network_(transport.network),
          peer_(peer),
          lane_(network_.lane(transport.self, peer)) {}

    MutableBytes reserve(std::size_t least, std::size_t most) override {
        transport_.enter();
        hold_to(least > 0 && least <= min_packet && least <= most,
                "reserve asks for 0 < least <= min_packet, and least <= most");
        if (lane_.in_flight >= network_.options.window || busy()) return {};
        most = std::min(most, capabilities_.max_packet);
        if (network_.options.short_rooms && network_.random_.percent(50)) {
            most = network_.random_.between(least, most);
        }
        transport_.reserver = this;
        transport_.room = Blob(most, std::byte{0xfa});
        return transport_.room;
    }

    void commit(Label label, std::size_t length) override {
        hold_to(transport_.reserver == this, "commit follows reserve, with no call in between");
        hold_to(length <= transport_.room.size(), "a packet fits its room");
        transport_.enter();
        const Bytes payload = Bytes(transport_.room).first(length);
        ++network_.statistics_.packets;
        network_.statistics_.packet_bytes += length;
        if (network_.tap && !network_.tap(transport_.self, peer_, label, payload)) return;
        network_.inject(transport_.self, peer_, label, payload);
    }

    bool send(Label label, Bytes payload) override {
        hold_to(payload.size() <= capabilities_.max_packet, "send takes up to max_packet bytes");
        return Channel::send(label, payload);
    }

    bool send_part(Label label, Bytes prefix, Bytes& payload) override {
        hold_to(prefix.size() < min_packet, "a prefix is under min_packet bytes");
        return Channel::send_part(label, prefix, payload);
    }

    bool send_crossing(Label label, Bytes& payload) override {
        ++network_.statistics_.crossing_attempts;
        return Channel::send_crossing(label, payload);
    }

    bool trade(Bytes arrived, std::byte* target, Label label, Bytes payload) override {
        hold_to(payload.size() == arrived.size(), "a packet is traded for one as long");
        if (!transport_.has_lent(arrived) || network_.random_.percent(30)) return false;
        const Blob kept = blob_of(arrived);
        if (!send(label, payload)) {
            transport_.lend_again(kept);
            return false;
        }
        std::ranges::copy(kept, target);
        ++network_.statistics_.trades;
        return true;
    }

    void begin_batch() override { transport_.enter(); }
    void end_batch() override { transport_.enter(); }

    RmaResult get(const Rma& rma, Completion& done) override { return start(true, rma, done); }
    RmaResult put(const Rma& rma, Completion& done) override { return start(false, rma, done); }

    SharedWords shared_words() override {
        return {lane_.words, network_.lane(peer_, transport_.self).words};
    }

private:
    bool busy() { return network_.random_.percent(network_.options.busy_percent); }

    RmaResult start(bool is_get, const Rma& rma, Completion& done) {
        transport_.enter();
        hold_to(!rma.local.empty() && rma.local.size() <= capabilities_.longest_rma(!is_get),
                "a get or put moves from 1 to longest_rma bytes");
        if (started_ >= network_.options.rma_before_denial) {
            capabilities_.get = capabilities_.put = false;
            capabilities_.rma_obstacle = "the fake transport has stopped allowing it";
        }
        if (!(is_get ? capabilities_.get : capabilities_.put)) {
            ++network_.statistics_.denials;
            return RmaResult::denied;
        }
        if (busy()) return RmaResult::busy;
        ++started_;
        if (!network_.options.late_rma) {
            move(is_get, rma);
            return RmaResult::started;
        }
        ++done.pending;
        transport_.schedule(transport_.some_time_soon(), [this, is_get, rma, &done] {
            move(is_get, rma);
            --done.pending;
            return true;
        });
        return RmaResult::started;
    }

    void move(bool is_get, const Rma& rma) {
        if (network_.options.memory_mode.local_keys) check_local(is_get, rma);
        const MutableBytes remote = resolve(is_get, rma.remote, rma.local.size());
        std::ranges::copy(is_get ? remote : rma.local, (is_get ? rma.local : remote).begin());
        (is_get ? network_.statistics_.get_bytes : network_.statistics_.put_bytes) += remote.size();
    }

    void check_local(bool is_get, const Rma& rma) const {
        const auto found = std::ranges::find_if(
            transport_.regions, [&](const auto& entry) { return entry.second == rma.region; });
        hold_to(found != transport_.regions.end(), "local memory stays registered while in use");
        const FakeRegion& region = *found->second;
        hold_to(
            !is_get || region.access == Access::get_target || region.access == Access::put_target,
            "a get writes only to memory registered for that");
        hold_to(region.covers(address_of(rma.local.data()) - address_of(region.memory.data()),
                              rma.local.size()),
                "a get or put stays in its local region");
    }

    MutableBytes resolve(bool is_get, const RemoteMemory& remote, std::size_t length) const {
        const MemoryMode& mode = network_.options.memory_mode;
        if (!mode.remote_keys) return {std::bit_cast<std::byte*>(remote.address), length};
        const FakeTransport* target = network_.find(peer_);
        const auto refuse_unless = [](bool kept, const char* rule) {
            if (!kept) throw RemoteAccessError(rule);
        };
        refuse_unless(target != nullptr && target->regions.contains(remote.key.words[0]),
                      "remote memory stays registered while in use");
        const FakeRegion& region = *target->regions.at(remote.key.words[0]);
        refuse_unless(region.remote_key().words == remote.key.words, "a key travels whole");
        refuse_unless(region.access == (is_get ? Access::get_source : Access::put_target),
                      "a peer does only what the registration allows");
        const std::uint64_t offset =
            remote.address - (mode.virtual_address ? address_of(region.memory.data()) : 0);
        refuse_unless(region.covers(offset, length), "a get or put stays in its remote region");
        return region.memory.subspan(offset, length);
    }

    Capabilities capabilities_;
    FakeTransport& transport_;
    FakeNetwork& network_;
    ProcessId peer_;
    FakeNetwork::Lane& lane_;
    std::size_t started_ = 0;
};

Channel& FakeTransport::connect(ProcessId peer, Bytes address) {
    hold_to(reach(peer, address).verdict != Reach::Verdict::no, "connect follows a good reach");
    hold_to(!channels_.contains(peer), "connect is called once per peer");
    if (!network.options.connect_failure.empty()) fail(network.options.connect_failure);
    ++network.statistics_.connects;
    return *(channels_[peer] = std::make_unique<FakeChannel>(*this, peer));
}

FakeRegion::FakeRegion(FakeTransport& owner, MutableBytes bytes, Access allowed, std::uint64_t name)
    : transport(owner), memory(bytes), access(allowed), key(name) {
    transport.regions[key] = this;
    ++transport.network.statistics_.registrations;
    ++transport.network.statistics_.live_regions;
}

FakeRegion::~FakeRegion() {
    transport.regions.erase(key);
    --transport.network.statistics_.live_regions;
}

std::vector<MemoryMode> workable_memory_modes() {
    std::vector<MemoryMode> modes;
    for (const bool local_keys : {false, true}) {
        modes.push_back({.local_keys = local_keys, .virtual_address = true});
        for (const bool virtual_address : {false, true}) {
            for (const bool provider_keys : {false, true}) {
                modes.push_back({local_keys, true, virtual_address, provider_keys});
            }
        }
    }
    return modes;
}

FakeOptions FakeOptions::upward() const {
    FakeOptions options = *this;
    options.name = "upward";
    options.capabilities.key_format = 1;
    options.capabilities.latency_ns = 1;
    options.reach = [](ProcessId self, ProcessId peer) {
        return peer > self ? Reach{} : Reach{Reach::Verdict::no, "downward"};
    };
    return options;
}

FakeOptions FakeOptions::awkward(std::uint64_t seed) {
    Random random(seed);
    FakeOptions options{.seed = seed};
    Capabilities& capabilities = options.capabilities;
    capabilities.max_packet = random.one_of<std::size_t>({min_packet, 131, 1000, 8 * KiB});
    capabilities.eager_bytes = random.one_of<std::size_t>({min_packet, 1000, 8 * KiB});
    capabilities.max_rma = random.one_of<std::size_t>({777, 16 * KiB, unlimited});
    capabilities.max_put = seed % 2 == 0 ? 5000 : unlimited;
    capabilities.rma_uses_cpu = random.percent(50);
    capabilities.registration_cached = random.percent(50);
    const std::vector<MemoryMode> modes = workable_memory_modes();
    options.memory_mode = modes[random.below(modes.size())];
    options.shared_words = random.one_of<std::size_t>({0, 0, 1, 8});
    options.longest_delay = random.one_of({0U, 3U, 20U});
    options.window = random.one_of<std::size_t>({1, 4, 64});
    options.busy_percent = random.one_of({0U, 10U, 50U});
    options.short_rooms = random.percent(50);
    options.late_rma = random.percent(70);
    return options;
}

FakeNetwork::FakeNetwork(FakeOptions chosen) : options(std::move(chosen)), random_(options.seed) {}

TransportInfo FakeNetwork::info() {
    return {.name = options.name,
            .groups = options.groups,
            .memory_mode = [this](const MemoryMode&) { return options.memory_mode; },
            .probe =
                [this](const Parameters&) {
                    return std::vector<Resource>{
                        {options.name + "0", options.rejection, options.capabilities}};
                },
            .open = [this](Host& host, const MemoryMode& mode) -> std::unique_ptr<Transport> {
                hold_to(options.rejection.empty(), "open follows a probe that found something");
                hold_to(mode == options.memory_mode, "open gets the mode that was agreed");
                if (!options.open_failure.empty()) fail(options.open_failure);
                return std::make_unique<FakeTransport>(*this, host);
            }};
}

void FakeNetwork::inject(ProcessId from, ProcessId to, Label label, Bytes payload) {
    if (FakeTransport* receiver = find(to)) receiver->accept(from, label, payload);
}

FakeNetwork::Lane& FakeNetwork::lane(ProcessId from, ProcessId to) {
    const auto [place, is_new] = lanes_.try_emplace({from, to});
    if (is_new) place->second.words = std::vector<std::atomic<std::uint64_t>>(options.shared_words);
    return place->second;
}

FakeTransport* FakeNetwork::find(ProcessId process) const {
    const auto found = transports_.find(process);
    return found == transports_.end() ? nullptr : found->second;
}

}  // namespace godwit::test
