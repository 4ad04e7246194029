#pragma once

#include <cstddef>

namespace godwit::test {

// False under a sanitizer, which brings its own allocator.
bool heap_is_observable();
// With the allocator's own headers.
std::size_t heap_bytes();
// By this thread, through operator new.
std::size_t allocations_so_far();

}  // namespace godwit::test
