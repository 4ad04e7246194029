#pragma once

#include <cstddef>
#include <cstdint>

namespace godwit::test {

void fuzz_packets(const std::uint8_t* data, std::size_t size);

}  // namespace godwit::test
