#include "transports/mlx5/self_test.hpp"

#include <algorithm>
#include <random>
#include <thread>

#include "transports/mlx5/dc_path.hpp"
#include "transports/mlx5/rc_path.hpp"

namespace godwit::mlx5 {
namespace {

// A round takes at least 8 blocks, 4 completions and 4 receives. The send ring has at most 128
// blocks, and the receive queue 16 slots.
constexpr RingSizes small_rings{.completions = 31, .requests = 16};
constexpr unsigned rounds = 18;
constexpr std::chrono::seconds patience_with_adapter(2);
constexpr std::size_t area_bytes = 1024;

template <class Path>
class Loopback : Pinned {
public:
    Loopback(ib::Fabric& fabric, ib::Port& port)
        : memory_(port.device().domain(), 3 * area_bytes,
                  IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE),
          rail_(port.device(), counters_, small_rings),
          lane_(connect(fabric, port)),
          sender_(rail_, lane_) {}

    void run() {
        for (unsigned round = 0; round < rounds; ++round) {
            std::ranges::generate(area(source), [&] { return static_cast<std::byte>(noise_()); });
            if (!ib::acquire(sender_)) fail("no DC initiator became free");
            // Alone, these go by BlueFlame. The first may arrive inside its completion.
            send(round, true);
            send(ib::largest_inline - sizeof(ib::PacketHeader) - 7 * round, true);
            // The adapter must fetch a batch. Tiny reads may be answered in another way than
            // others.
            const std::size_t length = round % 2 == 0 ? round + 1 : area_bytes - round;
            send(area_bytes / 2 + round, false);
            sender_.send_immediate(immediate_.emplace(noise_()), false);
            sender_.write(transfer(source, length));
            sender_.read(transfer(fetched, length));
            unfinished_ = 2;
            sender_.ring();
            await();
            for (const Area copy : {written, fetched}) {
                if (!std::ranges::equal(area(copy).first(length), area(source).first(length))) {
                    fail(copy == written ? "a write" : "a read", " delivered wrong bytes");
                }
            }
        }
    }

    bool on_packet(Bytes packet) {
        if (expected_.empty() ||
            !std::ranges::equal(packet, area(source).first(expected_.front()))) {
            fail("a packet arrived with wrong bytes");
        }
        expected_.pop_front();
        return true;
    }
    void on_immediate(std::uint32_t value) {
        if (std::exchange(immediate_, std::nullopt) != value) fail("immediate data arrived wrong");
    }
    void on_sent(std::uint32_t queue) {
        if (queue != lane_.queue.number() || unfinished_-- == 0) fail("a stray request completed");
    }
    static void on_error(std::uint32_t /*queue*/, ib::Fault fault) {
        fail("a request ended with \"", ibv_wc_status_str(fault.status), '"');
    }

private:
    enum Area : std::uint8_t { source, written, fetched };

    ib::Lane connect(ib::Fabric& fabric, ib::Port& port) {
        const ib::Address address = fabric.address({&port}, 0);
        const std::vector<ib::Route> routes = ib::possible_routes(address, address);
        if (routes.empty()) fail("the port cannot reach itself");
        rail_.start();
        ib::Lane lane{&rail_, &port, rail_.create_reliable(port), routes.front().there};
        lane.peer_token = address.token;
        lane.remote.queue_pair = rail_.target(lane, address.token);
        if (lane.queue.handle) {
            ib::connect_reliable(*lane.queue.handle, port, {lane.there, lane.remote.queue_pair});
        }
        return lane;
    }

    MutableBytes area(Area which) const {
        return {memory_.data() + which * area_bytes, area_bytes};
    }

    ib::Transfer transfer(Area local, std::size_t length) const {
        return {area(local).first(length), memory_.local_key(), memory_.remote_key(),
                reinterpret_cast<std::uintptr_t>(area(written).data())};
    }

    void send(std::size_t payload_bytes, bool alone) {
        const std::size_t length = expected_.emplace_back(sizeof(ib::PacketHeader) + payload_bytes);
        Bytes payload = area(source).first(length);
        const auto header = take<ib::PacketHeader>(payload);
        if (length > lane_.queue.max_inline) {
            sender_.send({memory_.data(), memory_.local_key()}, length, false);
        } else if (alone && payload_bytes <= Path::Sender::short_payload) {
            sender_.send_now(header, payload);
        } else {
            sender_.send_inline(header, payload, false);
        }
        if (alone) sender_.ring();
    }

    void await() {
        const auto deadline = std::chrono::steady_clock::now() + patience_with_adapter;
        while (unfinished_ != 0 || !expected_.empty() || immediate_) {
            // The clock comes first, since this process may have been the one that stood still.
            const bool late = std::chrono::steady_clock::now() > deadline;
            if (rail_.poll(*this) != 0) continue;
            if (late)
                fail("requests did not complete within ", patience_with_adapter.count(), " s");
            std::this_thread::yield();
        }
    }

    ib::Counters counters_;
    ib::PinnedMemory memory_;
    typename Path::Rail rail_;
    ib::Lane lane_;
    typename Path::Sender sender_;
    std::minstd_rand noise_;
    std::deque<std::size_t> expected_;  // the lengths of packets on their way
    std::optional<std::uint32_t> immediate_;
    unsigned unfinished_ = 0;
};

}  // namespace

void self_test(ib::Fabric& fabric, ib::Port& port, Mode mode) {
    if (mode == Mode::rc) {
        Loopback<RcPath>(fabric, port).run();
    } else {
        Loopback<DcPath>(fabric, port).run();
    }
}

}  // namespace godwit::mlx5
