#pragma once

#include <memory>

#include "base/handles.hpp"
#include "component/engine/buffer.hpp"
#include "component/ompi/accelerator.hpp"

namespace godwit::ompi {

// A buffer as MPI calls name it.
struct TypedBuffer {
    const void* address;
    std::size_t count;
    ompi_datatype_t* type;

    // The cheap test, which misses some contiguous buffers.
    bool is_plain() const { return (type->super.flags & in_place_flag) != 0; }
    std::size_t size() const { return count * type->super.size; }
    // `address` may be MPI_BOTTOM, so the sum is made in numbers.
    std::byte* at(std::ptrdiff_t displacement) const {
        return pointer_at(reinterpret_cast<std::uintptr_t>(address) +
                          static_cast<std::uintptr_t>(displacement));
    }
    Buffer plain_buffer() const { return {at(type->super.true_lb), size()}; }
    std::int32_t convertor_flags() const { return device_flag(at(type->super.true_lb)); }
    Bytes plain_bytes() const { return {at(type->super.true_lb), size()}; }

    std::span<const dt_elem_desc_t> description() const {
        const opal_datatype_t& opal = type->super;
        const dt_type_desc_t& best = opal.opt_desc.used != 0 ? opal.opt_desc : opal.desc;
        return {best.desc, best.used};
    }
};

// Keeps a datatype alive beyond MPI_Type_free.
class HeldType : Pinned {
public:
    explicit HeldType(ompi_datatype_t* type) : type_(type) {
        if (!ompi_datatype_is_predefined(type_)) retain(type_);
    }
    ~HeldType() {
        if (!ompi_datatype_is_predefined(type_)) release(type_);
    }

    const ompi_datatype_t* operator->() const { return type_; }

private:
    ompi_datatype_t* type_;
};

// Null if the bytes are contiguous after all. The packer outlasts MPI_Type_free.
std::unique_ptr<Packer> make_packer(const TypedBuffer& buffer);

// `packer` must be null, and receives what the result refers to.
[[gnu::always_inline]] inline Buffer to_buffer(const TypedBuffer& typed,
                                               std::unique_ptr<Packer>& packer) {
    if (!typed.is_plain()) [[unlikely]]
        packer = make_packer(typed);
    return {typed.at(typed.type->super.true_lb), typed.size(), packer.get()};
}

}  // namespace godwit::ompi
