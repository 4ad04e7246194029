// The adapter's view of verbs objects. Addresses are in the owning process. An object holds a
// shared_ptr to each that it depends on, which makes destroying that one fail as in the kernel.
#pragma once

#include <infiniband/mlx5dv.h>
#include <rdma/mlx5-abi.h>

#include <array>
#include <chrono>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "base/bytes.hpp"
#include "base/handles.hpp"
#include "tests/support/mlx5_model/protocol.hpp"

namespace godwit::mlx5_model {

using Clock = std::chrono::steady_clock;
using Address = std::uint64_t;
using Syndrome = std::uint8_t;  // MLX5_CQE_SYNDROME_*, or 0 for success

inline constexpr std::size_t block_bytes = MLX5_SEND_WQE_BB;
inline constexpr std::size_t unit_bytes = 16;
inline constexpr std::size_t max_request_bytes = 1024;
inline constexpr std::size_t half_register_bytes = 256;
inline constexpr std::size_t mtu_bytes = 4096;
inline constexpr std::size_t max_message_bytes = 1024 * MiB;

// A work request, copied out of its ring.
using RequestBytes = std::array<std::byte, max_request_bytes>;

inline std::size_t page_offset(mlx5_ib_mmap_cmd kind) {
    return kind * pages_of_a_kind * getpagesize();
}

struct Context;

// A pipe from which a process reads events. Each event starts with the address of its object.
class EventPipe {
public:
    EventPipe() = default;
    EventPipe(FileDescriptor pipe, std::size_t event_bytes)
        : pipe_(std::move(pipe)), event_bytes_(event_bytes) {}

    void push(Bytes event);
    // Takes back the object's unread events. Gives the number read, for whose acknowledgement
    // libibverbs waits.
    std::uint32_t forget(std::uint64_t object);

private:
    FileDescriptor pipe_;
    std::size_t event_bytes_ = 0;
    std::map<std::uint64_t, std::uint32_t> written_;
};

struct Domain {};

struct Registration {
    std::shared_ptr<Domain> domain;
    Address start = 0;
    Address alias = 0;  // what requests call `start`
    std::uint64_t length = 0;
    std::uint32_t access = 0;
};

struct CompletionQueue {
    static constexpr std::uint32_t never_armed = UINT32_MAX;

    std::uint64_t user_handle = 0;
    Address ring = 0;
    Address record = 0;
    std::uint32_t entries = 0;
    std::uint32_t stride = 0;
    std::shared_ptr<EventPipe> channel;

    std::uint32_t produced = 0;
    std::uint32_t consumed = 0;   // as last read from the record
    std::uint32_t solicited = 0;  // `produced` after the last solicited or failed entry
    std::uint32_t arming = never_armed;
    bool armed = false;
};

// A shared receive queue, which is a linked list, or a queue pair's own, which is a plain ring.
struct ReceiveQueue {
    std::uint64_t user_handle = 0;
    std::shared_ptr<Domain> domain;
    Address ring = 0;
    Address record = 0;
    std::uint32_t entries = 0;
    std::uint32_t stride = 0;
    bool shared = false;
    std::uint32_t limit = 0;

    std::uint16_t posted = 0;  // as last read from the record
    std::uint16_t taken = 0;
    std::uint16_t next = 0;
};

struct Completion {
    std::array<std::byte, 64> payload{};  // the first half of a 128-byte entry
    mlx5_cqe64 entry{};
    std::uint16_t frees_up_to = 0;  // in the send ring
    Clock::time_point due;
};

enum class Kind : std::uint8_t { rc, ud, dci, dct };

struct Path {
    std::uint16_t lid = 0;
    std::optional<std::array<std::uint8_t, 16>> gid;
};

struct QueuePair {
    Context* context = nullptr;
    Kind kind = Kind::rc;
    std::uint32_t number = 0;
    std::uint64_t user_handle = 0;
    std::uint32_t user_index = 0;
    std::shared_ptr<Domain> domain;
    std::shared_ptr<CompletionQueue> send_cq;
    std::shared_ptr<CompletionQueue> receive_cq;
    std::shared_ptr<ReceiveQueue> receives;
    Address ring = 0;
    Address record = 0;
    std::uint32_t blocks = 0;
    bool scatters = false;  // short packets may arrive inside their completion
    bool direct = false;    // in a thread domain
    std::uint64_t dc_key = 0;

    ibv_qp_state state = IBV_QPS_RESET;
    ib_uverbs_modify_qp attributes{};  // psns advance with each request

    // Block indices, in this order.
    std::uint16_t freed = 0;
    std::uint16_t executed = 0;
    std::uint16_t rung = 0;

    Clock::time_point next_attempt;
    unsigned timeouts = 0;
    unsigned refusals = 0;
    std::deque<Completion> late_sends;
    std::deque<Completion> late_receives;
};

// A BlueFlame register: two halves that software writes in turn.
struct Register {
    using Words = std::array<std::uint64_t, half_register_bytes / 8>;
    struct Half {
        Words seen{};        // at the last doorbell
        Words announced{};   // that doorbell's request, whose copy may have been under way
        bool known = false;  // unless doorbells went by unseen
    };
    struct Doorbell {
        std::uint64_t word = 0;
        unsigned half = 0;
        Clock::time_point since;
    };

    std::vector<QueuePair*> users;
    std::array<Half, 2> halves;
    std::optional<Doorbell> incomplete;
};

template <class T>
using Table = std::map<std::uint32_t, std::shared_ptr<T>>;

// A run of bytes in a process.
struct Piece {
    Address address = 0;
    std::size_t length = 0;
};

// One open device in one process.
struct Context : Pinned {
    FileDescriptor socket;
    pid_t process = 0;
    Envelope origin;
    bool gone = false;
    bool blueflame = true;
    bool devx = false;
    EventPipe async_events;
    Mapping doorbell_pages;

    Table<EventPipe> channels;  // by the process's descriptor
    Table<Domain> domains;
    Table<Registration> registrations;
    Table<CompletionQueue> completion_queues;
    Table<ReceiveQueue> shared_queues;
    Table<QueuePair> queue_pairs;
    std::map<std::size_t, Register> registers;  // by offset in the doorbell pages

    // False if the memory is not mapped so, or the process has ended.
    bool read(Address from, MutableBytes to);
    bool write(Address to, Bytes from);
    // Rings and records outlive their objects, so there a failure means that the process is gone.
    void read_ring(Address from, MutableBytes to) { gone |= !read(from, to); }
    void write_ring(Address to, Bytes from) { gone |= !write(to, from); }
    std::uint32_t read_record(Address record, unsigned word);

    // Where a key lets `domain` find these bytes, with all the IBV_ACCESS flags in `access`.
    std::optional<Piece> translate(const Domain* domain, std::uint32_t key, Piece bytes,
                                   std::uint32_t access) const;
    // Takes over the process's descriptor `fd`.
    FileDescriptor share(int fd) const;
    void raise(ibv_event_type event, std::uint64_t element) {
        async_events.push(bytes_of(ib_uverbs_async_event_desc{element, event, 0}));
    }
};

}  // namespace godwit::mlx5_model
