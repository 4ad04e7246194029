#include "transports/mlx5/dc_path.hpp"

#include "transports/mlx5/dc_queues.hpp"
#include "transports/mlx5/layouts.hpp"

namespace godwit::mlx5 {
namespace {

// Far longer than a round trip. After it, the busy initiators belong to peers that compute or that
// stream without a pause, and nobody else should have to wait for those.
constexpr std::chrono::milliseconds patience_with_holders(10);
constexpr std::chrono::seconds pause_after_refusal(1);

mlx5_wqe_av vector_to(const ib::Lane& lane) {
    ibv_ah* path = nullptr;
    for (int left = ib::address_lookups; left > 0 && path == nullptr; --left)
        path = lane.port->handle(lane.there);
    ib::created(path, "resolve a peer's address", lane.port->name());
    return address_vector(*path, lane.remote.queue_pair, lane.peer_token);
}

}  // namespace

ib::QueuePair DcPath::Rail::create_initiator(const ib::Port& port) {
    return ib::create_queue_pair(port,
                                 {.send_cq = &completion_queue(),
                                  .recv_cq = &completion_queue(),
                                  .cap{.max_send_wr = ib::send_queue_depth},
                                  .qp_type = IBV_QPT_DRIVER},
                                 [this](ibv_qp_init_attr& wanted) { return create(wanted); });
}

ib::QueuePair DcPath::Rail::create_reliable(const ib::Port& port) {
    if (!granted_) {
        granted_ = create_initiator(port);
        granted_->handle.reset();
    }
    // One request is kept for the probe.
    return {nullptr, granted_->depth - 1, granted_->max_inline, ++last_id_};
}

std::uint32_t DcPath::Rail::target(const ib::Lane& lane, std::uint64_t key) {
    const Flavour flavour(lane.there);
    if (!targets_.contains(flavour)) {
        targets_.emplace(flavour, create_target(*lane.port, lane.there, completion_queue(),
                                                receive_queue(), key));
    }
    return targets_[flavour]->qp_num;
}

bool DcPath::Rail::lend(Sender& sender) {
    const Flavour flavour(sender.path_);
    std::size_t alike = 0;
    std::size_t idle = 0;
    Initiator* chosen = nullptr;
    for (auto entry = initiators_.begin(); entry != initiators_.end();) {
        Initiator& initiator = entry->second;
        if (initiator.broken && initiator.idle()) {
            initiator.holder->initiator_ = nullptr;
            entry = initiators_.erase(entry);
            continue;
        }
        ++entry;
        if (initiator.flavour != flavour) continue;
        ++alike;
        if (initiator.idle() && ++idle == 1) chosen = &initiator;
    }
    if (chosen == nullptr) chosen = grow(sender, alike);
    // Starting as the last idle one goes, so that the next peer need not wait for a round trip.
    if (chosen == nullptr || (idle == 1 && alike >= usual_initiators)) hasten(flavour);
    if (chosen == nullptr) return false;
    stuck_since_.reset();
    sender.take_over(*chosen);
    return true;
}

DcPath::Initiator* DcPath::Rail::grow(const Sender& sender, std::size_t alike) {
    const auto now = std::chrono::steady_clock::now();
    if (alike > 0 && (now < refused_until_ || initiators_.size() >= max_queue_pairs()))
        return nullptr;
    if (alike >= usual_initiators) {
        stuck_since_ = stuck_since_.value_or(now);
        if (now - *stuck_since_ < patience_with_holders) return nullptr;
    }
    try {
        return &add_initiator(sender);
    } catch (const Error&) {
        if (unlock_memory()) return grow(sender, alike);
        if (alike == 0) throw;
        refused_until_ = now + pause_after_refusal;
        return nullptr;
    }
}

DcPath::Initiator& DcPath::Rail::add_initiator(const Sender& sender) {
    const ib::Port& port = sender.port_;
    ib::QueuePair queue = create_initiator(port);
    // Channels fill any initiator as far as the first allowed.
    if (queue.max_inline < granted_->max_inline || queue.depth < granted_->depth) {
        fail("cannot create a DC initiator of full size on ", port.name(),
             "; raise ulimit -l to unlimited");
    }
    ibv_qp& handle = *queue.handle;
    start_initiator(handle, port, sender.path_);
    return initiators_.try_emplace(handle.qp_num, *this, std::move(queue), sender.path_)
        .first->second;
}

// Only a completion shows that an initiator is idle, and most requests ask for none.
void DcPath::Rail::hasten(Flavour flavour) {
    for (auto& [number, initiator] : initiators_) {
        if (initiator.flavour != flavour || initiator.idle() || initiator.probe) continue;
        if (!initiator.ring.last_is_signalled()) {
            initiator.holder->post({MLX5_OPCODE_RDMA_WRITE});
            initiator.probe = initiator.ring.last();
        }
        initiator.ring.ring();
    }
}

std::optional<std::uint32_t> DcPath::Rail::note(Entry entry) {
    Initiator& initiator = initiators_.at(entry.queue_pair());
    initiator.completed = entry.index();
    initiator.broken |= entry.opcode() != MLX5_CQE_REQ;
    if (initiator.probe == entry.index()) {
        initiator.probe.reset();
        if (!initiator.broken) return std::nullopt;
    }
    return initiator.holder->id_;
}

void DcPath::Rail::serve_waiting() {
    while (!waiting_.empty() && (waiting_.front()->deferred_.empty() || lend(*waiting_.front()))) {
        waiting_.pop_front();
    }
}

DcPath::Sender::Sender(Rail& rail, const ib::Lane& lane)
    : vector_(vector_to(lane)),
      rail_(rail),
      port_(*lane.port),
      path_(lane.there),
      id_(lane.queue.number()) {}

void DcPath::Sender::submit(const Request& request) {
    if (acquire()) return post(request);
    if (deferred_.empty()) rail_.enqueue(*this);
    deferred_.push_back(request);
}

void DcPath::Sender::post(const Request& request) {
    if (request.opcode == MLX5_OPCODE_SEND_IMM) {
        initiator_->ring.send_immediate(vector_, request.immediate, request.signalled);
    } else {
        initiator_->ring.move(vector_, request.opcode, request.transfer);
    }
}

void DcPath::Sender::take_over(Initiator& initiator) {
    if (Sender* previous = std::exchange(initiator.holder, this)) previous->initiator_ = nullptr;
    initiator_ = &initiator;
    for (const Request& request : std::exchange(deferred_, {})) post(request);
    ring();
}

}  // namespace godwit::mlx5
