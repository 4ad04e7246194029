#include "transports/ib/registration_cache.hpp"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <linux/userfaultfd.h>
#include <malloc.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <mutex>
#include <random>

#include "tests/support/page_losses.hpp"

namespace godwit::ib {
namespace {

using namespace godwit::test;
using testing::HasSubstr;
using testing::ThrowsMessage;

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr bool glibc_allocates = false;
#else
constexpr bool glibc_allocates = true;
#endif

// Stands for pinned pages: it keeps the contents that the memory had when it was registered.
struct Snapshot final : Region {
    Snapshot(Bytes memory, Access rights, std::atomic<std::size_t>& total)
        : range(AddressRange::of(memory)),
          access(rights),
          contents(std::from_range, memory),
          pinned(total) {
        pinned += range.size();
    }
    ~Snapshot() override { pinned -= range.size(); }
    RemoteKey remote_key() const override { return {{range.start, range.end}}; }

    AddressRange range;
    Access access;
    Blob contents;
    std::atomic<std::size_t>& pinned;
};

class RegistrationCacheTest : public testing::Test {
protected:
    void SetUp() override {
        if (!cache->obstacle().empty()) GTEST_SKIP() << cache->obstacle();
    }
    ~RegistrationCacheTest() override { std::ranges::for_each(mapped, unmap); }

    std::unique_ptr<RegistrationCache> make_cache(CachePolicy policy) {
        const auto pin = [this](MutableBytes memory, Access access) -> RegistrationCache::Attempt {
            if (pinned + memory.size() > pin_limit) return {nullptr, ENOMEM};
            return {std::make_unique<Snapshot>(memory, access, pinned)};
        };
        return std::make_unique<RegistrationCache>(std::move(policy), pin);
    }

    Pages pages(std::size_t count, int flags = anonymous, int file = -1) {
        return mapped.emplace_back(map_pages(count * page, flags, file));
    }

    // Whether acquiring `memory` needed no new registration.
    bool hit(MutableBytes memory, Access access = Access::get_source) {
        const std::uint64_t before = cache->hits();
        cache->acquire(memory, access);
        return cache->hits() > before;
    }

    static const Snapshot& snapshot(const Region& region) {
        return static_cast<const Snapshot&>(RegistrationCache::backing(region));
    }

    // Whether an adapter would see what the program sees.
    bool fresh(MutableBytes memory, Access access = Access::get_source) {
        const auto region = cache->acquire(memory, access);
        const Snapshot& seen = snapshot(*region);
        const AddressRange range = AddressRange::of(memory);
        return seen.range.contains(range) &&
               std::memcmp(&seen.contents[range.start - seen.range.start], memory.data(),
                           memory.size()) == 0;
    }

    const std::size_t page = page_bytes();
    std::atomic<std::size_t> pinned = 0;
    std::size_t pin_limit = unlimited;
    std::vector<Pages> mapped;
    std::unique_ptr<RegistrationCache> cache = make_cache({.max_bytes = 64 * MiB});
};

TEST_F(RegistrationCacheTest, RegistersExactlyTheBytesAskedForAndReusesThem) {
    const Pages memory = pages(4);
    const MutableBytes buffer = memory.subspan(100, 2 * page);
    const AddressRange range = AddressRange::of(buffer);
    EXPECT_THAT(cache->acquire(buffer, Access::get_source)->remote_key().words,
                testing::ElementsAre(range.start, range.end, 0, 0));
    EXPECT_TRUE(hit(buffer));
    EXPECT_TRUE(hit(buffer.subspan(1, 10)));
    EXPECT_FALSE(hit(memory.subspan(99, 10)));
    EXPECT_FALSE(hit(memory));
    EXPECT_EQ(pinned, memory.size()) << "the larger registration replaces those inside it";
    EXPECT_EQ(cache->hits(), 2U);
    EXPECT_EQ(cache->misses(), 3U);
}

TEST_F(RegistrationCacheTest, NeverGivesAPeerWiderRightsThanItsTransferNeeds) {
    const Pages memory = pages(1);
    for (const Access access :
         {Access::put_source, Access::get_target, Access::put_target, Access::get_source}) {
        EXPECT_EQ(snapshot(*cache->acquire(memory, access)).access, access);
    }
    cache->evict_all();
    EXPECT_FALSE(hit(memory, Access::get_source));
    EXPECT_TRUE(hit(memory, Access::put_source));
    EXPECT_FALSE(hit(memory, Access::get_target)) << "a source is not writable";
}

TEST_F(RegistrationCacheTest, NoticesEveryLossOfPages) {
    for (const PageLoss& loss : page_losses) {
        SCOPED_TRACE(loss.name);
        const Pages memory = pages(8);
        const Pages buffer = memory.subspan(page, 4 * page);
        const Pages neighbour = memory.first(page);
        EXPECT_FALSE(hit(buffer));
        EXPECT_FALSE(hit(neighbour));
        EXPECT_TRUE(hit(buffer));
        loss.apply(buffer);
        EXPECT_FALSE(hit(buffer));
        EXPECT_TRUE(hit(neighbour));
    }
}

TEST_F(RegistrationCacheTest, NoticesPagesThatLeftUnreportedOnceTheirAddressIsWatchedAgain) {
    const Pages memory = pages(4);
    const Pages buffer = memory.first(page);
    EXPECT_FALSE(hit(buffer));
    page_losses.back().apply(memory);
    must(::shmdt(memory.data()) == 0, "shmdt");
    must(::mmap(memory.data(), memory.size(), PROT_READ | PROT_WRITE, anonymous | MAP_FIXED, -1,
                0) == memory.data(),
         "mmap");
    EXPECT_FALSE(hit(memory.last(page)));
    EXPECT_FALSE(hit(buffer));
}

TEST_F(RegistrationCacheTest, UnpinsWhatFreeAndMallocTrimGiveBack) {
    if (!glibc_allocates) GTEST_SKIP() << "a sanitizer has replaced malloc";
    // glibc always maps 33 MiB by itself, and takes 100 KiB from the heap.
    for (const std::size_t bytes : {33 * MiB, 100 * KiB}) {
        auto block = std::make_unique_for_overwrite<std::byte[]>(bytes);
        const MutableBytes buffer(block.get(), 100 * KiB);
        EXPECT_FALSE(hit(buffer));
        EXPECT_TRUE(hit(buffer));
        block.reset();
        ::malloc_trim(0);
        // Unlike a lookup, a sweep does not wait for the watcher to file what it has just read.
        for (int i = 0; i < 10'000 && pinned != 0; ++i) {
            ::usleep(1000);
            cache->sweep();
        }
        EXPECT_EQ(pinned, 0U) << bytes;
    }
}

TEST_F(RegistrationCacheTest, StaysFreshWhileAnotherThreadSweeps) {
    const std::jthread sweeper([this](const std::stop_token& token) {
        pollfd signal{cache->sweep_signal(), POLLIN, 0};
        while (!token.stop_requested()) {
            ::poll(&signal, 1, 10);
            cache->sweep();
        }
    });
    const Pages memory = pages(2);
    for (int round = 0; round < 300; ++round) {
        std::ranges::fill(memory, static_cast<std::byte>(round));
        ASSERT_TRUE(fresh(memory)) << round;
        map_over(memory);
    }
    for (int i = 0; i < 10'000 && pinned != 0; ++i) ::usleep(1000);
    EXPECT_EQ(pinned, 0U);
    EXPECT_TRUE(cache->evict_all()) << "the sweep has made room";
    EXPECT_FALSE(cache->evict_all());
}

TEST_F(RegistrationCacheTest, CachesTheStackReadOnlyPagesAndBuffersThatSpanMappings) {
    std::array<std::byte, 64> on_stack{};
    const Pages memory = pages(4);
    must(::mprotect(memory.data(), 2 * page, PROT_READ) == 0, "mprotect");
    for (const MutableBytes buffer : {MutableBytes(on_stack), memory.first(page), memory}) {
        EXPECT_FALSE(hit(buffer));
        EXPECT_TRUE(hit(buffer));
    }
    map_over(memory.last(page));
    EXPECT_FALSE(hit(memory));
}

TEST_F(RegistrationCacheTest, KeepsNothingThatAnotherProcessCouldReplace) {
    const FileDescriptor file(::memfd_create("backing", MFD_CLOEXEC));
    must(::ftruncate(file.get(), static_cast<off_t>(page)) == 0, "ftruncate");
    const Pages half_shared = pages(2);
    ASSERT_NE(::mmap(&half_shared[page], page, read_write, MAP_SHARED | MAP_FIXED, file.get(), 0),
              MAP_FAILED);
    for (const Pages memory :
         {pages(1, MAP_SHARED | MAP_ANONYMOUS), half_shared, pages(1, MAP_SHARED, file.get()),
          pages(1, MAP_PRIVATE, file.get())}) {
        EXPECT_TRUE(fresh(memory));
        EXPECT_EQ(pinned, 0U);
    }
}

TEST_F(RegistrationCacheTest, LeavesAMappingInOnePieceForMremap) {
    const Pages memory = map_pages(8 * page);
    cache->acquire(memory.subspan(2 * page, page), Access::get_source);
    EXPECT_NO_THROW(move_pages_onto(memory, pages(16)));
}

TEST_F(RegistrationCacheTest, LeavesTheApplicationsOwnUserfaultfdAlone) {
    const FileDescriptor own(static_cast<int>(::syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY)));
    uffdio_api api{.api = UFFD_API};
    must(::ioctl(own.get(), UFFDIO_API, &api) == 0, "UFFDIO_API");
    const Pages memory = pages(1);
    const uffdio_range range{AddressRange::of(memory).start, page};
    uffdio_register subscription{range, UFFDIO_REGISTER_MODE_WP};
    must(::ioctl(own.get(), UFFDIO_REGISTER, &subscription) == 0, "UFFDIO_REGISTER");

    EXPECT_FALSE(hit(memory));
    EXPECT_FALSE(hit(memory));
    cache.reset();
    uffdio_writeprotect needs_the_subscription{range, 0};
    EXPECT_EQ(::ioctl(own.get(), UFFDIO_WRITEPROTECT, &needs_the_subscription), 0);
}

TEST_F(RegistrationCacheTest, MunmapWorksAfterShutdownWhileAChildHoldsTheDescriptor) {
    const Pages memory = map_pages(page);
    const Pages moved = map_pages(page);
    cache->acquire(memory, Access::get_source);
    const pid_t child = ::fork();
    if (child == 0) {
        ::munmap(memory.data(), page);
        ::sleep(10);
        ::_exit(0);
    }
    EXPECT_TRUE(hit(memory));
    move_pages_onto(memory, moved);
    cache.reset();
    unmap(moved);
    ::kill(child, SIGKILL);
    int status = 0;
    ::waitpid(child, &status, 0);
    EXPECT_TRUE(WIFSIGNALED(status)) << "munmap waited for the child to exit";
}

TEST_F(RegistrationCacheTest, ForgetsEverythingWhenChangesOutrunIt) {
    const Pages memory = pages(2);
    cache->acquire(memory.first(page), Access::get_source);
    advise(memory.first(page), MADV_DONTNEED);
    for (std::size_t i = 0; i <= MemoryWatcher::ring_size; ++i) {
        advise(memory.last(page), MADV_DONTNEED);
    }
    EXPECT_FALSE(hit(memory.first(page)));
    EXPECT_TRUE(hit(memory.first(page)));
}

TEST_F(RegistrationCacheTest, TwoCachesInAProcessBothHitAndBothNotice) {
    const Pages memory = pages(1);
    auto other = make_cache({.max_bytes = MiB});
    for (int turn = 0; turn < 4; ++turn) {
        if (turn == 2) advise(memory, MADV_DONTNEED);
        EXPECT_FALSE(hit(memory));
        EXPECT_TRUE(hit(memory));
        std::swap(cache, other);
    }
}

// One thread's munmap frees an address, which the next thread maps and sends from before the
// watcher has heard of it.
TEST_F(RegistrationCacheTest, StaysFreshWhileThreadsTradeAddresses) {
    std::mutex calls;
    std::uint64_t stamp = 0;
    int stale = 0;
    const auto churn = [&] {
        for (int i = 0; i < 1000; ++i) {
            const Pages memory = map_pages(page);
            {
                const std::lock_guard lock(calls);
                std::memcpy(memory.data(), &++stamp, sizeof stamp);
                stale += fresh(memory) ? 0 : 1;
            }
            unmap(memory);
        }
    };
    {
        const std::array<std::jthread, 3> threads{std::jthread(churn), std::jthread(churn),
                                                  std::jthread(churn)};
    }
    EXPECT_EQ(stale, 0);
}

TEST_F(RegistrationCacheTest, StaysFreshAndBoundedUnderRandomUse) {
    const CachePolicy policy{.max_bytes = 40 * page, .max_entries = 12};
    cache = make_cache(policy);
    const Pages memory = pages(32);
    std::mt19937 random(1);
    const auto below = [&](std::size_t limit) { return random() % limit; };
    for (int step = 0; step < 3000; ++step) {
        const Pages part = memory.subspan(below(28) * page, (1 + below(4)) * page);
        if (below(8) == 0) {
            below(2) == 0 ? map_over(part) : advise(part, MADV_DONTNEED);
            std::memset(part.data(), step, part.size());
        }
        ASSERT_TRUE(fresh(part.subspan(below(2) * 8), static_cast<Access>(below(4)))) << step;
        ASSERT_LE(pinned, policy.max_bytes) << step;
    }
    EXPECT_GT(cache->hits(), 100U);
}

TEST_F(RegistrationCacheTest, EvictsTheLeastRecentlyUsed) {
    const Pages memory = pages(3);
    const auto nth = [&](std::size_t n) { return memory.subspan(n * page, page); };
    for (const CachePolicy& policy : {CachePolicy{2 * page, 100}, CachePolicy{MiB, 2}}) {
        cache = make_cache(policy);
        for (const std::size_t n : {0U, 1U, 0U, 2U}) cache->acquire(nth(n), Access::get_source);
        EXPECT_TRUE(hit(nth(0)));
        EXPECT_FALSE(hit(nth(1)));
    }
}

TEST_F(RegistrationCacheTest, ABufferAboveTheBoundEvictsNothing) {
    cache = make_cache({.max_bytes = 2 * page});
    const Pages small = pages(1);
    EXPECT_FALSE(hit(small));
    EXPECT_FALSE(hit(pages(3)));
    EXPECT_TRUE(hit(small));
}

TEST_F(RegistrationCacheTest, EvictsToMakeRoomButNeverUnpinsATransfer) {
    pin_limit = 3 * page;
    auto in_use = cache->acquire(pages(1), Access::put_target);
    cache->acquire(pages(2), Access::get_source);
    EXPECT_TRUE(fresh(pages(2)));

    rlimit before{};
    ::getrlimit(RLIMIT_MEMLOCK, &before);
    const rlimit low{32 * KiB, before.rlim_max};
    must(::setrlimit(RLIMIT_MEMLOCK, &low) == 0, "setrlimit");
    EXPECT_THAT([&] { cache->acquire(pages(3), Access::get_source); },
                ThrowsMessage<Error>(HasSubstr("ulimit -l allows only 32 KiB")));
    EXPECT_EQ(CachePolicy::choose({}, 1, true).max_bytes, 16 * KiB);
    EXPECT_EQ(CachePolicy::choose({}, 1, true, 2).max_bytes, 8 * KiB);
    ::setrlimit(RLIMIT_MEMLOCK, &before);

    EXPECT_EQ(pinned, page);
    in_use.reset();
    EXPECT_EQ(pinned, 0U);
}

TEST_F(RegistrationCacheTest, WorksForAnUnprivilegedUser) {
    cache.reset();
    const auto as_nobody = [&] {
        if (::geteuid() == 0) must(::setuid(65534) == 0, "setuid");
        cache = make_cache({.max_bytes = MiB});
        const Pages memory = pages(1);
        const bool cached = !hit(memory) && hit(memory);
        advise(memory, MADV_DONTNEED);
        ::_exit(cached && !hit(memory) ? 0 : 1);
    };
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    EXPECT_EXIT(as_nobody(), testing::ExitedWithCode(0), "");
}

TEST_F(RegistrationCacheTest, RegistersForEachTransferWhenItCannotCacheAndSaysWhy) {
    const auto with_bound = [](const char* text, bool copy_on_fork) {
        return CachePolicy::choose(Parameters().set("registration_cache", text), 1, copy_on_fork);
    };
    EXPECT_EQ(with_bound(" 16 MiB ", true).max_bytes, 16 * MiB);
    EXPECT_EQ(with_bound("Auto", true).obstacle, "");
    EXPECT_THAT(with_bound("0", true).obstacle, HasSubstr("pml_godwit_registration_cache is 0"));
    EXPECT_THROW(with_bound("plenty", true), Error);

    cache = make_cache(with_bound("auto", false));
    EXPECT_THAT(cache->obstacle(), HasSubstr("fork"));
    EXPECT_TRUE(fresh(pages(1)));
    EXPECT_EQ(pinned, 0U);
}

}  // namespace
}  // namespace godwit::ib
