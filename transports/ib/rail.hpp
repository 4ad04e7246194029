#pragma once

#include <concepts>

#include "transports/ib/counters.hpp"
#include "transports/ib/credits.hpp"
#include "transports/ib/errors.hpp"
#include "transports/ib/queue_pair.hpp"

// The seam between the reliable transports and their data paths. Every data path puts the same
// bytes on the wire, so the two ends of a connection need not use the same one.
namespace godwit::ib {

// Precedes each payload.
struct PacketHeader {
    std::uint32_t word;
    std::uint8_t kind;
    std::uint8_t credits;
    std::uint16_t slot;  // the receiver's number for the connection

    // A header starts as its label does. Converting whole words spares a dozen instructions.
    static PacketHeader of(Label label, std::uint8_t credits, std::uint16_t slot) {
        constexpr auto one_credit = std::bit_cast<std::uint64_t>(Label{.flags = 1});
        constexpr auto one_slot = std::bit_cast<std::uint64_t>(Label{.spare = 1});
        return std::bit_cast<PacketHeader>(std::bit_cast<std::uint64_t>(label) |
                                           credits * one_credit | slot * one_slot);
    }
    Label label() const {
        constexpr auto mask = std::bit_cast<std::uint64_t>(Label{UINT32_MAX, UINT8_MAX});
        return std::bit_cast<Label>(std::bit_cast<std::uint64_t>(*this) & mask);
    }
};
static_assert(offsetof(PacketHeader, kind) == offsetof(Label, kind) &&
              offsetof(PacketHeader, credits) == offsetof(Label, flags) &&
              offsetof(PacketHeader, slot) == offsetof(Label, spare));

// The longest packet on the wire: 8 KiB and room for headers.
inline constexpr std::size_t rail_buffer_bytes = 8 * KiB + cache_line;
inline constexpr std::uint32_t send_queue_depth = 128;

// One read or write.
struct Transfer {
    MutableBytes local;  // if empty, the request has no data pointer
    std::uint32_t local_key = 0;
    std::uint32_t remote_key = 0;
    std::uint64_t remote_address = 0;
};

struct Lane;

// A completion queue, a shared receive queue and their buffers, for the queue pairs of one device.
// A data path derives from it. The service thread may construct one, and may create queue pairs on
// it, and destroy unused ones, while the owner polls. Everything else is for the owner's thread.
class Rail : Pinned {
public:
    // Without `completions`, it creates an ordinary queue of completion_entries.
    Rail(Device& device, Counters& counters, CompletionQueueHandle completions = nullptr);
    virtual ~Rail() = default;

    static std::uint32_t completion_entries(const Device& device);

    Device& device() const { return device_; }
    Counters& counters() const { return counters_; }
    ibv_cq& completion_queue() const { return *completions_; }
    ibv_srq& receive_queue() const { return *receive_queue_; }
    // The completion queue cannot overflow with up to this many send queues.
    std::size_t max_queue_pairs() const;

    // As ibv_create_qp. `wanted` already names this rail's queues.
    virtual ibv_qp* create(ibv_qp_init_attr& wanted);
    virtual QueuePair create_reliable(const Port& port);
    // Whether peers borrow their send queues from a pool (DC). A lane's QueuePair then has no
    // handle.
    virtual bool pooled() const { return false; }
    // The number to which the peer of a new lane sends. A pool admits only senders that know `key`.
    virtual std::uint32_t target(const Lane& lane, std::uint64_t key);

    // Posts the few buffers that a rail cannot do without.
    void start();
    // Posts more, as far as locked memory allows. Not from within poll.
    void provide_for(std::size_t peers);

    // The top one is the next to use. Empty only if the pool cannot grow.
    BufferPool& send_buffers() {
        if (send_buffers_.top() == nullptr) [[unlikely]] {
            grow_send_buffers();
        }
        return send_buffers_;
    }
    void recycle(Buffer& buffer) { send_buffers_.push(buffer); }

    // Makes room under ulimit -l for what the rail cannot do without. False if it found none.
    std::function<bool()> unlock_memory = [] { return false; };

protected:
    // Takes every one of `buffers` for good, and posts it again each time it has been used.
    virtual void post_receives(BufferStack& buffers) = 0;
    // How many used buffers may wait to be posted together.
    std::size_t repost_batch() const { return repost_batch_; }

private:
    void grow_send_buffers();
    void post_new_receives();

    Device& device_;
    Counters& counters_;
    std::size_t max_receives_;
    std::size_t repost_batch_ = 1;
    BufferPool receive_buffers_;
    BufferPool send_buffers_;
    CompletionQueueHandle completions_;
    SharedQueueHandle receive_queue_;
};

// What a rail's poll reports to. These calls may post requests.
template <class T>
concept CompletionHandler = requires(T handler, Bytes packet, std::uint32_t number, Fault fault) {
    { handler.on_packet(packet) } -> std::same_as<bool>;  // false asks poll to return soon
    handler.on_immediate(number);                         // a packet with immediate data alone
    handler.on_sent(number);  // the oldest signalled request of that queue pair has finished
    handler.on_error(number, fault);  // of a send or a receive; the queue pair may be gone by now
};

// A Rail also has `unsigned poll(CompletionHandler auto&)`, which counts its completions.
//
// A Sender fills the send queue of one queue pair, in which the caller has made sure of room for a
// request of any size. Requests leave at the next ring, or earlier; a ring with nothing to send is
// harmless. The destructor must not touch the queue pair.
template <class T>
concept DataPath =
    std::derived_from<typename T::Rail, Rail> &&
    std::constructible_from<typename T::Rail, Device&, Counters&> &&
    std::constructible_from<typename T::Sender, typename T::Rail&, const Lane&> &&
    requires(typename T::Sender sender, PacketHeader header, Bytes payload, const Buffer& buffer,
             std::uint32_t number, const Transfer& transfer, bool signalled) {
        sender.send_inline(header, payload, signalled);  // copies the payload, which may be empty
        sender.send_now(header, payload);        // of a short_payload, unsignalled, and rung alone
        sender.send(buffer, number, signalled);  // that many bytes, the header among them
        sender.send_immediate(number, signalled);  // no data; the number is in host order
        sender.read(transfer);                     // always signalled
        sender.write(transfer);                    // always signalled
        sender.ring();
    };

// The Sender of a pooled rail must get hold of a queue just before each packet, and brings the
// spare buffer that a connection would otherwise have.
template <class T>
concept PooledSender = requires(T sender) {
    { sender.acquire() } -> std::same_as<bool>;
    { sender.spare() } -> std::same_as<Buffer>;
};

inline bool acquire(auto& /*sender*/) { return true; }
inline bool acquire(PooledSender auto& sender) { return sender.acquire(); }

}  // namespace godwit::ib
