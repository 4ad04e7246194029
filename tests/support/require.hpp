#pragma once

#include <stdexcept>

#include "base/error.hpp"

namespace godwit::test {

// For support code, which also runs without GoogleTest. Nothing in Godwit catches this exception.
template <class... Parts>
void require(bool kept, const Parts&... problem) {
    if (!kept) throw std::logic_error(concat(problem...));
}

}  // namespace godwit::test
