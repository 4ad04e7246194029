#include "tests/support/stream.hpp"

#include <algorithm>
#include <chrono>

#include "tests/support/random.hpp"
#include "tests/support/require.hpp"

namespace godwit::test {

std::optional<std::size_t> Stream::offer(Way way, Label label, Bytes payload) {
    if (way == Way::send) {
        return channel_.send(label, payload) ? std::optional(payload.size()) : std::nullopt;
    }
    if (way == Way::reserve) {
        const std::size_t most = std::max<std::size_t>(payload.size(), 1);
        const std::size_t least = std::min(most, 1 + attempts_ % min_packet);
        const MutableBytes room = channel_.reserve(least, most);
        if (room.empty()) return std::nullopt;
        require(room.size() >= least && room.size() <= most, "reserve(", least, ", ", most,
                ") gave ", room.size(), " bytes");
        payload = payload.first(std::min(payload.size(), room.size()));
        std::ranges::copy(payload, room.begin());
        channel_.commit(label, payload.size());
        return payload.size();
    }
    const bool crosses = way == Way::send_crossing;
    const std::size_t prefix =
        crosses ? 0 : std::min(payload.size(), std::size_t{attempts_} * 37 % min_packet);
    const Bytes rest = payload.subspan(prefix);
    Bytes unsent = rest;
    const bool sent = crosses ? channel_.send_crossing(label, unsent)
                              : channel_.send_part(label, payload.first(prefix), unsent);
    if (!sent) return std::nullopt;
    const std::size_t taken = rest.size() - unsent.size();
    require(taken <= rest.size() && (taken > 0 || rest.empty()), "send_part took ", taken, " of ",
            rest.size(), " bytes");
    return prefix + taken;
}

bool Stream::try_send(Way way, std::size_t size) {
    // Each attempt has its own label and bytes, so a refused one that arrives anyway is noticed.
    ++attempts_;
    const Label label{attempts_ * 0x9e3779b1U, static_cast<std::uint8_t>(attempts_ * 29)};
    const Bytes payload = pattern(attempts_ + 7919U * from_.id().rank, size);
    // The caller may reuse its buffer as soon as the call returns.
    Blob scratch = blob_of(payload);
    const auto sent = offer(way, label, scratch);
    std::ranges::fill(scratch, std::byte{0xdd});
    if (sent) expected_.emplace_back(label, payload.first(*sent));
    return sent.has_value();
}

void Stream::send(Way way, std::size_t size) {
    poll_until({&from_, &to_}, "a channel to stop being busy", [&] { return try_send(way, size); });
}

void Stream::flood(std::size_t size) {
    using Clock = std::chrono::steady_clock;
    const auto deadline = Clock::now() + std::chrono::milliseconds(300);
    unsigned refusals = 0;
    poll_until({&from_}, "a flood to end", [&] {
        refusals = try_send(Way::send_part, size) ? 0 : refusals + 1;
        return refusals > 100 || expected_.size() > 3000 || Clock::now() > deadline;
    });
}

void Stream::check() {
    std::deque<Packet>& arrived = to_.received_from(from_.id());
    for (std::size_t index = 0; index < std::min(arrived.size(), expected_.size()); ++index) {
        const auto& [label, payload] = expected_[index];
        const Packet& packet = arrived[index];
        require(packet.label.word == label.word && packet.label.kind == label.kind, "packet ",
                index, " has the wrong label: one was lost, repeated or overtaken");
        require(same_bytes(packet.payload, payload), "packet ", index, " was sent with ",
                payload.size(), " bytes and arrived changed, with ", packet.payload.size());
    }
    require(arrived.size() == expected_.size(), expected_.size(), " packets were accepted and ",
            arrived.size(), " arrived");
    arrived.clear();
    expected_.clear();
}

void Stream::finish() {
    poll_until({&from_, &to_}, "accepted packets to arrive", [&] { return has_arrived(); });
    check();
}

}  // namespace godwit::test
