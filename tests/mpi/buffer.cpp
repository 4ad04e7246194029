#include "tests/mpi/buffer.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <stdexcept>

namespace mpi_tests {
namespace {

constexpr std::byte blank_byte{0xa5};
constexpr std::size_t guard_bytes = 64;
// Primes, so that no fragment size lines up with them.
constexpr std::size_t block_bytes = 53;
constexpr std::size_t stride_bytes = 59;

constexpr std::uint64_t pattern_word(std::uint64_t seed, std::size_t position) {
    const std::uint64_t word = ((seed + 1) * 0xd1342543de82ef95 + position) * 0x9e3779b97f4a7c15;
    return word ^ (word >> 29);
}

std::size_t extent(std::size_t size, Layout layout) {
    if (layout == Layout::contiguous) return size;
    return size / block_bytes * stride_bytes + size % block_bytes;
}

Datatype strided_type(std::size_t size) {
    const std::size_t blocks = size / block_bytes;
    const auto body = Datatype::make(MPI_Type_vector, static_cast<int>(blocks), int{block_bytes},
                                     int{stride_bytes}, MPI_BYTE);
    const std::array lengths{1, static_cast<int>(size % block_bytes)};
    const std::array<MPI_Aint, 2> places{0, static_cast<MPI_Aint>(blocks * stride_bytes)};
    const std::array<MPI_Datatype, 2> types{body.get(), MPI_BYTE};
    return Datatype::make(MPI_Type_create_struct, 2, lengths.data(), places.data(), types.data());
}

}  // namespace

void write_pattern(std::span<std::byte> bytes, std::uint64_t seed) {
    std::size_t at = 0;
    for (; at + sizeof seed <= bytes.size(); at += sizeof seed) {
        const std::uint64_t word = pattern_word(seed, at);
        std::memcpy(&bytes[at], &word, sizeof word);
    }
    const std::uint64_t last = pattern_word(seed, at);
    if (at < bytes.size()) std::memcpy(&bytes[at], &last, bytes.size() - at);
}

std::size_t pattern_length(std::span<const std::byte> bytes, std::uint64_t seed) {
    std::size_t at = 0;
    for (; at + sizeof seed <= bytes.size(); at += sizeof seed) {
        const std::uint64_t word = pattern_word(seed, at);
        if (std::memcmp(&bytes[at], &word, sizeof word) != 0) break;
    }
    const std::uint64_t word = pattern_word(seed, at);
    const auto rest = bytes.subspan(at);
    const auto differs = std::ranges::mismatch(rest, std::as_bytes(std::span(&word, 1))).in1;
    return at + (differs - rest.begin());
}

Buffer::Buffer(std::size_t size, Layout layout)
    : size_(size),
      layout_(layout),
      start_(guard_bytes + size % 61),
      memory_(start_ + extent(size, layout) + guard_bytes, blank_byte) {
    if (layout == Layout::strided) type_ = strided_type(size);
}

Buffer Buffer::filled(std::size_t size, std::uint64_t seed, Layout layout) {
    Buffer buffer(size, layout);
    buffer.fill(seed);
    return buffer;
}

void Buffer::blank() { std::ranges::fill(memory_, blank_byte); }

void Buffer::store(std::vector<std::byte>& memory, std::size_t length, std::uint64_t seed) const {
    if (layout_ == Layout::contiguous) return write_pattern({&memory[start_], length}, seed);
    std::vector<std::byte> packed(length);
    write_pattern(packed, seed);
    for (std::size_t at = 0; at < length; at += block_bytes) {
        std::memcpy(&memory[start_ + extent(at, layout_)], &packed[at],
                    std::min(block_bytes, length - at));
    }
}

std::string Buffer::fault(std::uint64_t seed, std::size_t length) const {
    if (length > size_) return "the buffer is too small for " + std::to_string(length) + " bytes";
    std::vector<std::byte> expected(memory_.size(), blank_byte);
    store(expected, length, seed);
    if (std::memcmp(memory_.data(), expected.data(), memory_.size()) == 0) return "";
    const auto [found, wanted] = std::ranges::mismatch(memory_, expected);
    return "offset " + std::to_string(found - memory_.begin() - std::ptrdiff_t(start_)) +
           (*found == blank_byte ? " was not written" : " is wrong") + " in a message of " +
           std::to_string(length) + " bytes";
}

AttachedBuffer::AttachedBuffer(std::size_t payload, std::size_t messages)
    // Open MPI's allocator hands out powers of two.
    : memory_(2 * (payload + messages * MPI_BSEND_OVERHEAD) + 65536) {
    MPI_Buffer_attach(memory_.data(), static_cast<int>(memory_.size()));
}

AttachedBuffer::~AttachedBuffer() {
    void* memory = nullptr;
    int size = 0;
    MPI_Buffer_detach(&memory, &size);
}

std::size_t bytes_in(const MPI_Status& status) {
    MPI_Count bytes = 0;
    MPI_Get_elements_x(&status, MPI_BYTE, &bytes);
    return bytes;
}

bool was_cancelled(const MPI_Status& status) {
    int cancelled = 0;
    MPI_Test_cancelled(&status, &cancelled);
    return cancelled != 0;
}

MPI_Status wait(MPI_Request& request) {
    MPI_Status status{};
    MPI_Wait(&request, &status);
    return status;
}

void wait_all(std::span<MPI_Request> requests) {
    MPI_Waitall(static_cast<int>(requests.size()), requests.data(), MPI_STATUSES_IGNORE);
}

}  // namespace mpi_tests
