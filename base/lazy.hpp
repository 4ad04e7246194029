#pragma once

#include <memory>

namespace godwit {

// An object that takes no memory until it is first needed.
template <class T>
class Lazy {
public:
    template <class... Arguments>
    T& get(Arguments&... arguments) {
        if (!object_) [[unlikely]]
            object_ = std::make_unique<T>(arguments...);
        return *object_;
    }
    const T* if_made() const { return object_.get(); }
    void reset() { object_.reset(); }

private:
    std::unique_ptr<T> object_;
};

}  // namespace godwit
