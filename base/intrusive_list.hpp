#pragma once

#include "base/handles.hpp"

namespace godwit {

// Derive from Link<Tag> once for each list that an object can be in at the same time.
template <class Tag = void>
struct Link {
    Link* previous = nullptr;
    Link* next = nullptr;

    void insert_before(Link& position) {
        previous = position.previous;
        next = &position;
        previous->next = this;
        position.previous = this;
    }
    void unlink() {
        previous->next = next;
        next->previous = previous;
    }
};

// A queue that owns nothing and never allocates.
template <class T, class Tag = void>
class IntrusiveList : Pinned {
public:
    IntrusiveList() { end_.previous = end_.next = &end_; }

    bool empty() const { return end_.next == &end_; }
    T& front() const { return static_cast<T&>(*end_.next); }
    void push_back(T& item) { link(item).insert_before(end_); }
    static void erase(T& item) { link(item).unlink(); }
    T& pop_front() {
        T& item = front();
        erase(item);
        return item;
    }

    // These give null past either end.
    T* first() const { return item_at(end_.next); }
    T* before(T& item) const { return item_at(link(item).previous); }
    T* after(T& item) const { return item_at(link(item).next); }

    // `visit` may erase the item that it is given.
    template <class Visit>
    void for_each(Visit visit) const {
        for (T *item = first(), *next = nullptr; item != nullptr; item = next) {
            next = after(*item);
            visit(*item);
        }
    }

private:
    static Link<Tag>& link(T& item) { return item; }
    T* item_at(Link<Tag>* at) const { return at == &end_ ? nullptr : static_cast<T*>(at); }

    Link<Tag> end_;
};

}  // namespace godwit
