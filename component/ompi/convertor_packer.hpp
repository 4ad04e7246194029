#pragma once

#include <array>

#include "base/handles.hpp"
#include "component/ompi/datatype.hpp"

namespace godwit::ompi {

// Device memory, through Open MPI's convertor.
class ConvertorPacker final : public Packer, Pinned {
public:
    explicit ConvertorPacker(const TypedBuffer& buffer);
    ~ConvertorPacker() override;

    void pack(std::size_t offset, MutableBytes out) override;
    void unpack(std::size_t offset, Bytes in) override;

private:
    void restart(bool packs);
    std::size_t convert(MutableBytes out);
    Bytes take_carried(std::size_t most);

    TypedBuffer buffer_;
    HeldType type_;
    opal_convertor_t convertor_{};
    bool packs_ = false;
    std::size_t position_ = 0;
    // The convertor packs only whole elements. One that straddles the end of a range waits here.
    std::array<std::byte, 64> carry_{};
    Bytes carried_;
};

}  // namespace godwit::ompi
