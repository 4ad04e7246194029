#include "component/ompi/datatype.hpp"

#include "component/engine/strided.hpp"
#include "component/ompi/convertor_packer.hpp"
#include "component/ompi/irregular_packer.hpp"

namespace godwit::ompi {
namespace {

// Recognises a description made of nested loops around one run of equal blocks.
std::unique_ptr<Packer> make_strided(const TypedBuffer& buffer) {
    const opal_datatype_t& type = buffer.type->super;
    const std::span entries = buffer.description();
    const std::size_t depth = entries.size() / 2;
    if (entries.size() % 2 == 0) return nullptr;
    const ddt_elem_desc_t& run = entries[depth].elem;
    if ((run.common.flags & OPAL_DATATYPE_FLAG_DATA) == 0) return nullptr;

    std::size_t blocks = run.count;
    for (const dt_elem_desc_t& entry : entries.first(depth)) {
        if (entry.loop.common.type != OPAL_DATATYPE_LOOP) return nullptr;
        blocks *= entry.loop.loops;
    }
    if (blocks == 0) return nullptr;

    auto packer = std::make_unique<StridedPacker>(buffer.at(run.disp), type.size / blocks);
    bool fits = packer->repeat(run.count, run.extent);
    for (std::size_t level = depth; fits && level-- > 0;) {
        fits = packer->repeat(entries[level].loop.loops, entries[level].loop.extent);
    }
    return fits && packer->repeat(buffer.count, type.ub - type.lb) ? std::move(packer) : nullptr;
}

}  // namespace

std::unique_ptr<Packer> make_packer(const TypedBuffer& buffer) {
    if (buffer.size() == 0) return nullptr;
    if (buffer.convertor_flags() != 0) return std::make_unique<ConvertorPacker>(buffer);
    const auto one_block =
        buffer.count == 1 ? OPAL_DATATYPE_FLAG_CONTIGUOUS : OPAL_DATATYPE_FLAG_NO_GAPS;
    if ((buffer.type->super.flags & one_block) != 0) return nullptr;
    if (auto strided = make_strided(buffer)) return strided;
    return std::make_unique<IrregularPacker>(buffer);
}

}  // namespace godwit::ompi
