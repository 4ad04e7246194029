#pragma once

#include "transports/shm/cma.hpp"
#include "transports/shm/distance.hpp"
#include "transports/shm/inbound.hpp"
#include "transports/shm/pool.hpp"

namespace godwit::shm {

Capabilities best_capabilities();

// The channel to one receiver: short packets go into the ring, and longer ones into the pool.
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

    RmaResult get(const Rma& rma, Completion& /*done*/) override { return cma_.get(rma); }
    RmaResult put(const Rma& rma, Completion& /*done*/) override { return cma_.put(rma); }
    SharedWords shared_words() override;

private:
    bool ring_has_room() { return position_ < room_until_ || look_for_room(); }
    bool look_for_room();
    bool streams(std::size_t length) const;
    void fill(std::byte* room, Bytes prefix, Bytes payload) const;
    bool send_otherwise(Label label, Bytes payload);
    MutableBytes find_room(std::size_t wanted, std::size_t longest, std::size_t aligned);
    void publish_room(Label label, Bytes used);
    template <class Fill>
    void publish(Label label, std::uint8_t form, std::size_t length, Fill fill);
    template <class Fill>
    void append(Label label, std::uint8_t form, std::size_t length, Fill fill);
    void announce();
    void ring_bell();
    bool joins_volley(std::size_t length);
    bool court_has_room(std::size_t extent);
    bool is_court(const std::byte* room) const {
        return shuttle_.is_planned() && shuttle_.holds_court() && room == shuttle_.room();
    }
    template <class Fill>
    void volley(Label label, std::size_t length, Fill fill);

    Ring& ring_;
    std::uint64_t position_ = 0;
    std::uint64_t room_until_ =
        ring_bytes - longest_record;  // any record fits at a position below this
    Base base_;
    Shuttle& shuttle_;
    Tenancy tenancy_;
    Distance distance_;
    std::byte* reserved_ = nullptr;
    bool reserved_scratch_ = false;  // the caller fills the scratch packet instead
    bool tried_to_widen_ = false;
    Admission admission_;
    ProcessId peer_;
    Capabilities capabilities_ = best_capabilities();
    Cma cma_;
};

}  // namespace godwit::shm
