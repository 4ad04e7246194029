#include "tests/support/random.hpp"

#include <stdexcept>

namespace godwit::test {

std::uint64_t Random::next() {
    std::uint64_t value = state_ += 0x9e3779b97f4a7c15;
    value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
    value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
    return value ^ (value >> 31);
}

std::size_t Random::between(std::size_t least, std::size_t most) {
    return least + next() % (most - least + 1);
}

Bytes pattern(std::uint64_t id, std::size_t size) {
    constexpr std::size_t starts = 65521;
    static const auto noise = [] {
        std::vector<std::uint64_t> words((longest_pattern + starts) / 8 + 1);
        Random random(1);
        for (std::uint64_t& word : words) word = random.next();
        return words;
    }();
    if (size > longest_pattern) throw std::length_error("the pattern is not that long");
    return std::as_bytes(std::span(noise)).subspan(id * 251 % starts, size);
}

bool same_bytes(Bytes left, Bytes right) {
    return left.size() == right.size() &&
           (left.empty() || std::memcmp(left.data(), right.data(), left.size()) == 0);
}

}  // namespace godwit::test
