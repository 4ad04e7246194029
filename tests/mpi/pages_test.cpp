// A buffer gets new pages at its old address between two transfers. A transport that kept the old
// ones registered would send stale bytes, or receive into pages that the program no longer has.
#include <malloc.h>
#include <sys/wait.h>

#include <functional>
#include <memory>

#include "base/handles.hpp"
#include "tests/mpi/checks.hpp"
#include "tests/support/page_losses.hpp"

namespace mpi_tests {
namespace {

using namespace godwit::test;

class PageChanges : public testing::Test {
protected:
    // Above every eager threshold, and below the size at which malloc leaves the heap.
    static constexpr std::size_t room = std::size_t{128} << 10;
    static constexpr int bytes = 100'000;

    ~PageChanges() override {
        unmap(out);
        unmap(in);
    }

    // `meanwhile` runs while both requests are open.
    void pass_on(Pages from, Pages to, const std::function<void()>& meanwhile = [] {}) const {
        std::array<MPI_Request, 2> requests{};
        MPI_Irecv(to.data(), bytes, MPI_BYTE, job.left, 0, job.comm, requests.data());
        MPI_Isend(from.data(), bytes, MPI_BYTE, job.right, 0, job.comm, &requests[1]);
        meanwhile();
        wait_all(requests);
    }

    void fill(Pages from) { write_pattern(from.first(bytes), seed_of(job.rank, ++serial)); }

    void expect_latest(Pages to) const {
        EXPECT_EQ(pattern_length(to.first(bytes), seed_of(job.left, serial)), bytes);
    }

    void exchange(Pages from, Pages to) {
        fill(from);
        pass_on(from, to);
        expect_latest(to);
    }

    std::uint64_t serial = 0;
    Pages out = map_pages(room);
    Pages in = map_pages(room);
};

TEST_F(PageChanges, SystemCallsThatReplacePages) {
    for (const PageLoss& loss : page_losses) {
        note(loss.name);
        exchange(out, in);
        loss.apply(out);
        loss.apply(in);
    }
    exchange(out, in);
}

TEST_F(PageChanges, FreeAndMallocTrim) {
    // glibc always maps 33 MiB by itself. The repeats come back at the same address.
    constexpr std::size_t mapped = std::size_t{33} << 20;
    constexpr std::size_t from_heap = bytes;
    for (const std::size_t size : {mapped, mapped, from_heap, from_heap, from_heap}) {
        note(size, " bytes");
        {
            const auto from = std::make_unique_for_overwrite<std::byte[]>(size);
            const auto to = std::make_unique_for_overwrite<std::byte[]>(size);
            exchange({from.get(), size}, {to.get(), size});
        }
        malloc_trim(0);
    }
}

TEST_F(PageChanges, FirstWriteToPagesThatWereSentUntouched) {
    pass_on(out, in);
    exchange(out, in);
}

TEST_F(PageChanges, SendFromReadOnlyPages) {
    fill(out);
    must(mprotect(out.data(), room, PROT_READ) == 0, "mprotect");
    pass_on(out, in);
    expect_latest(in);
    must(mprotect(out.data(), room, read_write) == 0, "mprotect");
    exchange(out, in);
}

TEST_F(PageChanges, TruncatingTheFileBehindTheBuffers) {
    const godwit::FileDescriptor file(memfd_create("buffers", MFD_CLOEXEC));
    for (const int sharing : {MAP_SHARED, MAP_PRIVATE}) {
        const Pages both = map_pages(2 * room, sharing, file.get());
        for (int round = 0; round < 2; ++round) {
            must(ftruncate(file.get(), 0) == 0 && ftruncate(file.get(), 2 * room) == 0,
                 "ftruncate");
            exchange(both.first(room), both.last(room));
        }
        unmap(both);
    }
}

// While a child shares the pages, whoever writes first gets a copy.
TEST_F(PageChanges, ForkBetweenAndDuringTransfers) {
    std::vector<pid_t> children;
    const auto fork_idler = [&] {
        const pid_t child = fork();
        must(child >= 0, "fork");
        if (child == 0) _exit(static_cast<int>(sleep(job.timeout_seconds)));
        children.push_back(child);
    };
    exchange(out, in);
    fork_idler();
    std::ranges::fill(in, std::byte{});
    exchange(out, in);
    fill(out);
    pass_on(out, in, fork_idler);
    expect_latest(in);
    exchange(out, in);
    for (const pid_t child : children) {
        kill(child, SIGKILL);
        waitpid(child, nullptr, 0);
    }
}

}  // namespace
}  // namespace mpi_tests
