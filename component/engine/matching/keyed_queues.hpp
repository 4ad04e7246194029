#pragma once

#include <bit>
#include <cstdint>
#include <vector>

#include "base/intrusive_list.hpp"

namespace godwit {

// One queue of items for each 64-bit key, in a hash table with linear probing. Each queue is a
// circle through the items' own links, so only the table's growth allocates.
template <class T, class LinkTag = void>
class KeyedQueues {
public:
    bool empty() const { return keys_ == 0; }

    T* front(std::uint64_t key) const {
        return empty() ? nullptr : static_cast<T*>(slots_[find(key)].front);
    }

    void push_back(std::uint64_t key, T& item) {
        if (keys_ * slots_per_key >= mask_) resize(std::max(min_slots, slots_.size() * 2));
        Node& node = item;
        Slot& slot = slots_[find(key)];
        if (slot.front != nullptr) return node.insert_before(*slot.front);
        node.previous = node.next = &node;
        slot = {key, &node};
        ++keys_;
    }

    void erase(std::uint64_t key, T& item) { erase_at(find(key), item); }

    // Gives null if the key has no item.
    T* pop_front(std::uint64_t key) {
        if (empty()) return nullptr;
        const std::size_t at = find(key);
        Node* const node = slots_[at].front;
        if (node != nullptr) erase_at(at, *node);
        return static_cast<T*>(node);
    }

    template <class Visit>
    void for_each(Visit visit) const {
        for (const Slot& slot : slots_) {
            for (Node* node = slot.front; node != nullptr;) {
                visit(static_cast<T&>(*node));
                node = node->next == slot.front ? nullptr : node->next;
            }
        }
    }

private:
    using Node = Link<LinkTag>;
    struct Slot {
        std::uint64_t key = 0;
        Node* front = nullptr;
    };

    static constexpr std::size_t slots_per_key = 2;
    static constexpr std::size_t min_slots = 32;
    static constexpr std::size_t max_idle_slots = std::size_t{1} << 16;

    // Each half of the key gets its own golden-ratio multiplier, which spreads a run of tags or of
    // ranks almost without collisions.
    std::size_t home(std::uint64_t key) const {
        return ((key >> 32) * 0x9e3779b97f4a7c15 + (key & 0xffffffff) * 0x6a09e667f3bcc909) >>
               shift_;
    }

    // The key's slot, or the free one where it would go.
    std::size_t find(std::uint64_t key) const {
        std::size_t at = home(key);
        while (slots_[at].front != nullptr && slots_[at].key != key) at = (at + 1) & mask_;
        return at;
    }

    void erase_at(std::size_t at, Node& node) {
        if (node.next == &node) return vacate(at);
        if (slots_[at].front == &node) slots_[at].front = node.next;
        node.unlink();
    }

    // Later slots of the same run move back, so that no search stops short at the hole.
    void vacate(std::size_t hole) {
        for (std::size_t at = (hole + 1) & mask_; slots_[at].front != nullptr;
             at = (at + 1) & mask_) {
            if (((at - home(slots_[at].key)) & mask_) >= ((at - hole) & mask_)) {
                slots_[hole] = slots_[at];
                hole = at;
            }
        }
        slots_[hole].front = nullptr;
        if (--keys_ == 0 && mask_ >= max_idle_slots) resize(min_slots);
    }

    [[gnu::noinline]] void resize(std::size_t count) {
        const std::vector<Slot> old = std::exchange(slots_, std::vector<Slot>(count));
        mask_ = count - 1;
        shift_ = std::countl_zero(mask_);
        for (const Slot& slot : old) {
            if (slot.front != nullptr) slots_[find(slot.key)] = slot;
        }
    }

    std::vector<Slot> slots_;
    std::size_t keys_ = 0;
    std::size_t mask_ = 0;
    int shift_ = 0;
};

// Both matching queues search this many entries in order before they start to index. Every entry
// is indexed at most once for each kind of search, so the cost of a match does not grow with depth.
inline constexpr unsigned unindexed_steps = 8;

}  // namespace godwit
