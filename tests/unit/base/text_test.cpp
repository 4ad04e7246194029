#include "base/text.hpp"

#include <gtest/gtest.h>

#include "base/bytes.hpp"

namespace godwit {
namespace {

TEST(Text, SizesMeanTheSameHoweverTheyAreTyped) {
    for (const char* typed : {"16384", "16k", "16K", " 16 KiB\r\n", "16kb", "\"16k\"", "0x4000"}) {
        EXPECT_EQ(parse_size(normalise(typed)), 16 * KiB) << typed;
    }
    EXPECT_EQ(parse_size("1.5m"), 1536 * KiB);
}

TEST(Text, AmbiguousOrOversizedSizesAreRefused) {
    for (const char* typed : {"", "k", "-1", "1.000k", "1,000", "1.5", "16 kk", "99999999999t"}) {
        EXPECT_EQ(parse_size(typed), std::nullopt) << typed;
    }
}

}  // namespace
}  // namespace godwit
