#pragma once

#include "component/engine/outlet.hpp"

namespace godwit {

// A range of a user's buffer as contiguous memory that is ready for get and put: staged if the
// buffer is scattered, and registered as far as the transport's memory mode demands.
class View {
public:
    // Throws Error if the memory cannot be registered.
    View(const Route& route, const Buffer& buffer, std::size_t offset, std::size_t length,
         Access access);

    std::size_t offset() const { return offset_; }
    std::size_t length() const { return bytes_.size(); }
    bool covers(std::size_t offset, std::size_t length) const {
        return offset >= offset_ && offset + length <= offset_ + bytes_.size();
    }

    const Exposure& exposure() const { return exposure_; }

    // Between this view's bytes from the buffer offset `offset` on, and `remote`.
    Rma rma(std::size_t offset, std::size_t length, const RemoteMemory& remote) const {
        return {bytes_.subspan(offset - offset_, length), region_.get(), remote};
    }

    // Moves what arrived in the staging area into the user's buffer.
    void unstage(const Buffer& buffer) const {
        if (staging_) buffer.write(offset_, bytes_);
    }

private:
    std::size_t offset_;
    std::unique_ptr<std::byte[]> staging_;
    MutableBytes bytes_;
    std::unique_ptr<Region> region_;
    Exposure exposure_;
};

inline RemoteMemory operator+(RemoteMemory memory, std::size_t offset) {
    memory.address += offset;
    return memory;
}

enum class Step : std::uint8_t { waiting, finished, failed };

// One get or put of any length, in as many pieces and attempts as the channel needs.
class Mover {
public:
    enum class Verb : bool { get, put };

    explicit Mover(Verb verb) : verb_(verb) {}

    void start(const Rma& rma) { rest_ = rma; }
    // Gives finished or failed only when nothing is in flight. A failure is final.
    Step advance(Outlet& outlet);
    bool in_flight() const { return done_.pending != 0; }

private:
    Verb verb_;
    Rma rest_;
    Completion done_;
    bool denied_ = false;
};

}  // namespace godwit
