#include "tests/support/mlx5_model/objects.hpp"

#include <fcntl.h>
#include <sys/uio.h>

namespace godwit::mlx5_model {
namespace {

bool transfer(decltype(&process_vm_readv) call, Context& context, Address address, Bytes bytes) {
    if (bytes.empty()) return true;
    const iovec here{const_cast<std::byte*>(bytes.data()), bytes.size()};
    const iovec there{reinterpret_cast<void*>(address), bytes.size()};
    const ssize_t moved = call(context.process, &here, 1, &there, 1, 0);
    if (moved < 0 && errno == ESRCH) context.gone = true;
    check_system(moved >= 0 || errno != EPERM, "reach the memory of a process on the model");
    return moved == std::ssize(bytes);
}

}  // namespace

bool Context::read(Address from, MutableBytes to) {
    return transfer(process_vm_readv, *this, from, to);
}

bool Context::write(Address to, Bytes from) { return transfer(process_vm_writev, *this, to, from); }

std::uint32_t Context::read_record(Address record, unsigned word) {
    // The kernel may copy byte by byte while the process stores a new value.
    std::uint32_t value = 0;
    for (std::uint32_t before = 1; before != value && !gone;) {
        const auto into = [&](std::uint32_t& copy) {
            read_ring(record + word * sizeof copy, std::as_writable_bytes(std::span(&copy, 1)));
        };
        into(before);
        into(value);
    }
    return be32toh(value);
}

std::optional<Piece> Context::translate(const Domain* domain, std::uint32_t key, Piece bytes,
                                        std::uint32_t access) const {
    const auto found = registrations.find(key);
    if (found == registrations.end()) return std::nullopt;
    const Registration& region = *found->second;
    const std::uint64_t offset = bytes.address - region.alias;
    if (region.domain.get() != domain || (region.access & access) != access ||
        offset > region.length || bytes.length > region.length - offset) {
        return std::nullopt;
    }
    return Piece{region.start + offset, bytes.length};
}

FileDescriptor Context::share(int fd) const {
    return FileDescriptor(
        ::open(concat("/proc/", process, "/fd/", fd).c_str(), O_RDWR | O_NONBLOCK | O_CLOEXEC));
}

void EventPipe::push(Bytes event) {
    // A full pipe holds thousands of events that nobody reads.
    if (::write(pipe_.get(), event.data(), event.size()) > 0)
        ++written_[take<std::uint64_t>(event)];
}

std::uint32_t EventPipe::forget(std::uint64_t object) {
    Blob unread(64 * KiB);
    unread.resize(std::max<ssize_t>(0, ::read(pipe_.get(), unread.data(), unread.size())));
    for (Bytes rest = unread; !rest.empty();) {
        const Bytes event = take_bytes(rest, event_bytes_);
        Bytes front = event;
        const auto owner = take<std::uint64_t>(front);
        --written_[owner];
        if (owner != object) push(event);
    }
    return std::exchange(written_[object], 0);
}

}  // namespace godwit::mlx5_model
