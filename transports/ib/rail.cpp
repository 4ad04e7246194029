#include "transports/ib/rail.hpp"

#include "transports/ib/connector.hpp"

namespace godwit::ib {
namespace {

constexpr int most_completions = 2047;  // drivers add one entry and round up to a power of two
constexpr int most_receives = 1000;
constexpr std::size_t first_receives = 16;
constexpr std::size_t receives_per_peer = 16;
constexpr std::size_t most_send_buffers = 512;

}  // namespace

std::uint32_t Rail::completion_entries(const Device& device) {
    return static_cast<std::uint32_t>(std::min(most_completions, device.limits().max_cqe));
}

Rail::Rail(Device& device, Counters& counters, CompletionQueueHandle completions)
    : device_(device),
      counters_(counters),
      max_receives_(static_cast<std::size_t>(
          std::min({most_receives, device.limits().max_srq_wr, device.limits().max_cqe / 2}))),
      receive_buffers_(device.domain(), device.budget(), rail_buffer_bytes),
      send_buffers_(device.domain(), device.budget(), rail_buffer_bytes),
      completions_(completions ? std::move(completions)
                               : device.create_completion_queue(completion_entries(device))) {
    ibv_srq_init_attr wanted{
        .attr{.max_wr = static_cast<std::uint32_t>(max_receives_), .max_sge = 1}};
    receive_queue_.reset(created(ibv_create_srq(&device.domain(), &wanted),
                                 "create a shared receive queue", device.name()));
}

std::size_t Rail::max_queue_pairs() const {
    // Half is kept for the unsignalled requests that are flushed when a peer has left.
    const std::size_t for_sends = (completion_entries(device_) - max_receives_) / 2;
    return std::max<std::size_t>(for_sends / SendCredits::max_groups, 1);
}

ibv_qp* Rail::create(ibv_qp_init_attr& wanted) { return ibv_create_qp(&device_.domain(), &wanted); }

QueuePair Rail::create_reliable(const Port& port) {
    return create_queue_pair(port,
                             {.send_cq = completions_.get(),
                              .recv_cq = completions_.get(),
                              .srq = receive_queue_.get(),
                              .cap{.max_send_wr = send_queue_depth},
                              .qp_type = IBV_QPT_RC},
                             [this](ibv_qp_init_attr& wanted) { return create(wanted); });
}

std::uint32_t Rail::target(const Lane& lane, std::uint64_t /*key*/) { return lane.queue.number(); }

void Rail::start() {
    receive_buffers_.add(std::min(first_receives, max_receives_));
    post_new_receives();
}

void Rail::provide_for(std::size_t peers) {
    // One peer never finds the queue empty. Many at once may, and then their adapters try again.
    const std::size_t wanted = PacketCredits::window + 32 + peers * receives_per_peer;
    if (receive_buffers_.grow_to(std::min(wanted, max_receives_))) post_new_receives();
}

void Rail::post_new_receives() {
    repost_batch_ = std::clamp<std::size_t>(receive_buffers_.size() / 4, 1, 32);
    post_receives(receive_buffers_);
}

void Rail::grow_send_buffers() {
    send_buffers_.grow_to(std::clamp<std::size_t>(2 * send_buffers_.size(), 16, most_send_buffers));
}

}  // namespace godwit::ib
