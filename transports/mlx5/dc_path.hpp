#pragma once

#include <chrono>
#include <deque>
#include <map>

#include "transports/ib/connector.hpp"
#include "transports/mlx5/direct_rail.hpp"

namespace godwit::mlx5 {

// The data path of dc_mlx5: one target for all peers, and a pool of initiators that they borrow.
//
// Requests keep their order only within one initiator. So a peer keeps its initiator, alone, until
// all that it posted has completed, and longer if nobody else asks. A slow or dead peer then holds
// up no requests but its own.
struct DcPath {
    class Rail;
    class Sender;

    // What is fixed when a target or an initiator is set up, and so must suit the path.
    struct Flavour {
        explicit Flavour(const ib::Path& path)
            : port(path.port), gid_index(path.gid_index), global(path.global), mtu(path.mtu) {}
        auto operator<=>(const Flavour&) const = default;

        std::uint8_t port;
        std::uint8_t gid_index;
        std::uint8_t global;
        std::uint8_t mtu;
    };

    struct Initiator {
        Initiator(DirectRail& rail, ib::QueuePair started, const ib::Path& path)
            : queue(std::move(started)),
              ring(rail.send_ring(*queue.handle)),
              flavour(path),
              spare(rail.device().domain(), ib::rail_buffer_bytes) {}

        ib::QueuePair queue;
        SendRing ring;
        Flavour flavour;
        ib::PinnedMemory spare;
        Sender* holder = nullptr;
        std::uint16_t completed = ring.last();
        std::optional<std::uint16_t> probe;  // a request of the pool's, posted for its completion
        bool broken = false;

        bool idle() const { return completed == ring.last(); }
    };

    class Rail final : public DirectRail {
    public:
        static constexpr std::size_t usual_initiators = 16;  // of each flavour

        using DirectRail::DirectRail;

        bool pooled() const override { return true; }
        ib::QueuePair create_reliable(const ib::Port& port) override;
        std::uint32_t target(const ib::Lane& lane, std::uint64_t key) override;

        // False if every initiator is busy.
        bool lend(Sender& sender);
        void enqueue(Sender& sender) { waiting_.push_back(&sender); }

        unsigned poll(ib::CompletionHandler auto& handler) {
            const unsigned count =
                take_completions(handler, [this](Entry entry) { return note(entry); });
            if (!waiting_.empty()) [[unlikely]] {
                serve_waiting();
            }
            return count;
        }

    private:
        ib::QueuePair create_initiator(const ib::Port& port);
        Initiator* grow(const Sender& sender, std::size_t alike);
        Initiator& add_initiator(const Sender& sender);
        void hasten(Flavour flavour);
        std::optional<std::uint32_t> note(Entry entry);
        void serve_waiting();

        // For whichever thread makes connections.
        std::map<Flavour, ib::QueuePairHandle> targets_;
        std::optional<ib::QueuePair> granted_;
        std::uint32_t last_id_ = 1 << 24;  // above the numbers of queue pairs

        std::map<std::uint32_t, Initiator> initiators_;  // by number
        std::deque<Sender*> waiting_;                    // those with deferred requests
        std::optional<std::chrono::steady_clock::time_point> stuck_since_;
        std::chrono::steady_clock::time_point refused_until_;  // the system gave no more initiators
    };

    // A packet needs `acquire` first, since it must leave at once. Other requests wait here for an
    // initiator, and leave during a poll.
    class Sender : Pinned {
    public:
        static constexpr std::size_t short_payload = SendRing::short_payload<mlx5_wqe_av>;

        Sender(Rail& rail, const ib::Lane& lane);

        // Holds until the next call on another sender, or the next poll.
        bool acquire() { return initiator_ != nullptr || rail_.lend(*this); }
        // A buffer that comes with the initiator.
        ib::Buffer spare() const {
            return {initiator_->spare.data(), initiator_->spare.local_key()};
        }

        [[gnu::always_inline]] void send_inline(ib::PacketHeader header, Bytes payload,
                                                bool signalled) {
            initiator_->ring.send_inline(vector_, header, payload, signalled);
        }
        [[gnu::always_inline]] void send_now(ib::PacketHeader header, Bytes payload) {
            initiator_->ring.send_now(vector_, header, payload);
        }
        void send(const ib::Buffer& buffer, std::uint32_t length, bool signalled) {
            initiator_->ring.send(vector_, buffer, length, signalled);
        }
        void send_immediate(std::uint32_t value, bool signalled) {
            submit({MLX5_OPCODE_SEND_IMM, signalled, value});
        }
        void read(const ib::Transfer& transfer) {
            submit({.opcode = MLX5_OPCODE_RDMA_READ, .transfer = transfer});
        }
        void write(const ib::Transfer& transfer) {
            submit({.opcode = MLX5_OPCODE_RDMA_WRITE, .transfer = transfer});
        }
        [[gnu::always_inline]] void ring() {
            if (initiator_ != nullptr) initiator_->ring.ring();
        }

    private:
        friend Rail;

        struct Request {
            std::uint8_t opcode = 0;
            bool signalled = true;
            std::uint32_t immediate = 0;
            ib::Transfer transfer;
        };

        void submit(const Request& request);
        void post(const Request& request);
        void take_over(Initiator& initiator);

        Initiator* initiator_ = nullptr;
        mlx5_wqe_av vector_;
        Rail& rail_;
        const ib::Port& port_;
        ib::Path path_;
        std::uint32_t id_;
        std::vector<Request> deferred_;  // empty while it has an initiator
    };
};

}  // namespace godwit::mlx5
