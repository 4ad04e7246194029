#include "component/ompi/convertor_packer.hpp"

namespace godwit::ompi {

ConvertorPacker::ConvertorPacker(const TypedBuffer& buffer) : buffer_(buffer), type_(buffer.type) {
    OBJ_CONSTRUCT(&convertor_, opal_convertor_t);
}

ConvertorPacker::~ConvertorPacker() { OBJ_DESTRUCT(&convertor_); }

void ConvertorPacker::restart(bool packs) {
    opal_convertor_cleanup(&convertor_);
    packs_ = packs;
    position_ = 0;
    carried_ = {};
}

std::size_t ConvertorPacker::convert(MutableBytes out) {
    iovec range{out.data(), out.size()};
    std::uint32_t ranges = 1;
    std::size_t packed = out.size();
    if (opal_convertor_pack(&convertor_, &range, &ranges, &packed) < 0)
        fail("cannot pack a datatype");
    return packed;
}

Bytes ConvertorPacker::take_carried(std::size_t most) {
    if (carried_.empty()) carried_ = std::span(carry_).first(convert(carry_));
    if (carried_.empty()) fail("cannot pack a datatype: it ends before its size");
    const Bytes taken = take_bytes(carried_, std::min(most, carried_.size()));
    position_ += taken.size();
    return taken;
}

void ConvertorPacker::pack(std::size_t offset, MutableBytes out) {
    if (!packs_ || offset < position_) {
        restart(true);
        opal_convertor_copy_and_prepare_for_send(ompi_mpi_local_convertor, &buffer_.type->super,
                                                 buffer_.count, buffer_.address,
                                                 buffer_.convertor_flags(), &convertor_);
    }
    while (position_ < offset) take_carried(offset - position_);
    while (!out.empty()) {
        std::size_t packed = carried_.empty() ? convert(out) : 0;
        position_ += packed;
        if (packed == 0) {
            const Bytes carried = take_carried(out.size());
            packed = carried.size();
            copy_bytes(out.data(), carried.data(), packed);
        }
        out = out.subspan(packed);
    }
}

void ConvertorPacker::unpack(std::size_t offset, Bytes in) {
    if (offset == 0) {
        restart(false);
        opal_convertor_copy_and_prepare_for_recv(ompi_mpi_local_convertor, &buffer_.type->super,
                                                 buffer_.count, buffer_.address,
                                                 buffer_.convertor_flags(), &convertor_);
    }
    iovec range{const_cast<std::byte*>(in.data()), in.size()};
    std::uint32_t ranges = 1;
    std::size_t unpacked = in.size();
    if (opal_convertor_unpack(&convertor_, &range, &ranges, &unpacked) < 0 ||
        unpacked != in.size()) {
        fail("cannot unpack a datatype");
    }
}

}  // namespace godwit::ompi
