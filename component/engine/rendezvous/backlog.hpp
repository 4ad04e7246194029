#pragma once

#include <cstddef>

#include "base/handles.hpp"

namespace godwit {

// The bytes of all the long messages that this rank is receiving by copy.
class Backlog {
public:
    // Counts one buffer for as long as it lives. One that comes twice in a row counts once.
    class Entry : Pinned {
    public:
        Entry(Backlog& backlog, const std::byte* data, std::size_t bytes)
            : backlog_(backlog), data_(data), bytes_(backlog.latest_ == data ? 0 : bytes) {
            backlog_.latest_ = data;
            backlog_.bytes_ += bytes_;
        }
        ~Entry() {
            backlog_.bytes_ -= bytes_;
            if (bytes_ != 0 && backlog_.latest_ == data_) backlog_.latest_ = nullptr;
        }

    private:
        Backlog& backlog_;
        const std::byte* data_;
        std::size_t bytes_;
    };

    std::size_t bytes() const { return bytes_; }

private:
    std::size_t bytes_ = 0;
    const std::byte* latest_ = nullptr;
};

}  // namespace godwit
