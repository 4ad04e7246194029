#pragma once

#include <gtest/gtest.h>

#include "tests/support/world.hpp"

namespace godwit::test {

// Sends one message from rank 0 to rank 1 and checks every byte.
inline testing::AssertionResult transfers(World& world, std::size_t size, std::size_t capacity,
                                          How sending = {}, How receiving = {}) {
    const TestSend& send = world[0].send(1, 5, size, sending);
    const TestReceive& receive = world[1].receive(0, 5, capacity, receiving);
    world.settle();
    const bool right = send.done && receive.got(send) && world.is_clean();
    if (right) {
        world[0].sends.pop_back();
        world[1].receives.pop_back();
    }
    return testing::AssertionResult(right) << size << " bytes into " << capacity;
}

}  // namespace godwit::test
