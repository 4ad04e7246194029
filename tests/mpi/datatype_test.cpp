// MPI_Pack and MPI_Unpack, which involve no PML, say what each transfer must give.
#include <cstring>
#include <random>

#include "tests/mpi/checks.hpp"

namespace mpi_tests {
namespace {

struct NamedType {
    const char* name;
    Datatype type;
};

// Each holds twelve doubles, so any of them can receive any other.
std::vector<NamedType> types_of_every_constructor() {
    constexpr MPI_Aint word = sizeof(double);
    std::vector<NamedType> types;
    const auto add = [&](const char* name, auto... how) {
        return types.emplace_back(NamedType{name, Datatype::make(how...)}).type.get();
    };
    const std::array lengths{5, 0, 3, 4};
    const std::array places{20, 2, 9, 3};
    const std::array<MPI_Aint, 4> bytes{-6 * word, 0, 30 * word, 1 * word};
    const std::array<MPI_Aint, 3> block_bytes{16 * word, 8 * word, 24 * word};
    const std::array<MPI_Aint, 1> shift{5 * word};
    const std::array whole{4, 5, 3};
    const std::array part{2, 3, 2};
    const std::array corner{1, 2, 1};
    const std::array grid{6, 8};
    const std::array spread{MPI_DISTRIBUTE_BLOCK, MPI_DISTRIBUTE_CYCLIC};
    const std::array spread_by{MPI_DISTRIBUTE_DFLT_DARG, 2};
    const std::array processes{2, 2};

    MPI_Datatype dense = add("contiguous", MPI_Type_contiguous, 12, MPI_DOUBLE);
    MPI_Datatype vector = add("vector", MPI_Type_vector, 4, 3, 5, MPI_DOUBLE);
    add("column", MPI_Type_vector, 12, 1, 2, MPI_DOUBLE);
    add("backward hvector", MPI_Type_create_hvector, 6, 2, -3 * word, MPI_DOUBLE);
    add("reversed without gaps", MPI_Type_vector, 12, 1, -1, MPI_DOUBLE);
    add("indexed", MPI_Type_indexed, 4, lengths.data(), places.data(), MPI_DOUBLE);
    add("hindexed", MPI_Type_create_hindexed, 4, lengths.data(), bytes.data(), MPI_DOUBLE);
    add("indexed block", MPI_Type_create_indexed_block, 3, 4, places.data(), MPI_DOUBLE);
    add("hindexed block", MPI_Type_create_hindexed_block, 3, 4, block_bytes.data(), MPI_DOUBLE);
    add("shifted contiguous", MPI_Type_create_hindexed_block, 1, 12, shift.data(), MPI_DOUBLE);
    add("padded contiguous", MPI_Type_create_resized, dense, -2 * word, 17 * word);
    add("negative extent", MPI_Type_create_resized, dense, 0, -12 * word);
    add("subarray", MPI_Type_create_subarray, 3, whole.data(), part.data(), corner.data(),
        MPI_ORDER_FORTRAN, MPI_DOUBLE);
    add("darray", MPI_Type_create_darray, 4, 3, 2, grid.data(), spread.data(), spread_by.data(),
        processes.data(), MPI_ORDER_C, MPI_DOUBLE);
    add("dup", MPI_Type_dup, vector);

    const auto pair = Datatype::make(MPI_Type_vector, 2, 1, 3, MPI_DOUBLE);
    const std::array members{4, 4};
    const std::array<MPI_Aint, 2> member_bytes{40 * word, 2 * word};
    const std::array<MPI_Datatype, 2> member_types{MPI_DOUBLE, pair.get()};
    add("nested struct", MPI_Type_create_struct, 2, members.data(), member_bytes.data(),
        member_types.data());
    return types;
}

// Patterned memory that covers `count` elements of a type, with a margin on both sides.
class Elements {
public:
    Elements(MPI_Datatype element_type, int element_count, std::uint64_t seed)
        : type(element_type), count(element_count) {
        constexpr MPI_Aint margin = 64;
        MPI_Aint lower = 0;
        MPI_Aint extent = 0;
        MPI_Aint true_extent = 0;
        MPI_Type_get_extent(type, &lower, &extent);
        MPI_Type_get_true_extent(type, &lower, &true_extent);
        const MPI_Aint reach = (count - 1) * extent;
        origin_ = margin + std::max<MPI_Aint>(-lower, 0) + std::max<MPI_Aint>(-reach, 0);
        memory_.resize(origin_ + lower + true_extent + std::max<MPI_Aint>(reach, 0) + margin);
        write_pattern(memory_, seed);
    }

    void* data() { return memory_.data() + origin_; }

    void assign(Elements from) {
        int size = 0;
        MPI_Pack_size(from.count, from.type, MPI_COMM_SELF, &size);
        std::vector<std::byte> packed(size + 1);
        int position = 0;
        MPI_Pack(from.data(), from.count, from.type, packed.data(), size, &position, MPI_COMM_SELF);
        position = 0;
        MPI_Unpack(packed.data(), size, &position, data(), from.count, type, MPI_COMM_SELF);
    }

    bool operator==(const Elements& other) const {
        return std::memcmp(memory_.data(), other.memory_.data(), memory_.size()) == 0;
    }

    MPI_Datatype type;
    int count;

private:
    MPI_Aint origin_;
    std::vector<std::byte> memory_;
};

void transfer(MPI_Datatype sent, MPI_Datatype received, int count, int spare_elements = 0) {
    constexpr std::uint64_t background = 99;
    Elements out(sent, count, seed_of(job.rank, count));
    Elements in(received, count + spare_elements, background);
    MPI_Request send = MPI_REQUEST_NULL;
    MPI_Status status{};
    MPI_Isend(out.data(), count, sent, job.right, 0, job.comm, &send);
    MPI_Recv(in.data(), in.count, received, job.left, 0, job.comm, &status);
    wait(send);

    Elements expected(received, in.count, background);
    expected.assign(Elements(sent, count, seed_of(job.left, count)));
    EXPECT_TRUE(in == expected);
    int type_size = 0;
    MPI_Type_size(sent, &type_size);
    EXPECT_EQ(bytes_in(status), std::size_t(count) * type_size);
}

TEST(Datatypes, EveryConstructorAgainstAnother) {
    const auto types = types_of_every_constructor();
    for (std::size_t i = 0; i < types.size(); ++i) {
        const NamedType& sent = types[i];
        const NamedType& received = types[(i + 1) % types.size()];
        for (const int count : {1, scaled(701, 7'001)}) {
            note(count, " of ", sent.name, " into ", received.name);
            transfer(sent.type.get(), received.type.get(), count, static_cast<int>(i % 2));
        }
    }
}

TEST(Datatypes, EveryPairOfConstructors) {
    if (job.light) GTEST_SKIP();
    const auto types = types_of_every_constructor();
    for (const NamedType& sent : types) {
        for (const NamedType& received : types) {
            for (const int count : {1, 3, 401}) {
                note(count, " of ", sent.name, " into ", received.name);
                transfer(sent.type.get(), received.type.get(), count);
            }
        }
    }
}

// Members follow each other with gaps, forwards or backwards, so that no two overlap.
Datatype random_type(std::mt19937& random, int depth) {
    const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
    const std::array<MPI_Datatype, 4> leaves{MPI_CHAR, MPI_SHORT, MPI_FLOAT, MPI_DOUBLE};
    if (depth == 0) return Datatype::make(MPI_Type_contiguous, 1 + below(5), leaves.at(below(4)));
    if (below(2) == 0) {
        const int length = 1 + below(2);
        return Datatype::make(MPI_Type_vector, 1 + below(depth == 1 ? 24 : 4), length,
                              length + below(3), random_type(random, depth - 1).get());
    }
    std::vector<Datatype> members;
    std::vector<MPI_Datatype> handles;
    std::vector<int> lengths;
    std::vector<MPI_Aint> places;
    const bool backwards = below(2) == 0;
    MPI_Aint used = 0;
    for (int count = 2 + below(3); count > 0; --count) {
        handles.push_back(members.emplace_back(random_type(random, below(depth))).get());
        lengths.push_back(1 + below(3));
        MPI_Aint lower = 0;
        MPI_Aint extent = 0;
        MPI_Type_get_extent(handles.back(), &lower, &extent);
        const MPI_Aint span = lengths.back() * extent;
        places.push_back((backwards ? -used - span : used) - lower);
        used += span + below(9);
    }
    return Datatype::make(MPI_Type_create_struct, static_cast<int>(handles.size()), lengths.data(),
                          places.data(), handles.data());
}

TEST(Datatypes, RandomNestedTypes) {
    for (int seed = 0; seed < scaled(12, 150); ++seed) {
        std::mt19937 random(seed);
        const Datatype type = random_type(random, 1 + seed % 4);
        int size = 0;
        MPI_Type_size(type.get(), &size);
        for (const int count : {1, 1 + (seed % 8 == 0 ? 700'000 : 20'000) / size}) {
            note(count, " of the type with seed ", seed);
            transfer(type.get(), type.get(), count);
        }
    }
}

TEST(Datatypes, PredefinedTypesWithGaps) {
    for (MPI_Datatype type : {MPI_SHORT_INT, MPI_DOUBLE_INT, MPI_LONG_DOUBLE_INT}) {
        for (const int count : {1, 2, scaled(5'003, 100'003)}) {
            note(count, " elements");
            transfer(type, type, count);
        }
    }
}

// With 27 bytes an element, fragments end inside the doubles and the short.
TEST(Datatypes, FragmentsEndInsideElements) {
    const std::array lengths{1, 3, 1};
    const std::array<MPI_Datatype, 3> members{MPI_CHAR, MPI_DOUBLE, MPI_SHORT};
    const auto record = [&](std::array<MPI_Aint, 3> places) {
        return Datatype::make(MPI_Type_create_struct, 3, lengths.data(), places.data(),
                              members.data());
    };
    const Datatype padded = record({0, 8, 34});
    const Datatype shuffled = record({40, 16, 4});
    for (const int count : {scaled(5'003, 100'003), 157}) {
        note(count, " elements");
        transfer(padded.get(), shuffled.get(), count);
    }
}

TEST(Datatypes, EmptyTypes) {
    const auto empty = Datatype::make(MPI_Type_contiguous, 0, MPI_DOUBLE);
    transfer(empty.get(), empty.get(), 5);
}

TEST(Datatypes, AbsoluteAddressesFromBottom) {
    const auto at_address = [](Buffer& buffer) {
        MPI_Aint address = 0;
        MPI_Get_address(buffer.data(), &address);
        return Datatype::make(MPI_Type_create_hindexed_block, 1, buffer.count(), &address,
                              buffer.type());
    };
    for (const std::size_t size : typical_sizes()) {
        for (const Layout layout : layouts) {
            note(size, " bytes");
            RingMessage message(size, 0, layout, layout);
            MPI_Irecv(MPI_BOTTOM, 1, at_address(message.in).get(), job.left, 0, job.comm,
                      &message.receive);
            MPI_Isend(MPI_BOTTOM, 1, at_address(message.out).get(), job.right, 0, job.comm,
                      &message.send);
            message.finish();
        }
    }
}

TEST(Datatypes, SendMayReadTheSameBytesRepeatedly) {
    const auto repeated = Datatype::make(MPI_Type_vector, 50, 7, 0, MPI_INT);
    const auto plain = Datatype::make(MPI_Type_contiguous, 350, MPI_INT);
    for (const int count : {1, 61}) transfer(repeated.get(), plain.get(), count);
}

TEST(Datatypes, MessageEndsInsideTheReceiveType) {
    const auto pairs = Datatype::make(MPI_Type_vector, 2, 2, 3, MPI_INT);
    const std::array out{1, 2, 3, 4, 5, 6, 7};
    std::array<int, 10> in{};
    MPI_Status status{};
    MPI_Sendrecv(out.data(), out.size(), MPI_INT, job.right, 0, in.data(), 2, pairs.get(), job.left,
                 0, job.comm, &status);
    EXPECT_EQ(in, (std::array{1, 2, 0, 3, 4, 5, 6, 0, 7, 0}));
    int count = 0;
    MPI_Get_count(&status, pairs.get(), &count);
    EXPECT_EQ(count, MPI_UNDEFINED);
    MPI_Get_elements(&status, pairs.get(), &count);
    EXPECT_EQ(count, 7);
}

}  // namespace
}  // namespace mpi_tests
