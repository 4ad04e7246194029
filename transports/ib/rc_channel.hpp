#pragma once

#include <cstring>
#include <list>

#include "transports/ib/rc_info.hpp"

namespace godwit::ib {

// What the channels of one transport share.
struct RcCommons {
    Capabilities capabilities;
    // Some buffer waits for a completion that only a later request will bring.
    bool buffers_stranded = false;
    std::function<void()> flush_all;
    Blob discarded = Blob(rc_max_packet);  // room for packets to a peer that has left
};

// A connection, as the owner's thread sees it.
template <DataPath Path>
class RcChannel final : public Channel {
public:
    RcChannel(RcCommons& commons, Connection& connection, Inbox& inbox)
        : Channel(&capabilities_),
          main_(connection.lanes.front()),
          peer_slot_(connection.peer_slot),
          inbox_(inbox),
          commons_(commons),
          connection_(connection),
          capabilities_(commons.capabilities) {
        if (connection.spare) spare_ = {connection.spare->data(), connection.spare->local_key()};
        queues_.push_back(&main_);
        for (Lane& lane : std::span(connection.lanes).subspan(1)) {
            queues_.push_back(&others_.emplace_back(lane));
        }
        const auto apart = std::find_if(queues_.begin() + 1, queues_.end(), [](const Queue* queue) {
            return queue->lane.there.only_reads != 0;
        });
        writers_ = {queues_.begin(), apart};
        readers_ = apart == queues_.end() ? writers_ : std::span(apart, queues_.end());
        if (apart != queues_.end()) capabilities_.max_put = longest_soft_roce_write;
        capabilities_.inline_bytes =
            inline_payload(main_.lane.queue.max_inline, sizeof(PacketHeader));
        if (capabilities_.inline_bytes > 0) inline_end_ = capabilities_.inline_bytes + 1;
        set_batching(false);
    }

    std::string describe() const override { return describe_lanes(connection_); }

    bool send(Label label, Bytes payload) override {
        if (payload.size() >= quick_end_ || !packets_.available() || !acquire(main_.sender) ||
            !main_.credits.take_quiet()) [[unlikely]] {
            return send_slowly(label, payload);
        }
        main_.sender.send_now(stamp(label), payload);
        return true;
    }

    bool send_part(Label label, Bytes prefix, Bytes& payload) override {
        // All but the last part fill whole MTUs.
        const bool last = prefix.size() + payload.size() <= rc_max_packet;
        return send_copy(label, prefix, payload,
                         last ? rc_max_packet : 8 * KiB - sizeof(PacketHeader));
    }

    MutableBytes reserve(std::size_t /*least*/, std::size_t most) override {
        most = std::min(most, rc_max_packet);
        if (closed_) return MutableBytes(commons_.discarded).first(most);
        if (!packets_.available()) return {};
        reserved_ = next_buffer();
        if (reserved_ == nullptr || !main_.credits.available() || !acquire(main_.sender)) return {};
        if constexpr (PooledSender<typename Path::Sender>) {
            if (reserved_ == &spare_) spare_ = main_.sender.spare();
        }
        return {reserved_->data + sizeof(PacketHeader), most};
    }

    void commit(Label label, std::size_t length) override {
        if (closed_) return;
        const PacketHeader header = stamp(label);
        if (length < inline_end_) {
            main_.sender.send_inline(header, {reserved_->data + sizeof header, length},
                                     main_.credits.take());
        } else {
            std::memcpy(reserved_->data, &header, sizeof header);
            main_.sender.send(*reserved_, static_cast<std::uint32_t>(sizeof header + length),
                              hold_reserved_buffer());
        }
        if (!batching_) main_.sender.ring();
    }

    void begin_batch() override { set_batching(true); }
    void end_batch() override {
        set_batching(false);
        ring_all();
    }

    RmaResult get(const Rma& rma, Completion& done) override { return stripe(rma, done, false); }
    RmaResult put(const Rma& rma, Completion& done) override { return stripe(rma, done, true); }

    // The rest is for the transport.

    Connection& connection() const { return connection_; }
    bool closed() const { return closed_; }
    bool transferring() const { return transfers_ != 0; }

    bool on_packet(const PacketHeader& header, Bytes payload) {
        packets_.gain(header.credits);
        packets_.owe();
        if (packets_.overdue()) [[unlikely]] {
            return_credits();
        }
        return inbox_.deliver(header.label(), payload);
    }
    void on_credits(std::uint8_t credits) { packets_.gain(credits); }

    // `owners_alive` is false at shutdown, when a Completion may be gone.
    void on_sent(std::size_t lane, bool owners_alive) {
        SendCredits::Group group = queues_[lane]->credits.retire();
        if (group.done != nullptr) {
            --transfers_;
            if (owners_alive) --group.done->pending;
        }
        heard_ = true;
        recycle(group.buffers);
        if (packets_.overdue()) return_credits();
    }

    // An empty write needs no buffer, key or inline data. The peer's adapter acknowledges it, which
    // shows that the peer lives, and that everything before it has arrived.
    void flush() {
        if (closed_ || !main_.credits.available()) return;
        main_.credits.take(true);
        main_.sender.write({});
        main_.sender.ring();
    }
    // For each tick. A connection in use needs no probe.
    void probe_if_idle() {
        if (!std::exchange(heard_, false) && !awaits_completion()) flush();
    }
    bool strands_buffers() { return main_.credits.open_group().buffers.top() != nullptr; }
    bool awaits_completion() const { return main_.credits.unfinished_groups() != 0; }
    bool has_unsignalled() const { return main_.credits.unsignalled() != 0; }

    // The peer has left: from now on packets for it are dropped.
    void close() {
        closed_ = true;
        inline_end_ = quick_end_ = 0;
    }
    // Just before the queue pairs are destroyed.
    void abandon() {
        main_.credits.abandon([&](SendCredits::Group group) { recycle(group.buffers); });
    }

private:
    // Below this much for each port, a second request costs more than it gains.
    static constexpr std::size_t least_stripe = 32 * KiB;
    // Soft-RoCE does not count a partly delivered write as progress, so seven losses anywhere in
    // one write use up its retries.
    static constexpr std::size_t longest_soft_roce_write = 16 * KiB;
    static constexpr std::uint32_t buffers_per_signal = 8;

    struct Queue {
        explicit Queue(Lane& own)
            : sender(static_cast<typename Path::Rail&>(*own.rail), own),
              credits(own.queue.depth),
              lane(own) {}

        typename Path::Sender sender;
        SendCredits credits;
        Lane& lane;
    };

    void set_batching(bool batching) {
        batching_ = batching;
        quick_end_ = batching ? 0 : std::min(inline_end_, Path::Sender::short_payload + 1);
    }

    PacketHeader stamp(Label label) {
        return PacketHeader::of(label, packets_.spend(), peer_slot_);
    }

    [[gnu::noinline]] bool send_slowly(Label label, Bytes payload) {
        if (payload.size() >= inline_end_) return Channel::send(label, payload);
        if (!packets_.available() || !main_.credits.available() || !acquire(main_.sender)) {
            return false;
        }
        main_.sender.send_inline(stamp(label), payload, main_.credits.take());
        if (!batching_) main_.sender.ring();
        return true;
    }

    Buffer* next_buffer() {
        if (Buffer* pooled = main_.lane.rail->send_buffers().top()) return pooled;
        if (std::exchange(commons_.buffers_stranded, false)) commons_.flush_all();
        return spare_free_ ? &spare_ : nullptr;
    }

    // Takes a slot, and keeps the buffer until that slot completes. Gives whether to signal.
    bool hold_reserved_buffer() {
        const bool spare = reserved_ == &spare_;
        if (spare) {
            spare_free_ = false;
        } else {
            main_.lane.rail->send_buffers().pop();
        }
        main_.credits.open_group().buffers.push(*reserved_);
        const bool signalled =
            main_.credits.take(spare || main_.credits.unsignalled() + 1 >= buffers_per_signal);
        commons_.buffers_stranded |= !signalled;
        return signalled;
    }

    void recycle(BufferStack& buffers) {
        while (Buffer* buffer = buffers.pop()) {
            if (buffer == &spare_) {
                spare_free_ = true;
            } else {
                main_.lane.rail->recycle(*buffer);
            }
        }
    }

    // If the queue is full a completion is due, and that tries again.
    [[gnu::noinline]] void return_credits() {
        heard_ = true;
        if (closed_ || !main_.credits.available()) return;
        main_.sender.send_immediate(std::uint32_t{peer_slot_} << 8 | packets_.repay(),
                                    main_.credits.take());
        main_.sender.ring();
    }

    void ring_all() {
        if (closed_) return;
        for (Queue* queue : queues_) queue->sender.ring();
    }

    // An adapter acknowledges a write before it is in memory, and a later packet through another
    // adapter could overtake it. A read waits for it. For a get, see with_read_lanes.
    bool needs_last_read(const Queue& queue, bool writes) const {
        return writes ? &queue != &main_ : queue.lane.there.only_reads != 0;
    }

    RmaResult stripe(const Rma& rma, Completion& done, bool writes) {
        if (closed_) fail("a peer has shut down with a message still in transfer");
        const std::size_t size = rma.local.size();
        const std::span<Queue*> queues = writes ? writers_ : readers_;
        const std::size_t ways = std::clamp<std::size_t>(size / least_stripe, 1, queues.size());
        for (const Queue* queue : queues.first(ways)) {
            if (queue->credits.free_groups() < (needs_last_read(*queue, writes) ? 2 : 1))
                return RmaResult::busy;
        }
        const std::size_t share = ways == 1 ? size : round_up(size / ways + 1, 4 * KiB);
        for (std::size_t i = 0; i < ways; ++i) {
            Queue& queue = *queues[i];
            const Device& device = queue.lane.port->device();
            const std::size_t offset = i * share;
            post(queue, done, writes,
                 {rma.local.subspan(offset, std::min(share, size - offset)),
                  local_key(*rma.region, device), remote_key(rma.remote.key, queue.lane.there),
                  rma.remote.address + offset});
            if (needs_last_read(queue, writes)) {
                post(queue, done, false,
                     {{device.scratch().data(), 1},
                      device.scratch().local_key(),
                      queue.lane.remote.scratch_key,
                      queue.lane.remote.scratch_address});
            }
        }
        if (!batching_) ring_all();
        return RmaResult::started;
    }

    void post(Queue& queue, Completion& done, bool writes, const Transfer& transfer) {
        queue.credits.open_group().done = &done;
        queue.credits.take(true);
        ++done.pending;
        ++transfers_;
        if (writes) {
            queue.sender.write(transfer);
        } else {
            queue.sender.read(transfer);
        }
    }

    Queue main_;
    PacketCredits packets_;
    std::size_t inline_end_ = 0;  // payloads shorter than this go inline
    std::size_t quick_end_ = 0;   // and those shorter than this by send_now
    std::uint16_t peer_slot_;
    bool batching_ = false;
    bool closed_ = false;
    bool spare_free_ = true;
    bool heard_ = true;  // from the peer, since the last tick
    Inbox& inbox_;
    RcCommons& commons_;
    Connection& connection_;
    Capabilities capabilities_;
    Buffer spare_;
    Buffer* reserved_ = nullptr;
    std::uint32_t transfers_ = 0;
    std::list<Queue> others_;
    std::vector<Queue*> queues_;  // by lane
    std::span<Queue*> writers_;
    std::span<Queue*> readers_;
};

}  // namespace godwit::ib
