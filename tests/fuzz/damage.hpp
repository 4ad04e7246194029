#pragma once

#include <vector>

#include "base/bytes.hpp"

namespace godwit::test {

// A target acts out an honest conversation, and passes each packet through this. The fuzzer's input
// is one byte that picks a variant of the conversation, and then edits to its packets. So every
// input gets past the checks that random bytes would fail, and reaches the state that a packet
// meets.
class Damage {
public:
    struct Edit {
        enum How : std::uint8_t { add, set_byte, set_word, cut, grow, repeat, count };

        std::uint8_t packet;  // in the order in which they are passed
        std::uint8_t how;
        std::uint8_t offset;  // `add` and `set_word` take the 8 bytes from there as a number
        std::int8_t amount;
    };

    explicit Damage(Bytes input);

    unsigned variant() const { return variant_; }
    bool any() const { return !edits_.empty(); }

    // What arrives in the packet's place. Seeds try each field in its first `header_bytes`.
    std::vector<Blob> copies(Bytes packet, std::size_t header_bytes);
    Blob operator()(Bytes packet) { return copies(packet, packet.size()).front(); }
    // For something whose length a peer cannot change.
    template <class T>
    T value(T honest) {
        Blob bytes = (*this)(bytes_of(honest));
        bytes.resize(sizeof honest);
        Bytes damaged = bytes;
        return take<T>(damaged);
    }

    // After an honest run: inputs that each make one telling edit, to fields of this width.
    std::vector<Blob> seeds(std::size_t field_bytes) const;

private:
    std::uint8_t variant_ = 0;
    std::vector<Edit> edits_;
    std::vector<std::size_t> header_bytes_;  // of each packet so far
};

}  // namespace godwit::test
