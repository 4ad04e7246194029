#pragma once

#include <cstdint>
#include <initializer_list>

#include "base/bytes.hpp"

namespace godwit::test {

// SplitMix64. The standard distributions differ between libraries, and a seed must replay anywhere.
class Random {
public:
    explicit Random(std::uint64_t seed) : state_(seed) {}

    std::uint64_t next();
    // Both ends are included.
    std::size_t between(std::size_t least, std::size_t most);
    std::size_t below(std::size_t bound) { return between(0, bound - 1); }
    bool percent(unsigned chance) { return below(100) < chance; }
    template <class T>
    T one_of(std::initializer_list<T> choices) {
        return choices.begin()[below(choices.size())];
    }

private:
    std::uint64_t state_;
};

inline constexpr std::size_t longest_pattern = 2 * MiB;

// Noise that depends on `id` and lives as long as the program.
Bytes pattern(std::uint64_t id, std::size_t size);

inline Blob blob_of(Bytes bytes) { return {std::from_range, bytes}; }
bool same_bytes(Bytes left, Bytes right);

}  // namespace godwit::test
