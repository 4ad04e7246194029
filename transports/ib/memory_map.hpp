#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

#include "base/bytes.hpp"

namespace godwit::ib {

// From `start` up to, but without, `end`.
struct AddressRange {
    std::uintptr_t start = 0;
    std::uintptr_t end = 0;

    static AddressRange of(Bytes memory) {
        const auto first = reinterpret_cast<std::uintptr_t>(memory.data());
        return {first, first + memory.size()};
    }
    std::size_t size() const { return end - start; }
    bool contains(AddressRange other) const { return start <= other.start && other.end <= end; }
    // Widened to whole pages.
    AddressRange pages() const;
};

inline constexpr AddressRange all_addresses{0, std::numeric_limits<std::uintptr_t>::max()};

struct MappedArea {
    AddressRange range;
    // Only such pages stay put until this process itself gives them up. Whoever can truncate a
    // file or shared segment can replace its pages, even in a private mapping.
    bool private_anonymous = false;
};

// This process's mappings that overlap `range`, whole and in order; none if /proc is hidden.
std::vector<MappedArea> mapped_areas(AddressRange range);

}  // namespace godwit::ib
