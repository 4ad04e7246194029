#pragma once

#include "tests/support/test_host.hpp"

namespace godwit::test {

enum class Way : std::uint8_t { send, reserve, send_part, send_crossing };

// Numbered packets from one host to another, and a record of what must therefore arrive. Throws
// std::logic_error when the transport breaks a promise.
class Stream {
public:
    Stream(TestHost& from, TestHost& to) : from_(from), to_(to), channel_(from.channel(to)) {}

    Channel& channel() { return channel_; }
    std::size_t max_packet() const { return channel_.capabilities().max_packet; }
    std::size_t unchecked() const { return expected_.size(); }

    // One packet of `size` bytes, or of fewer where the way allows that; false if busy.
    bool try_send(Way way, std::size_t size);
    // Polls both ends until the packet is accepted.
    void send(Way way, std::size_t size);
    // Sends with only the sender polling, until the channel stays busy or plenty is under way.
    void flood(std::size_t size);

    bool has_arrived() { return to_.received_from(from_.id()).size() >= expected_.size(); }
    // Compares what has arrived with what was accepted, and forgets both.
    void check();
    // Polls both ends until all has arrived, then checks.
    void finish();

private:
    std::optional<std::size_t> offer(Way way, Label label, Bytes payload);

    TestHost& from_;
    TestHost& to_;
    Channel& channel_;
    std::uint32_t attempts_ = 0;
    std::vector<std::pair<Label, Bytes>> expected_;
};

}  // namespace godwit::test
