#pragma once

#include "base/bytes.hpp"
#include "base/handles.hpp"

namespace godwit::shm {

// Memory with no name, so that nothing is left behind and /dev/shm does not matter. Its size is
// sealed, so touching pages that have been allocated can never raise SIGBUS.
FileDescriptor create_sparse_memory(const char* purpose, std::size_t bytes);
void allocate(const FileDescriptor& file, std::size_t offset, std::size_t bytes);
// Both of those.
FileDescriptor create_memory(const char* purpose, std::size_t bytes);

// Allocates the pages of a mapping whose file is closed. False if memory is short, and before
// Linux 5.14.
bool populate(void* start, std::size_t bytes);
// Frees the pages from the first that starts in the range, which ends with its mapping.
void depopulate(MutableBytes range);

// Fails unless the file is sealed at that size. A forked child does not inherit the mapping.
Mapping map_memory(const FileDescriptor& file, std::size_t bytes, int protection);

// One T in memory that another process maps too.
template <class T>
class Shared {
public:
    Shared() = default;
    explicit Shared(Mapping mapping) : mapping_(std::move(mapping)) {}
    explicit Shared(const FileDescriptor& file)
        : mapping_(map_memory(file, sizeof(T), PROT_READ | PROT_WRITE)) {}

    T* operator->() const { return reinterpret_cast<T*>(mapping_.get()); }
    T& operator*() const { return *operator->(); }

private:
    Mapping mapping_;
};

}  // namespace godwit::shm
