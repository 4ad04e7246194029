#include "transports/ib/datagram_queue.hpp"

#include <thread>

#include "base/copy.hpp"

namespace godwit::ib {
namespace {

// A datagram's completion waits for no peer, so a short queue keeps the adapter busy.
constexpr std::uint32_t datagram_depth = 32;
constexpr std::uint32_t datagram_groups = 4;

DatagramQueue::Sizes within_limits(DatagramQueue::Sizes sizes, const ibv_device_attr& limits) {
    const auto most = static_cast<std::uint32_t>(std::min(limits.max_qp_wr, limits.max_cqe));
    sizes.most_receives = std::min(sizes.most_receives, most);
    sizes.first_receives = std::min(sizes.first_receives, most);
    return sizes;
}

}  // namespace

DatagramQueue::DatagramQueue(Port& port, std::uint32_t key, Sizes sizes, Counters& counters)
    : port_(port),
      counters_(counters),
      sizes_(within_limits(sizes, port.device().limits())),
      slot_memory_(port.device().domain(), datagram_depth * sizes.packet),
      receives_(port.device().domain(), port.device().budget(), sizes.packet + cache_line),
      sent_(port.device().create_completion_queue(datagram_depth)),
      received_(port.device().create_completion_queue(sizes_.most_receives, true)),
      queue_(create_queue_pair(port,
                               {.send_cq = sent_.get(),
                                .recv_cq = received_.get(),
                                .cap{.max_send_wr = datagram_depth,
                                     .max_recv_wr = sizes_.most_receives,
                                     .max_recv_sge = 1},
                                .qp_type = IBV_QPT_UD},
                               [&](ibv_qp_init_attr& wanted) {
                                   return ibv_create_qp(&port.device().domain(), &wanted);
                               })),
      credits_(queue_.depth, datagram_groups),
      slots_(queue_.depth) {
    for (std::size_t i = 0; i < slots_.size(); ++i) {
        slots_[i].data = {reinterpret_cast<std::uintptr_t>(slot_memory_.data() + i * sizes.packet),
                          0, slot_memory_.local_key()};
        slots_[i].request = {.sg_list = &slots_[i].data, .num_sge = 1, .opcode = IBV_WR_SEND};
    }
    start_datagram(*queue_.handle, port, key);
    receives_.add(sizes_.first_receives);
    repost();
}

std::uint32_t DatagramQueue::room() {
    if (credits_.free_groups() <= 1) reap();
    return failure_ ? 0 : credits_.room();
}

void DatagramQueue::send(const Destination& to, Bytes head, Bytes body, std::uint64_t tag) {
    std::byte* const packet = slot_memory_.data() + next_slot_ * sizes_.packet;
    copy_bytes(packet, head.data(), head.size());
    copy_bytes(packet + head.size(), body.data(), body.size());

    auto& [request, data] = slots_[next_slot_];
    if (++next_slot_ == slots_.size()) next_slot_ = 0;
    data.length = static_cast<std::uint32_t>(head.size() + body.size());
    const bool signalled = credits_.take(signal_all_);
    request.wr_id = tag;
    request.next = nullptr;
    request.send_flags = (signalled ? IBV_SEND_SIGNALED : 0) |
                         (data.length <= queue_.max_inline ? IBV_SEND_INLINE : 0);
    request.wr.ud = {to.handle, to.queue, to.key};
    (first_held_ == nullptr ? first_held_ : last_held_->next) = &request;
    last_held_ = &request;
    if (signalled) ring();
}

void DatagramQueue::ring() {
    if (first_held_ == nullptr) return;
    ibv_send_wr* refused = nullptr;
    ++counters_.doorbells;
    const int error =
        ibv_post_send(queue_.handle.get(), std::exchange(first_held_, nullptr), &refused);
    if (error != 0) fail_to_post("a datagram", port_.name(), error);
}

void DatagramQueue::reap() {
    std::array<ibv_wc, datagram_groups> entries;
    for (const ibv_wc& entry : take(*sent_, entries)) {
        if (entry.status != IBV_WC_SUCCESS) note_failure(entry, entry.wr_id);
        if (!failure_) credits_.retire();
    }
}

bool DatagramQueue::await(const std::function<bool()>& done) {
    ring();
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(1);
    for (reap(); !failure_ && std::chrono::steady_clock::now() < deadline; reap()) {
        if (done()) return true;
        std::this_thread::yield();
    }
    return false;
}

bool DatagramQueue::await_room() {
    return await([&] { return credits_.available(); });
}

void DatagramQueue::drain() {
    await([&] { return credits_.unfinished_groups() == 0; });
}

void DatagramQueue::arm() {
    check_verbs(ibv_req_notify_cq(received_.get(), 0), "ask for a completion event", port_.name());
}

void DatagramQueue::grow_receives_to(std::size_t total) {
    if (receives_.grow_to(std::min<std::size_t>(total, sizes_.most_receives))) repost();
}

std::span<const ibv_wc> DatagramQueue::take(ibv_cq& queue, std::span<ibv_wc> entries) {
    const int count = ibv_poll_cq(&queue, static_cast<int>(entries.size()), entries.data());
    if (count < 0) fail_verbs("poll a completion queue", port_.name(), EIO);
    counters_.completions += static_cast<unsigned>(count);
    return entries.first(static_cast<std::size_t>(count));
}

void DatagramQueue::note_failure(const ibv_wc& entry, std::optional<std::uint64_t> tag) {
    // A failed send flushes the receives too, and says more than they do.
    if (!failure_ || (tag && !failure_->tag)) failure_ = {{entry.status, entry.vendor_err}, tag};
}

void DatagramQueue::repost() {
    unposted_ = 0;
    if (failure_) return;
    const auto length = static_cast<std::uint32_t>(sizes_.packet + sizeof(ibv_grh));
    post_receive_chains(receives_, length, [&](ibv_recv_wr* chain, ibv_recv_wr** refused) {
        const int error = ibv_post_recv(queue_.handle.get(), chain, refused);
        if (error != 0) fail_to_post("receive buffers", port_.name(), error);
    });
}

}  // namespace godwit::ib
