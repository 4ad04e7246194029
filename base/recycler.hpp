#pragma once

#include <cstddef>

#include "base/handles.hpp"

namespace godwit {

struct Recyclable {
    Recyclable* next_spare = nullptr;
};

// Keeps up to Capacity used objects, still constructed, so that steady traffic allocates nothing
// and a burst leaves little behind. T derives from Recyclable.
template <class T, std::size_t Capacity>
class Recycler : Pinned {
public:
    Recycler() = default;
    ~Recycler() {
        while (has_spare()) delete &take_spare();
    }

    T& take() { return has_spare() ? take_spare() : make(); }
    void give(T& object) { has_room() ? keep(object) : discard(object); }

    // The halves of those two that call nothing.
    bool has_spare() const { return spares_ != nullptr; }
    T& take_spare() {
        Recyclable* const spare = spares_;
        spares_ = spare->next_spare;
        --count_;
        return static_cast<T&>(*spare);
    }
    bool has_room() const { return count_ < Capacity; }
    void keep(T& object) {
        ++count_;
        object.next_spare = std::exchange(spares_, &object);
    }

private:
    [[gnu::noinline]] static T& make() { return *new T; }
    [[gnu::noinline]] static void discard(T& object) { delete &object; }

    Recyclable* spares_ = nullptr;
    std::size_t count_ = 0;
};

}  // namespace godwit
