#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <type_traits>
#include <vector>

#include "base/error.hpp"

namespace godwit {

using Bytes = std::span<const std::byte>;
using MutableBytes = std::span<std::byte>;
using Blob = std::vector<std::byte>;

inline constexpr std::size_t KiB = 1024;
inline constexpr std::size_t MiB = 1024 * KiB;
inline constexpr std::size_t cache_line = 64;

constexpr std::size_t round_up(std::size_t value, std::size_t unit) {
    return (value + unit - 1) / unit * unit;
}

template <class T>
    requires std::is_trivially_copyable_v<T>
Bytes bytes_of(const T& value) {
    return std::as_bytes(std::span(&value, 1));
}

// For an address that travelled as a number.
inline std::byte* pointer_at(std::uint64_t address) {
    return std::bit_cast<std::byte*>(static_cast<std::uintptr_t>(address));
}

// Removes `count` bytes from the front of data that came from a peer, or fails if it is too short.
inline Bytes take_bytes(Bytes& input, std::size_t count) {
    if (input.size() < count) [[unlikely]] {
        fail("a peer sent a truncated packet or address; run the same Godwit build on every host");
    }
    const Bytes front = input.first(count);
    input = input.subspan(count);
    return front;
}

// The same for one value, which need not be aligned.
template <class T>
    requires std::is_trivially_copyable_v<T>
T take(Bytes& input) {
    T value;
    std::memcpy(&value, take_bytes(input, sizeof value).data(), sizeof value);
    return value;
}

}  // namespace godwit
