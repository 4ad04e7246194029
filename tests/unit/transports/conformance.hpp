#pragma once

#include <gtest/gtest.h>

#include "tests/support/fake_transport.hpp"
#include "tests/support/stream.hpp"

namespace godwit::test {

// A registered transport, or a fake one, which proves that the fake keeps the contract too.
struct Subject {
    std::string name;
    const TransportInfo* registered = nullptr;
    FakeOptions fake;

    friend std::ostream& operator<<(std::ostream& out, const Subject& subject) {
        return out << subject.name;
    }
};

// Opens the transport for hosts `a` and `b`, which are one host if the transport is a loopback.
class Conformance : public testing::TestWithParam<Subject> {
protected:
    void SetUp() override;
    void TearDown() override;

    TestHost& add_host(std::uint32_t job = 0);
    // Replaces `a` and `b`.
    void open_pair(const MemoryMode& offer);
    bool is_loopback() const { return a == b; }

    FakeNetwork network{GetParam().fake};
    TransportInfo info = GetParam().registered != nullptr ? *GetParam().registered : network.info();
    Parameters parameters = parameters_from_environment(info);
    MemoryMode offered = every_demand;
    std::vector<std::unique_ptr<TestHost>> hosts;
    TestHost* a = nullptr;
    TestHost* b = nullptr;
};

}  // namespace godwit::test
