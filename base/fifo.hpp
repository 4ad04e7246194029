#pragma once

#include <cstddef>
#include <vector>

namespace godwit {

// A queue of values that, unlike std::deque, costs nothing until it is used and stops allocating
// once it has grown.
template <class T>
class Fifo {
public:
    bool empty() const { return items_.empty(); }
    std::size_t size() const { return items_.size() - popped_; }
    T& front() { return items_[popped_]; }
    T& back() { return items_.back(); }
    T& emplace_back() { return items_.emplace_back(); }
    void push_back(const T& item) { items_.push_back(item); }

    void pop_front() {
        if (++popped_ * 2 < items_.size()) return;
        items_.erase(items_.begin(), items_.begin() + static_cast<std::ptrdiff_t>(popped_));
        popped_ = 0;
        if (items_.empty() && items_.capacity() > kept_capacity) items_.shrink_to_fit();
    }

private:
    static constexpr std::size_t kept_capacity = 128;

    std::vector<T> items_;
    std::size_t popped_ = 0;
};

}  // namespace godwit
