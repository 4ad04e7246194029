#include "component/ompi/irregular_packer.hpp"

#include "component/engine/strided.hpp"

// A description is a list of runs, each of equal blocks at a fixed stride, and of the starts and
// ends of loops around them.

namespace godwit::ompi {
namespace {

// Beyond this a StridedPacker repays its set-up.
constexpr std::size_t most_plain_blocks = 16;

bool is_run(const dt_elem_desc_t& entry) {
    return (entry.elem.common.flags & OPAL_DATATYPE_FLAG_DATA) != 0;
}

std::size_t block_bytes(const ddt_elem_desc_t& run) {
    return run.blocklen * opal_datatype_basicDatatypes[run.common.type]->size;
}

std::uintptr_t moved(std::uintptr_t address, std::ptrdiff_t distance) {
    return address + static_cast<std::uintptr_t>(distance);
}

}  // namespace

IrregularPacker::IrregularPacker(const TypedBuffer& buffer)
    : type_(buffer.type), address_(buffer.address), entries_(buffer.description()) {
    restart();
}

void IrregularPacker::restart() {
    position_ = within_run_ = 0;
    entry_ = entries_.data();
    origin_ = reinterpret_cast<std::uintptr_t>(address_);
    loops_.clear();
}

// Steps through loops, and on to the buffer's next element, until `entry_` is a run.
void IrregularPacker::find_run() {
    while (true) {
        if (entry_ == entries_.data() + entries_.size()) {
            entry_ = entries_.data();
            origin_ = moved(origin_, type_->super.ub - type_->super.lb);
        }
        if (is_run(*entry_)) return;
        if (entry_->loop.common.type == OPAL_DATATYPE_LOOP) {
            loops_.push_back({entry_, entry_->loop.loops, origin_});
        } else if (Loop& loop = loops_.back(); --loop.turns_left != 0) {
            entry_ = loop.start;
            origin_ = moved(origin_, loop.start->loop.extent);
        } else {
            origin_ = loop.outer_origin;
            loops_.pop_back();
        }
        ++entry_;
    }
}

// Within the current run, or to its end.
void IrregularPacker::skip(std::size_t bytes) {
    within_run_ += bytes;
    if (within_run_ < entry_->elem.count * block_bytes(entry_->elem)) return;
    within_run_ = 0;
    ++entry_;
}

// The members stay in registers, which the copies would otherwise make the compiler reload.
template <class Byte>
void IrregularPacker::move_whole_runs(std::span<Byte>& stream) {
    const dt_elem_desc_t* const end = entries_.data() + entries_.size();
    const std::ptrdiff_t extent = type_->super.ub - type_->super.lb;
    const dt_elem_desc_t* const first = entries_.data();
    std::uintptr_t origin = origin_;
    const dt_elem_desc_t* entry = entry_;
    Byte* next = stream.data();
    std::size_t left = stream.size();
    while (is_run(*entry)) {
        const std::size_t bytes = block_bytes(entry->elem);
        const std::size_t count = entry->elem.count;
        const std::ptrdiff_t stride = entry->elem.extent;
        if (count > most_plain_blocks || count * bytes > left) break;
        left -= count * bytes;
        std::uintptr_t user = moved(origin, entry->elem.disp);
        for (std::size_t block = 0; block < count; ++block) {
            move_block<0>(pointer_at(user), next, bytes);
            user = moved(user, stride);
            next += bytes;
        }
        if (++entry == end) {
            entry = first;
            origin = moved(origin, extent);
        }
    }
    entry_ = entry;
    origin_ = origin;
    stream = {next, left};
}

template <class Byte>
void IrregularPacker::transfer(std::size_t offset, std::span<Byte> stream) {
    if (offset < position_) restart();
    std::size_t to_skip = offset - position_;
    position_ = offset + stream.size();
    while (!stream.empty()) {
        find_run();
        const std::size_t before = stream.size();
        if (to_skip == 0 && within_run_ == 0) move_whole_runs(stream);
        if (stream.size() != before || !is_run(*entry_)) continue;

        const ddt_elem_desc_t& run = entry_->elem;
        const std::size_t rest = run.count * block_bytes(run) - within_run_;
        if (to_skip != 0) {
            const std::size_t skipped = std::min(rest, to_skip);
            to_skip -= skipped;
            skip(skipped);
            continue;
        }
        const std::span<Byte> part = stream.first(std::min(rest, stream.size()));
        StridedPacker blocks(pointer_at(moved(origin_, run.disp)), block_bytes(run));
        blocks.repeat(run.count, run.extent);
        blocks.transfer(within_run_, part);
        stream = stream.subspan(part.size());
        skip(part.size());
    }
}

void IrregularPacker::pack(std::size_t offset, MutableBytes out) { transfer(offset, out); }

void IrregularPacker::unpack(std::size_t offset, Bytes in) { transfer(offset, in); }

}  // namespace godwit::ompi
