#pragma once

#include <cstdint>

// The stand-in GPU sees the host's memory at addresses that no processor can reach, so whatever
// takes a device buffer for host memory crashes.
inline constexpr std::uintptr_t device_bit = std::uintptr_t{1} << 54;

inline bool is_on_device(const void* address) {
    return (reinterpret_cast<std::uintptr_t>(address) & device_bit) != 0;
}

inline void* seen_from(bool device, const void* address) {
    const std::uintptr_t plain = reinterpret_cast<std::uintptr_t>(address) & ~device_bit;
    return reinterpret_cast<void*>(device ? plain | device_bit : plain);
}
