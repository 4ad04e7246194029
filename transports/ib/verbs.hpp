#pragma once

#include <infiniband/verbs.h>

#include <memory>
#include <string_view>

#include "base/bytes.hpp"

namespace godwit::ib {

template <auto destroy>
struct Release {
    void operator()(auto* object) const { destroy(object); }
};

using ContextHandle = std::unique_ptr<ibv_context, Release<ibv_close_device>>;
using DomainHandle = std::unique_ptr<ibv_pd, Release<ibv_dealloc_pd>>;
using EventChannelHandle = std::unique_ptr<ibv_comp_channel, Release<ibv_destroy_comp_channel>>;
using RegistrationHandle = std::unique_ptr<ibv_mr, Release<ibv_dereg_mr>>;
using CompletionQueueHandle = std::unique_ptr<ibv_cq, Release<ibv_destroy_cq>>;
using SharedQueueHandle = std::unique_ptr<ibv_srq, Release<ibv_destroy_srq>>;
using QueuePairHandle = std::unique_ptr<ibv_qp, Release<ibv_destroy_qp>>;
using AddressHandle = std::unique_ptr<ibv_ah, Release<ibv_destroy_ah>>;

// Enough for every transport's first queues and buffers on one port, and for a few connections.
inline constexpr std::size_t least_locked_memory = 2 * MiB;

// Fails with "cannot ACTION on DEVICE: ...", and names ulimit -l if that is the likely cause.
[[noreturn]] void fail_verbs(std::string_view action, std::string_view device, int error);

// Here ENOMEM means a full queue, and says nothing about memory.
[[noreturn]] void fail_to_post(std::string_view what, std::string_view device, int error);

// For the calls that give null and set errno.
template <class T>
T* created(T* object, std::string_view action, std::string_view device) {
    if (object == nullptr) fail_verbs(action, device, errno);
    return object;
}

// For the calls that give an errno value.
inline void check_verbs(int error, std::string_view action, std::string_view device) {
    if (error != 0) [[unlikely]] {
        fail_verbs(action, device, error);
    }
}

// ulimit -l in bytes; the largest value if it is unlimited.
std::size_t locked_memory_limit();

}  // namespace godwit::ib
