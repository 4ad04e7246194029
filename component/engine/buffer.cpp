#include "component/engine/buffer.hpp"

namespace godwit {

void Buffer::fill_from(const Buffer& source) const {
    const std::size_t length = std::min(size, source.size);
    if (contiguous() && source.contiguous()) return copy_within(data, source.data, length);
    if (contiguous()) return source.read(0, {data, length});
    if (source.contiguous()) return write(0, {source.data, length});
    std::array<std::byte, 8 * KiB> stage;
    for (std::size_t offset = 0; offset < length; offset += stage.size()) {
        const MutableBytes part(stage.data(), std::min(stage.size(), length - offset));
        source.read(offset, part);
        write(offset, part);
    }
}

}  // namespace godwit
