#pragma once

#include <chrono>
#include <optional>

#include "transports/shm/cma.hpp"
#include "transports/shm/distance.hpp"
#include "transports/shm/inbound.hpp"
#include "transports/shm/pool.hpp"

namespace godwit::shm {

Capabilities best_capabilities();

// The channel to one receiver. Packets go into a court while the two take turns. Otherwise short
// ones go into the ring, and longer ones into the pool.
class Outbound final : public Channel {
public:
    // What the channels of one process share.
    struct Base {
        Pool& pool;
        Inbound& inbound;
        MutableBytes scratch;  // for one packet of `packed_bytes`
    };
    // Short, so that packing and unpacking overlap and the scratch packet stays in the L1 cache.
    static constexpr std::size_t packed_bytes = 8 * KiB;

    Outbound(const Base& base, ProcessId peer, const Address& address, Admission admission);
    ~Outbound() override { ring_.closed.store(1, std::memory_order_release); }

    std::string describe() const override;

    MutableBytes reserve(std::size_t least, std::size_t most) override;
    void commit(Label label, std::size_t length) override;
    bool send(Label label, Bytes payload) override;
    bool send_part(Label label, Bytes prefix, Bytes& payload) override;
    bool send_crossing(Label label, Bytes& payload) override;
    bool trade(Bytes arrived, std::byte* target, Label label, Bytes payload) override;

    RmaResult get(const Rma& rma, Completion& /*done*/) override { return cma_.get(rma); }
    RmaResult put(const Rma& rma, Completion& /*done*/) override { return cma_.put(rma); }
    SharedWords shared_words() override;

private:
    enum class Place : std::uint8_t {
        ring,
        court,
        pool,
        far_pool,  // written around the caches
    };
    struct Room {
        MutableBytes bytes;
        Place place = Place::ring;
    };

    bool send_otherwise(Label label, Bytes payload);
    bool send_anywhere(Label label, Bytes prefix, Bytes& payload);

    bool ring_has_room() { return position_ < room_until_ || look_for_room(); }
    bool look_for_room();
    void widen_court();
    bool waits_for_court();
    bool court_has_room(std::size_t extent);
    bool joins_volley(std::size_t length);
    bool streams(std::size_t length) const;
    Room pool_room(std::size_t least, std::size_t most, std::size_t aligned);
    Room find_room(std::size_t wanted, std::size_t longest, std::size_t aligned);

    static void fill(const Room& room, Bytes prefix, Bytes payload);
    void publish_room(Label label, const Room& used);
    template <class Fill>
    void publish(Label label, std::uint8_t form, std::size_t length, Fill fill);
    template <class Fill>
    void append(Label label, std::uint8_t form, std::size_t length, Fill fill);
    template <class Fill>
    void write_to_court(Label label, std::size_t length, Fill fill);
    template <class Fill>
    void volley(Label label, std::size_t length, Fill fill);
    void pass_court(Label label, std::size_t length);
    void announce();
    void alert_receiver();
    void ring_bell();

    Ring& ring_;
    std::uint64_t position_ = 0;
    // Any record fits at a position below this. It is 0 after a volley.
    std::uint64_t room_until_ = ring_bytes - longest_record;
    Base base_;
    Shuttle& shuttle_;
    Tenancy tenancy_;
    Distance distance_;
    std::optional<std::chrono::steady_clock::time_point> court_awaited_since_;
    Room reserved_;
    bool tried_to_widen_ = false;
    Admission admission_;
    ProcessId peer_;
    Capabilities capabilities_ = best_capabilities();
    Cma cma_;
};

}  // namespace godwit::shm
