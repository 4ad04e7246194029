#pragma once

#include <vector>

#include "base/handles.hpp"
#include "component/ompi/datatype.hpp"

namespace godwit::ompi {

// Any datatype in host memory, by walking Open MPI's description of it. The convertor does the
// same at several times the cost for each block.
class IrregularPacker final : public Packer, Pinned {
public:
    explicit IrregularPacker(const TypedBuffer& buffer);

    void pack(std::size_t offset, MutableBytes out) override;
    void unpack(std::size_t offset, Bytes in) override;

private:
    struct Loop {
        const dt_elem_desc_t* start;
        std::size_t turns_left;
        std::uintptr_t outer_origin;
    };

    void restart();
    void find_run();
    void skip(std::size_t bytes);
    template <class Byte>
    void move_whole_runs(std::span<Byte>& stream);
    template <class Byte>
    void transfer(std::size_t offset, std::span<Byte> stream);

    HeldType type_;
    const void* address_;
    std::span<const dt_elem_desc_t> entries_;

    std::size_t position_ = 0;  // in the stream
    const dt_elem_desc_t* entry_ = nullptr;
    std::size_t within_run_ = 0;
    std::uintptr_t origin_ = 0;  // what the entry's displacement counts from
    std::vector<Loop> loops_;
};

}  // namespace godwit::ompi
