#pragma once

#include <array>
#include <cstddef>

#include "base/handles.hpp"

namespace godwit {

// Keeps up to Capacity used objects, still constructed, so that steady traffic allocates nothing
// and a burst leaves little behind.
template <class T, std::size_t Capacity>
class Recycler : Pinned {
public:
    Recycler() = default;
    ~Recycler() {
        while (count_ > 0) delete spare_[--count_];
    }

    T& take() { return count_ > 0 ? *spare_[--count_] : make(); }

    void give(T& object) {
        if (count_ < Capacity) [[likely]] {
            spare_[count_++] = &object;
        } else {
            discard(object);
        }
    }

private:
    [[gnu::noinline]] static T& make() { return *new T; }
    [[gnu::noinline]] static void discard(T& object) { delete &object; }

    std::size_t count_ = 0;
    std::array<T*, Capacity> spare_;
};

}  // namespace godwit
