#include "transports/shm/shared_memory.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/error.hpp"

namespace godwit::shm {

FileDescriptor create_sparse_memory(const char* purpose, std::size_t bytes) {
    // Going past this limit raises SIGXFSZ, which would end the process without a word.
    rlimit file_size{};
    check_system(::getrlimit(RLIMIT_FSIZE, &file_size) == 0, "read ulimit -f");
    if (file_size.rlim_cur < bytes) fail("cannot allocate shared memory: ", explain_errno(EFBIG));

    FileDescriptor file(::memfd_create(purpose, MFD_CLOEXEC | MFD_ALLOW_SEALING));
    check_system(static_cast<bool>(file), "create shared memory");
    check_system(::ftruncate(file.get(), static_cast<off_t>(bytes)) == 0, "size shared memory");
    check_system(::fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) == 0,
                 "seal shared memory");
    return file;
}

void allocate(const FileDescriptor& file, std::size_t offset, std::size_t bytes) {
    check_system(TEMP_FAILURE_RETRY(::fallocate(file.get(), 0, static_cast<off_t>(offset),
                                                static_cast<off_t>(bytes))) == 0,
                 "allocate shared memory");
}

FileDescriptor create_memory(const char* purpose, std::size_t bytes) {
    FileDescriptor file = create_sparse_memory(purpose, bytes);
    allocate(file, 0, bytes);
    return file;
}

bool populate(void* start, std::size_t bytes) {
    constexpr int populate_write = 23;  // MADV_POPULATE_WRITE, which older headers lack
    return ::madvise(start, bytes, populate_write) == 0;
}

void depopulate(MutableBytes range) {
    range = range.subspan(-reinterpret_cast<std::uintptr_t>(range.data()) % ::getpagesize());
    ::madvise(range.data(), range.size(), MADV_REMOVE);
}

Mapping map_memory(const FileDescriptor& file, std::size_t bytes, int protection) {
    struct stat status{};
    const int seals = ::fcntl(file.get(), F_GET_SEALS);
    if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || ::fstat(file.get(), &status) != 0 ||
        status.st_size != static_cast<off_t>(bytes)) {
        fail("a peer's shared memory has another layout; run the same Godwit build everywhere");
    }
    void* const start = ::mmap(nullptr, bytes, protection, MAP_SHARED, file.get(), 0);
    check_system(start != MAP_FAILED, "map shared memory");
    Mapping mapping(static_cast<std::byte*>(start), Unmap{bytes});
    check_system(::madvise(start, bytes, MADV_DONTFORK) == 0, "hide shared memory from children");
    return mapping;
}

}  // namespace godwit::shm
