#include "tests/fuzz/damage.hpp"

#include <algorithm>

namespace godwit::test {
namespace {

using Edit = Damage::Edit;

void change_field(Blob& packet, const Edit& edit) {
    const std::size_t offset = edit.offset % packet.size();
    const std::size_t width =
        std::min<std::size_t>(edit.how == Edit::set_byte ? 1 : 8, packet.size() - offset);
    std::uint64_t number = 0;
    if (edit.how == Edit::add) std::memcpy(&number, &packet[offset], width);
    number += static_cast<std::uint64_t>(std::int64_t{edit.amount});
    std::memcpy(&packet[offset], &number, width);
}

}  // namespace

Damage::Damage(Bytes input) {
    if (!input.empty()) variant_ = take<std::uint8_t>(input);
    while (input.size() >= sizeof(Edit)) edits_.push_back(take<Edit>(input));
    for (Edit& edit : edits_) edit.how %= Edit::count;
}

std::vector<Blob> Damage::copies(Bytes packet, std::size_t header_bytes) {
    std::vector<Blob> arriving{{std::from_range, packet}};
    for (const Edit& edit : edits_) {
        if (edit.packet != header_bytes_.size()) continue;
        Blob& last = arriving.back();
        switch (edit.how) {
            case Edit::cut: last.resize(std::min<std::size_t>(last.size(), edit.offset)); break;
            case Edit::grow: last.resize(last.size() + edit.offset); break;
            case Edit::repeat: arriving.push_back(Blob(last)); break;
            default:
                if (!last.empty()) change_field(last, edit);
        }
    }
    header_bytes_.push_back(std::min<std::size_t>({header_bytes, packet.size(), UINT8_MAX}));
    // With no spare capacity, AddressSanitizer notices a read past the end.
    for (Blob& copy : arriving) copy = Blob(copy);
    return arriving;
}

std::vector<Blob> Damage::seeds(std::size_t field_bytes) const {
    std::vector<Blob> inputs{{std::byte{variant_}}};
    for (std::size_t packet = 0; packet < std::min<std::size_t>(header_bytes_.size(), 256);
         ++packet) {
        const auto seed = [&](Edit::How how, std::size_t offset, std::int8_t amount) {
            inputs.emplace_back(1, std::byte{variant_})
                .append_range(bytes_of(Edit{static_cast<std::uint8_t>(packet), how,
                                            static_cast<std::uint8_t>(offset), amount}));
        };
        const std::size_t length = header_bytes_[packet];
        if (length == 0) continue;
        seed(Edit::cut, 1, 0);
        seed(Edit::cut, length - 1, 0);
        seed(Edit::grow, 1, 0);
        seed(Edit::repeat, 0, 0);
        // Just past a bound on either side, far past it, and so far that a sum wraps.
        for (std::size_t offset = 0; offset < length; offset += field_bytes) {
            seed(Edit::add, offset, 1);
            seed(Edit::add, offset, -1);
            seed(Edit::set_byte, std::min(offset + field_bytes / 2, length - 1), 100);
            if (field_bytes > 1) seed(Edit::set_word, offset, -1);
        }
    }
    return inputs;
}

}  // namespace godwit::test
