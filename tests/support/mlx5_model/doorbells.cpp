// Doorbell registers are plain shared memory, which the adapter looks at now and then. It clears
// the first word of a half that it has heard. When only one half was written since the last look,
// that was one doorbell, and all of it is checked. Otherwise doorbells may have overwritten each
// other, and the adapter trusts the records of the register's queue pairs.
#include <algorithm>
#include <atomic>
#include <climits>

#include "tests/support/mlx5_model/fabric.hpp"

namespace godwit::mlx5_model {
namespace {

// Longer than a writer that lost its CPU in the middle of a copy stays away. With --hold,
// the writer is known to have finished.
constexpr auto copy_patience = std::chrono::seconds(3);

class Listener {
public:
    Listener(Fabric& fabric, Context& context, std::size_t offset, Register& state)
        : fabric_(fabric),
          context_(context),
          words_(reinterpret_cast<std::uint64_t*>(context.doorbell_pages.get() + offset)),
          state_(state) {}

    bool listen() {
        unsigned heard = state_.incomplete ? 1 : 0;
        for (unsigned before = UINT_MAX; before != heard;) {
            before = heard;
            heard += take_doorbell(0) ? 1 : 0;
            heard += context_.blueflame && take_doorbell(1) ? 1 : 0;
        }
        if (heard == 0) return false;
        const Register::Doorbell doorbell = *std::exchange(state_.incomplete, std::nullopt);
        if (fabric_.options.lose_direct != 0 && fabric_.faulty(*state_.users.front())) return false;
        if (heard == 1 && context_.blueflame) return check(doorbell);
        for (QueuePair* qp : state_.users) admit(*qp, recorded(*qp));
        state_.halves = {};
        return true;
    }

private:
    std::atomic_ref<std::uint64_t> word(unsigned half, std::size_t index) const {
        return std::atomic_ref(words_[half * Register::Words().size() + index]);
    }

    bool take_doorbell(unsigned half) {
        if (word(half, 0) == 0) return false;
        state_.incomplete = {word(half, 0).exchange(0), half, fabric_.now};
        ++fabric_.statistics.doorbells;
        return true;
    }

    static std::uint16_t recorded(QueuePair& qp) {
        return qp.context->read_record(qp.record, MLX5_SND_DBR);
    }

    void admit(QueuePair& qp, std::uint16_t end) {
        if (end == qp.rung) return;
        if (qp.state != IBV_QPS_RTS && qp.state != IBV_QPS_ERR) {
            return fabric_.violation(context_,
                                     "doorbell on a queue pair that is not ready to send");
        }
        if (static_cast<std::uint16_t>(end - qp.freed) > qp.blocks) {
            return fabric_.violation(
                context_, "send ring overrun: a block was used again before its completion");
        }
        if (qp.rung == qp.executed) qp.next_attempt = fabric_.late();
        qp.rung = end;
    }

    // Whether the rest of the half is untouched, as after a plain doorbell, or a whole copy.
    bool settled(unsigned half, const RequestBytes& request, std::size_t length) {
        Register::Half now{.known = true};
        std::memcpy(now.announced.data(), request.data(), sizeof now.announced);
        const Register::Half& before = state_.halves.at(half);
        bool untouched = true;
        bool copied = length <= half_register_bytes;
        for (std::size_t i = 1; i < now.seen.size(); ++i) {
            now.seen[i] = word(half, i);
            untouched &= now.seen[i] == before.seen[i] || now.seen[i] == before.announced[i];
            copied &= i * sizeof now.seen[i] >= length || now.seen[i] == now.announced[i];
        }
        if (before.known && !untouched && !copied) return false;
        fabric_.statistics.blueflame += copied ? 1 : 0;
        state_.halves.at(half) = now;
        return true;
    }

    bool check(const Register::Doorbell& doorbell) {
        mlx5_wqe_ctrl_seg control{};
        std::memcpy(&control, &doorbell.word, sizeof doorbell.word);
        const auto user =
            std::ranges::find(state_.users, be32toh(control.qpn_ds) >> 8, &QueuePair::number);
        if (user == state_.users.end()) {
            // The last doorbell of a destroyed queue pair is harmless.
            if (fabric_.queue_pairs.contains(be32toh(control.qpn_ds) >> 8)) {
                fabric_.violation(context_, "doorbell in the register of another queue pair");
            }
            state_.halves = {};
            return false;
        }
        QueuePair& qp = **user;
        const std::uint16_t index = be32toh(control.opmod_idx_opcode) >> 8;
        if (static_cast<std::int16_t>(index - qp.rung) < 0) {  // admitted through its record
            state_.halves = {};
            return false;
        }

        RequestBytes request{};
        const std::size_t length = fetch_request(qp, index, request);
        const std::uint16_t end = index + round_up(length, block_bytes) / block_bytes;
        if (std::memcmp(request.data(), &doorbell.word, sizeof doorbell.word) != 0) {
            fabric_.violation(context_, "the doorbell is not the start of a request in the ring");
        } else if (static_cast<std::int16_t>(recorded(qp) - end) < 0) {
            fabric_.violation(context_, "the doorbell came before its record");
        } else if (settled(doorbell.half, request, length)) {
            admit(qp, end);
            return true;
        } else if (fabric_.options.hold != 0 || fabric_.now - doorbell.since > copy_patience) {
            fabric_.violation(context_, "the BlueFlame copy differs from the request in the ring");
        }
        state_.incomplete = doorbell;
        return false;
    }

    Fabric& fabric_;
    Context& context_;
    std::uint64_t* words_;
    Register& state_;
};

}  // namespace

std::size_t fetch_request(QueuePair& qp, std::uint16_t index, RequestBytes& request) {
    const std::size_t ring_bytes = qp.blocks * block_bytes;
    const std::size_t start = index * block_bytes % ring_bytes;
    const std::size_t wanted = std::min(request.size(), ring_bytes);
    const std::size_t before_end = std::min(wanted, ring_bytes - start);
    qp.context->read_ring(qp.ring + start, std::span(request).first(before_end));
    Bytes bytes = request;
    const std::size_t length = (be32toh(take<mlx5_wqe_ctrl_seg>(bytes).qpn_ds) & 0x3f) * unit_bytes;
    if (length > before_end) {
        qp.context->read_ring(qp.ring, std::span(request).subspan(before_end, wanted - before_end));
    }
    return length;
}

bool hear_doorbells(Fabric& fabric, Context& context) {
    bool heard = false;
    for (auto& [offset, state] : context.registers) {
        heard |= Listener(fabric, context, offset, state).listen();
    }
    return heard;
}

}  // namespace godwit::mlx5_model
