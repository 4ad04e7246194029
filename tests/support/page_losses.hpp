#pragma once

// Every way in which a program can get new pages at an address that it has used before. Shared by
// the registration cache's unit tests and the MPI suite.

#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <span>
#include <system_error>

namespace godwit::test {

using Pages = std::span<std::byte>;

inline std::size_t page_bytes() { return static_cast<std::size_t>(::sysconf(_SC_PAGESIZE)); }

inline void must(bool succeeded, const char* call) {
    if (!succeeded) throw std::system_error(errno, std::generic_category(), call);
}

inline constexpr int read_write = PROT_READ | PROT_WRITE;
inline constexpr int anonymous = MAP_PRIVATE | MAP_ANONYMOUS;

inline Pages map_pages(std::size_t bytes, int flags = anonymous, int file = -1) {
    void* const start = ::mmap(nullptr, bytes, read_write, flags, file, 0);
    must(start != MAP_FAILED, "mmap");
    return {static_cast<std::byte*>(start), bytes};
}

inline void unmap(Pages pages) { must(::munmap(pages.data(), pages.size()) == 0, "munmap"); }

inline void map_over(Pages pages) {
    must(::mmap(pages.data(), pages.size(), read_write, anonymous | MAP_FIXED, -1, 0) != MAP_FAILED,
         "mmap");
}

inline void unmap_and_map(Pages pages) {
    unmap(pages);
    map_over(pages);
}

inline void move_pages_onto(Pages from, Pages to, int more_flags = 0) {
    must(::mremap(from.data(), from.size(), to.size(), MREMAP_MAYMOVE | MREMAP_FIXED | more_flags,
                  to.data()) == to.data(),
         "mremap");
}

inline void advise(Pages pages, int advice) {
    must(::madvise(pages.data(), pages.size(), advice) == 0, "madvise");
}

struct PageLoss {
    const char* name;
    // Takes private anonymous pages, at least four. Leaves their addresses mapped and writable.
    void (*apply)(Pages);
};

inline constexpr auto page_losses = std::to_array<PageLoss>({
    {"munmap", unmap_and_map},
    {"munmap_of_one_page", [](Pages p) { unmap_and_map(p.subspan(page_bytes(), page_bytes())); }},
    {"map_fixed", map_over},
    {"madv_dontneed", [](Pages p) { advise(p, MADV_DONTNEED); }},
    {"madv_dontneed_of_last_page", [](Pages p) { advise(p.last(page_bytes()), MADV_DONTNEED); }},
    {"madv_free", [](Pages p) { advise(p, MADV_FREE); }},
    {"mremap_onto", [](Pages p) { move_pages_onto(map_pages(p.size()), p); }},
    {"mremap_away",
     [](Pages p) {
         const Pages elsewhere = map_pages(p.size());
         move_pages_onto(p, elsewhere);
         map_over(p);
         unmap(elsewhere);
     }},
    {"mremap_dontunmap",
     [](Pages p) {
         const Pages elsewhere = map_pages(p.size());
         move_pages_onto(p, elsewhere, MREMAP_DONTUNMAP);
         unmap(elsewhere);
     }},
    {"mremap_shrink_and_grow",
     [](Pages p) {
         must(::mremap(p.data(), p.size(), page_bytes(), 0) == p.data(), "mremap");
         must(::mremap(p.data(), page_bytes(), p.size(), 0) == p.data(), "mremap");
     }},
    {"raw_munmap",
     [](Pages p) {
         must(::syscall(SYS_munmap, p.data(), p.size()) == 0, "munmap");
         must(
             ::syscall(SYS_mmap, p.data(), p.size(), read_write, anonymous | MAP_FIXED, -1, 0L) > 0,
             "mmap");
     }},
    {"raw_map_fixed",
     [](Pages p) {
         must(
             ::syscall(SYS_mmap, p.data(), p.size(), read_write, anonymous | MAP_FIXED, -1, 0L) > 0,
             "mmap");
     }},
    {"raw_madv_dontneed",
     [](Pages p) {
         must(::syscall(SYS_madvise, p.data(), p.size(), MADV_DONTNEED) == 0, "madvise");
     }},
    {"raw_mremap_onto",
     [](Pages p) {
         must(::syscall(SYS_mremap, map_pages(p.size()).data(), p.size(), p.size(),
                        MREMAP_MAYMOVE | MREMAP_FIXED, p.data()) > 0,
              "mremap");
     }},
    // Last, since it leaves memory of another kind.
    {"shmat_remap",
     [](Pages p) {
         const int segment = ::shmget(IPC_PRIVATE, p.size(), 0600);
         must(::shmat(segment, p.data(), SHM_REMAP) == p.data(), "shmat");
         ::shmctl(segment, IPC_RMID, nullptr);
     }},
});

}  // namespace godwit::test
