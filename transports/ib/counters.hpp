#pragma once

#include <cstdint>

#include "transports/registry.hpp"

namespace godwit::ib {

inline constexpr CounterInfo doorbells_counter{
    "doorbells", "Times that an adapter was told of new send requests"};
inline constexpr CounterInfo completions_counter{
    "completions", "Send and receive completions taken from adapters"};
inline constexpr CounterInfo retransmissions_counter{
    "retransmissions", "Datagrams sent again because they seemed lost"};

// Of one transport.
struct Counters {
    std::uint64_t doorbells = 0;
    std::uint64_t completions = 0;
    std::uint64_t retransmissions = 0;

    std::uint64_t value(std::string_view name) const {
        if (name == doorbells_counter.name) return doorbells;
        if (name == completions_counter.name) return completions;
        return name == retransmissions_counter.name ? retransmissions : 0;
    }
};

}  // namespace godwit::ib
