#include <fcntl.h>

#include <algorithm>
#include <array>
#include <list>

#include "base/bytes.hpp"
#include "base/copy.hpp"
#include "base/intrusive_list.hpp"
#include "base/text.hpp"
#include "tests/support/failure.hpp"
#include "tests/support/random.hpp"

namespace godwit::test {
namespace {

TEST(Text, SizesMeanTheSameHoweverTheyAreTyped) {
    for (const char* typed : {"16384", "16k", "16K", " 16 KiB\r\n", "16kb", "\"16k\"", "0x4000",
                              "016384", "16384 B", "16.0k"}) {
        EXPECT_EQ(parse_size(normalise(typed)), 16 * KiB) << typed;
    }
    EXPECT_EQ(parse_size("1.5m"), 1536 * KiB);
    EXPECT_EQ(parse_size("0.25g"), 256 * MiB);
    EXPECT_EQ(parse_size("18446744073709551615"), SIZE_MAX);
}

TEST(Text, AmbiguousOrOversizedSizesAreRefused) {
    for (const char* typed : {"", "k", "-1", "1.000k", "1,000", "1.5", "16 kk", "1e3", "1.2.3k",
                              "0x", "0x-1", "16 1k", "16777216t", "18446744073709551616"}) {
        EXPECT_EQ(parse_size(typed), std::nullopt) << typed;
    }
}

TEST(Text, AFormattedSizeParsesBack) {
    EXPECT_EQ(format_size(0), "0 B");
    EXPECT_EQ(format_size(1536), "1536 B");
    EXPECT_EQ(format_size(64 * MiB), "64 MiB");
    Random random(1);
    for (int count = 0; count < 1000; ++count) {
        const std::size_t size = random.below(2000) << random.below(53);
        EXPECT_EQ(parse_size(normalise(format_size(size))), size);
    }
}

TEST(Text, NumbersAndSwitchesAreWholeWords) {
    EXPECT_EQ(parse_number("010"), 10U);
    EXPECT_EQ(parse_number("0x7fff"), 0x7fffU);
    for (const char* typed : {"", "-1", "1k", "1 2", "1.0"}) EXPECT_FALSE(parse_number(typed));
    for (const char* typed : {"1", "TRUE", " Yes\r", "on"}) {
        EXPECT_EQ(parse_switch(normalise(typed)), true) << typed;
    }
    for (const char* typed : {"0", "false", "no", "off"}) EXPECT_EQ(parse_switch(typed), false);
    for (const char* typed : {"", "2", "yess"}) EXPECT_EQ(parse_switch(typed), std::nullopt);
}

// Which of three transports the list admits, or "refused".
std::string admitted(const char* typed) {
    const auto list = NameList::parse(typed);
    if (!list) return "refused";
    std::vector<std::string> names;
    for (const auto& aliases : std::vector<std::vector<std::string>>{
             {"shm", "sm"}, {"rc_verbs", "rc", "ib"}, {"ud_verbs", "ud", "ib"}}) {
        if (list->admits(aliases)) names.push_back(aliases.front());
    }
    return join(names, " ");
}

TEST(Text, ListsIgnoreCaseSpacesAndEmptyItems) {
    for (const char* typed : {"all", " ALL ", "", ",,", "all,"}) {
        EXPECT_EQ(admitted(typed), "shm rc_verbs ud_verbs") << typed;
    }
    for (const char* typed : {"shm,rc", " RC , ,Sm,\r\n", "'rc_verbs,shm'", "^ud", " ^ UD,"}) {
        EXPECT_EQ(admitted(typed), "shm rc_verbs") << typed;
    }
    EXPECT_EQ(admitted("^ib,shm"), "");
}

TEST(Text, ListsThatCouldMeanTwoThingsAreRefused) {
    for (const char* typed : {"^", "shm,^rc", "^shm,^rc", "^all", "all,shm"}) {
        EXPECT_EQ(admitted(typed), "refused") << typed;
    }
}

TEST(Bytes, TakeReadsUnalignedValuesAndNeverPastTheEnd) {
    Blob blob(1);
    blob.append_range(bytes_of(std::uint64_t{0x0123456789abcdef}));
    blob.append_range(bytes_of(std::uint16_t{7}));
    Bytes input = Bytes(blob).subspan(1);
    EXPECT_EQ(take<std::uint64_t>(input), 0x0123456789abcdefU);
    EXPECT_TRUE(mentions(failure_of([&] { take<std::uint32_t>(input); }), {"truncated"}));
    EXPECT_TRUE(mentions(failure_of([&] { take_bytes(input, SIZE_MAX); }), {"truncated"}));
    EXPECT_EQ(take<std::uint16_t>(input), 7);
    EXPECT_TRUE(input.empty());
}

// Memory that a copy writes into, and what it should hold afterwards.
struct Canvas {
    static constexpr std::size_t start = 3 * cache_line;

    Canvas() {
        actual.fill(std::byte{0xee});
        expected = actual;
    }
    void expect(std::size_t at, Bytes bytes) { std::ranges::copy(bytes, &expected[at]); }

    alignas(cache_line) std::array<std::byte, 16 * cache_line> actual{};
    std::array<std::byte, 16 * cache_line> expected{};
};

TEST(Copy, EveryKernelWritesItsRangeAndNothingElse) {
    const std::array<CopyKernel, 3> kernels{[](std::byte* to, const std::byte* from,
                                               std::size_t count) { copy_bytes(to, from, count); },
                                            copy_within, copy_streaming};
    for (const CopyKernel copy : kernels) {
        for (std::size_t shift = 0; shift < cache_line; ++shift) {
            for (std::size_t count = copy == copy_streaming ? 65 : 0; count < 300; ++count) {
                Canvas canvas;
                const Bytes source = pattern(count, count);
                copy(&canvas.actual[Canvas::start + shift], source.data(), count);
                canvas.expect(Canvas::start + shift, source);
                ASSERT_TRUE(canvas.actual == canvas.expected) << count << " bytes at " << shift;
            }
        }
    }
}

TEST(Copy, ALongCopyHasNoSeamAtAnyLength) {
    constexpr std::size_t longest = 6 * KiB + 5 * cache_line;
    const Bytes source = pattern(1, longest);
    for (const std::size_t shift : {0, 1, 16, 63}) {
        for (std::size_t count = 6 * KiB - 1; count <= longest; ++count) {
            Blob actual(longest + 4 * cache_line, std::byte{0xee});
            Blob expected = actual;
            const std::size_t start =
                cache_line + shift - reinterpret_cast<std::uintptr_t>(actual.data()) % cache_line;
            copy_bytes(&actual[start], source.data(), count);
            std::memcpy(&expected[start], source.data(), count);
            ASSERT_EQ(std::memcmp(actual.data(), expected.data(), actual.size()), 0)
                << count << " bytes at " << shift;
        }
    }
}

TEST(Copy, ACopyThroughEmptiesAndRefillsItsRangeOnly) {
    for (const std::size_t shift : {0, 1, 16, 63}) {
        for (std::size_t count = 0; count < 11 * cache_line; ++count) {
            Canvas target;
            Canvas middle;
            const std::size_t at = Canvas::start + shift;
            std::ranges::copy(pattern(1, count), &middle.actual[at]);
            copy_through(&target.actual[5], &middle.actual[at], pattern(2, count).data(), count);
            target.expect(5, pattern(1, count));
            middle.expect(at, pattern(2, count));
            ASSERT_TRUE(target.actual == target.expected && middle.actual == middle.expected)
                << count << " bytes at " << shift;
        }
    }
}

TEST(Copy, APaddedStreamFillsItsOwnLinesOnly) {
    const std::array<std::byte, 12 * cache_line> zeros{};
    for (const std::size_t before : {0, 1, 32, 64, 65, 128}) {
        for (std::size_t count = 0; count < 300; ++count) {
            Canvas canvas;
            stream_padded(&canvas.actual[Canvas::start], pattern(1, before), pattern(2, count));
            const std::size_t head = round_up(before, cache_line);
            canvas.expect(Canvas::start - head,
                          Bytes(zeros).first(head + round_up(count, cache_line)));
            canvas.expect(Canvas::start - before, pattern(1, before));
            canvas.expect(Canvas::start, pattern(2, count));
            ASSERT_TRUE(canvas.actual == canvas.expected) << before << " + " << count << " bytes";
        }
    }
}

TEST(Error, AnExhaustedLimitComesWithItsCure) {
    EXPECT_EQ(failure_of([] { check_system(true, "open"); }), "");
    errno = EMFILE;
    EXPECT_TRUE(mentions(failure_of([] { check_system(false, "open a socket"); }),
                         {"cannot open a socket: ", "ulimit -n"}));
}

TEST(Handles, ADescriptorIsClosedByItsLastOwnerOnly) {
    const int number = open("/dev/null", O_RDONLY | O_CLOEXEC);
    {
        FileDescriptor last;
        EXPECT_FALSE(last);
        {
            FileDescriptor first(number);
            FileDescriptor second(std::move(first));
            last = std::move(second);
        }
        EXPECT_EQ(last.get(), number);
        EXPECT_NE(fcntl(number, F_GETFD), -1);
    }
    EXPECT_EQ(fcntl(number, F_GETFD), -1);
}

struct Item : Link<> {};

TEST(IntrusiveList, AgreesWithAStandardList) {
    std::array<Item, 8> items;
    IntrusiveList<Item> list;
    std::list<Item*> reference;
    Random random(2);
    for (int step = 0; step < 2000; ++step) {
        Item& item = items[random.below(items.size())];
        if (!std::ranges::contains(reference, &item)) {
            list.push_back(item);
            reference.push_back(&item);
        } else if (random.percent(50)) {
            ASSERT_EQ(&list.pop_front(), reference.front());
            reference.pop_front();
        } else {
            list.for_each([&](Item& visited) {
                if (&visited == &item) IntrusiveList<Item>::erase(visited);
            });
            reference.remove(&item);
        }
        std::list<Item*> seen;
        list.for_each([&](Item& visited) { seen.push_back(&visited); });
        ASSERT_EQ(seen, reference);
        ASSERT_EQ(list.empty(), reference.empty());
    }
}

}  // namespace
}  // namespace godwit::test
