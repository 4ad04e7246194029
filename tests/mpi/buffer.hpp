#pragma once

#include <mpi.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace mpi_tests {

// Writes bytes that depend on the seed and on their position, so that misplaced data shows.
void write_pattern(std::span<std::byte> bytes, std::uint64_t seed);
// The position of the first byte that is not what write_pattern gives, or the size.
std::size_t pattern_length(std::span<const std::byte> bytes, std::uint64_t seed);

// Commits and owns a derived datatype.
class Datatype {
public:
    Datatype() = default;
    // Calls a constructor such as MPI_Type_vector with all its arguments but the last.
    template <class Constructor, class... Arguments>
    static Datatype make(Constructor construct, Arguments... arguments) {
        Datatype made;
        construct(arguments..., &made.type_);
        MPI_Type_commit(&made.type_);
        return made;
    }
    Datatype(Datatype&& other) noexcept : type_(std::exchange(other.type_, MPI_DATATYPE_NULL)) {}
    Datatype& operator=(Datatype&& other) noexcept {
        std::swap(type_, other.type_);
        return *this;
    }
    ~Datatype() {
        if (type_ != MPI_DATATYPE_NULL) MPI_Type_free(&type_);
    }

    MPI_Datatype get() const { return type_; }

private:
    MPI_Datatype type_ = MPI_DATATYPE_NULL;
};

enum class Layout : std::uint8_t { contiguous, strided };
inline constexpr std::array layouts{Layout::contiguous, Layout::strided};

// The memory of one message, at an alignment that varies with the size, between guard bytes.
class Buffer {
public:
    // Blank, for a receive.
    explicit Buffer(std::size_t size, Layout layout = Layout::contiguous);
    static Buffer filled(std::size_t size, std::uint64_t seed, Layout layout = Layout::contiguous);

    void* data() { return memory_.data() + start_; }
    int count() const { return layout_ == Layout::strided ? 1 : static_cast<int>(size_); }
    MPI_Datatype type() const { return layout_ == Layout::strided ? type_.get() : MPI_BYTE; }
    std::size_t size() const { return size_; }
    // With the guards and gaps.
    std::span<std::byte> memory() { return memory_; }

    void fill(std::uint64_t seed) { store(memory_, size_, seed); }
    void blank();
    void free_type() { type_ = {}; }

    // Empty if the first `length` bytes hold the pattern and all else, gaps and guards too, is
    // blank. Otherwise says what is wrong.
    std::string fault(std::uint64_t seed, std::size_t length) const;
    std::string fault(std::uint64_t seed) const { return fault(seed, size_); }

    // Calls MPI_Send, MPI_Irecv or the like, with this buffer as the first three arguments.
    template <class Function, class... Rest>
    int call(Function function, Rest... rest) {
        return function(data(), count(), type(), rest...);
    }

    // The same for a function that gives a request.
    template <class Function>
    MPI_Request post(Function function, int peer, int tag, MPI_Comm comm) {
        MPI_Request request = MPI_REQUEST_NULL;
        call(function, peer, tag, comm, &request);
        return request;
    }

private:
    void store(std::vector<std::byte>& memory, std::size_t length, std::uint64_t seed) const;

    std::size_t size_;
    Layout layout_;
    std::size_t start_;
    std::vector<std::byte> memory_;
    Datatype type_;
};

// Room for buffered sends. The destructor waits until they have left.
class AttachedBuffer {
public:
    AttachedBuffer(std::size_t payload, std::size_t messages);
    AttachedBuffer(const AttachedBuffer&) = delete;
    AttachedBuffer& operator=(const AttachedBuffer&) = delete;
    ~AttachedBuffer();

private:
    std::vector<std::byte> memory_;
};

std::size_t bytes_in(const MPI_Status& status);
bool was_cancelled(const MPI_Status& status);
MPI_Status wait(MPI_Request& request);
void wait_all(std::span<MPI_Request> requests);

}  // namespace mpi_tests
