#pragma once

#include <atomic>
#include <cstdint>
#include <deque>

#include "base/handles.hpp"
#include "transports/ib/verbs.hpp"

namespace godwit::ib {

// Memory of our own that one protection domain knows.
class PinnedMemory : Pinned {
public:
    PinnedMemory(ibv_pd& domain, std::size_t bytes, unsigned access = IBV_ACCESS_LOCAL_WRITE);

    std::byte* data() const { return mapping_.get(); }
    std::uint32_t local_key() const { return registration_->lkey; }
    std::uint32_t remote_key() const { return registration_->rkey; }

private:
    Mapping mapping_;
    RegistrationHandle registration_;
};

// The locked memory that a rank may spend on buffers that it could do without.
class LockedBudget : Pinned {
public:
    explicit LockedBudget(std::size_t bytes) : left_(bytes) {}

    bool spend(std::size_t bytes);
    void refund(std::size_t bytes) { left_ += bytes; }

private:
    std::atomic<std::size_t> left_;
};

struct Buffer {
    std::byte* data = nullptr;
    std::uint32_t key = 0;
    Buffer* next = nullptr;  // in a BufferStack
};

class BufferStack {
public:
    Buffer* top() const { return top_; }
    void push(Buffer& buffer) {
        buffer.next = top_;
        top_ = &buffer;
    }
    // Null if the stack is empty.
    Buffer* pop() { return top_ == nullptr ? nullptr : std::exchange(top_, top_->next); }

private:
    Buffer* top_ = nullptr;
};

// Registered buffers of one size. It starts empty and never shrinks.
class BufferPool : Pinned, public BufferStack {
public:
    BufferPool(ibv_pd& domain, LockedBudget& budget, std::size_t buffer_bytes)
        : domain_(domain), budget_(budget), buffer_bytes_(buffer_bytes) {}

    // Counts those that are in use too.
    std::size_t size() const { return buffers_.size(); }

    // Adds buffers that the transport cannot do without, or fails.
    void add(std::size_t count);
    // Grows towards `total` as far as locked memory allows. False if it could add none.
    bool grow_to(std::size_t total);

private:
    ibv_pd& domain_;
    LockedBudget& budget_;
    std::size_t buffer_bytes_;
    bool refused_ = false;  // by the kernel; asking again for each packet would be slow
    std::deque<PinnedMemory> chunks_;
    std::deque<Buffer> buffers_;
};

}  // namespace godwit::ib
