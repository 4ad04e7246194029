// coll/godwit, on communicators of each size up to the job's. The job must stay on one node.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>
#include <thread>

#include "tests/mpi/checks.hpp"

namespace mpi_tests {
namespace {

struct Team {
    MPI_Comm comm = MPI_COMM_NULL;
    int rank = 0;
    int size = 0;
};

// The ranks are in reverse, so that none is mistaken for the job's.
template <class Case>
void on_each_team(Case run) {
    for (int size = job.light ? std::max(job.size - 1, 1) : 1; size <= job.size; ++size) {
        Team team{.rank = size - 1 - job.rank, .size = size};
        MPI_Comm_split(job.comm, team.rank >= 0 ? 0 : MPI_UNDEFINED, team.rank, &team.comm);
        if (team.rank < 0) continue;
        run(team);
        MPI_Comm_free(&team.comm);
    }
}

// Vectors repeat after this many terms, which no halving divides.
constexpr int period = 251;

std::vector<double> repeated(std::vector<double> values, std::size_t count) {
    while (values.size() < count) values.append_range(std::vector(values));
    values.resize(count);
    return values;
}

// Of such different sizes that other brackets give another sum.
std::vector<double> terms_of(int rank, int count) {
    std::mt19937_64 random(job.seed + seed_of(rank));
    std::vector<double> terms(period);
    for (double& term : terms) term = std::ldexp(static_cast<double>(random()), -(rank * 5 % 11));
    return repeated(terms, count);
}

// The first ranks pair up until a power of two is left. Then neighbours do, level by level.
std::vector<double> documented_sum(int ranks, int count) {
    std::vector<std::vector<double>> sums(ranks);
    for (int rank = 0; rank < ranks; ++rank) sums[rank] = terms_of(rank, period);
    while (sums.size() > 1) {
        const std::size_t goal = std::bit_floor(sums.size() - 1);
        for (auto left = sums.begin(); sums.size() > goal; left = sums.erase(left + 1))
            std::ranges::transform(left[0], left[1], left->begin(), std::plus());
    }
    return repeated(sums[0], count);
}

TEST(HeavyTeams, AllreduceSumsWithTheDocumentedBrackets) {
    on_each_team([](Team team) {
        for (const int count : {1, 7, 1023, 1024, 1025, 4099, 32'768, 32'769, 70'001}) {
            note(count, " doubles on ", team.size, " ranks");
            const std::vector expected = documented_sum(team.size, count);
            std::vector terms = terms_of(team.rank, count);
            std::vector<double> sums(count);
            MPI_Allreduce(terms.data(), sums.data(), count, MPI_DOUBLE, MPI_SUM, team.comm);
            EXPECT_TRUE(sums == expected);
            MPI_Allreduce(MPI_IN_PLACE, terms.data(), count, MPI_DOUBLE, MPI_SUM, team.comm);
            EXPECT_TRUE(terms == expected);
        }
    });
}

TEST(HeavyTeams, ReduceHasTheSameBracketsAtEveryRoot) {
    on_each_team([](Team team) {
        for (const int count : {1, 33, 513, 4096}) {
            const std::vector expected = documented_sum(team.size, count);
            for (int root = 0; root < team.size; ++root) {
                if (job.light && root % 5 != 1) continue;
                note(count, " doubles to root ", root, " of ", team.size);
                const bool is_root = team.rank == root;
                std::vector terms = terms_of(team.rank, count);
                std::vector<double> sums(is_root ? count : 0);
                MPI_Reduce(terms.data(), sums.data(), count, MPI_DOUBLE, MPI_SUM, root, team.comm);
                EXPECT_TRUE(!is_root || sums == expected);
                MPI_Reduce(is_root ? MPI_IN_PLACE : terms.data(), is_root ? terms.data() : nullptr,
                           count, MPI_DOUBLE, MPI_SUM, root, team.comm);
                EXPECT_TRUE(terms == (is_root ? expected : terms_of(team.rank, count)));
            }
        }
    });
}

// Shares above 32,768 doubles go in pieces.
TEST(HeavyTeams, ReduceScatterHasTheSameBracketsForAnyShares) {
    on_each_team([](Team team) {
        if (team.size > 16) return;
        const int most = team.size <= 4 ? 70'001 : 700;
        for (const std::array cycle : {std::array{1, 1, 1}, std::array{most, most, most},
                                       std::array{0, most, 3}, std::array{most / 2, 0, most}}) {
            note("shares of ", cycle[0], ", ", cycle[1], " and ", cycle[2], " on ", team.size);
            std::vector<int> shares(team.size);
            for (int rank = 0; rank < team.size; ++rank) shares[rank] = cycle[rank % 3];
            const int count = std::reduce(shares.begin(), shares.end());
            const int start = std::reduce(shares.begin(), shares.begin() + team.rank);
            const int share = shares[team.rank];
            const auto sum = [&](const void* terms, double* sums) {
                cycle[0] == cycle[1]
                    ? MPI_Reduce_scatter_block(terms, sums, share, MPI_DOUBLE, MPI_SUM, team.comm)
                    : MPI_Reduce_scatter(terms, sums, shares.data(), MPI_DOUBLE, MPI_SUM,
                                         team.comm);
            };
            const std::vector all = documented_sum(team.size, count);
            std::vector expected(all.begin() + start, all.begin() + start + share);
            std::vector terms = terms_of(team.rank, count);
            std::vector sums(share + 1, -1.0);
            sum(terms.data(), sums.data());
            EXPECT_TRUE(terms == terms_of(team.rank, count));
            sum(MPI_IN_PLACE, terms.data());
            terms.resize(share);
            EXPECT_TRUE(terms == expected);
            expected.push_back(-1);
            EXPECT_TRUE(sums == expected);
        }
    });
}

// The larger of 0.0 and -0.0, or of a number and a NaN, is whichever comes in a certain place.
TEST(HeavyTeams, AllRanksGetTheSameBits) {
    on_each_team([](Team team) {
        for (const int count : {50, 5000}) {
            std::mt19937_64 random(job.seed + seed_of(team.rank));
            std::vector<double> values(count);
            for (double& value : values) value = std::array{0.0, -0.0, std::nan("")}[random() % 3];
            std::vector<double> largest(count);
            MPI_Allreduce(values.data(), largest.data(), count, MPI_DOUBLE, MPI_MAX, team.comm);
            MPI_Allreduce(MPI_IN_PLACE, values.data(), count, MPI_DOUBLE, MPI_MAX, team.comm);
            for (const std::vector<double>& own : {largest, values}) {
                std::vector first = own;
                MPI_Bcast(first.data(), count, MPI_DOUBLE, 0, team.comm);
                EXPECT_TRUE(std::ranges::equal(std::as_bytes(std::span(first)),
                                               std::as_bytes(std::span(own))));
            }
        }
    });
}

TEST(HeavyTeams, OrderedOperationsAndPaddedTypesGoToOpenMpi) {
    MPI_Op keep_left = MPI_OP_NULL;
    MPI_Op_create([](void* left, void* right, int* count,
                     MPI_Datatype*) { std::memcpy(right, left, *count * sizeof(int)); },
                  0, &keep_left);
    on_each_team([&](Team team) {
        constexpr int count = 3000;
        std::vector ranks(count, team.rank);
        MPI_Allreduce(MPI_IN_PLACE, ranks.data(), count, MPI_INT, keep_left, team.comm);
        EXPECT_TRUE(ranks == std::vector(count, 0));
        ranks.assign(team.size, team.rank);
        int share = -1;
        MPI_Reduce_scatter_block(ranks.data(), &share, 1, MPI_INT, keep_left, team.comm);
        EXPECT_EQ(share, 0);
        MPI_Reduce_scatter(MPI_IN_PLACE, ranks.data(), std::vector(team.size, 1).data(), MPI_INT,
                           keep_left, team.comm);
        EXPECT_EQ(ranks[0], 0);

        using Located = std::pair<double, int>;
        std::vector places(count, Located{team.rank / 2.0, team.rank});
        MPI_Allreduce(MPI_IN_PLACE, places.data(), count, MPI_DOUBLE_INT, MPI_MAXLOC, team.comm);
        EXPECT_TRUE(places == std::vector(count, Located{(team.size - 1) / 2.0, team.size - 1}));
    });
    MPI_Op_free(&keep_left);
}

TEST(HeavyTeams, NoRankLeavesABarrierBeforeTheLastHasCome) {
    const auto now = [] { return std::chrono::steady_clock::now().time_since_epoch().count(); };
    on_each_team([&](Team team) {
        for (int late = 0; late < team.size; ++late) {
            if (team.rank == late) std::this_thread::sleep_for(std::chrono::milliseconds(1));
            std::int64_t came = now();
            MPI_Barrier(team.comm);
            const std::int64_t left = now();
            MPI_Bcast(&came, 1, MPI_INT64_T, late, team.comm);
            EXPECT_GE(left, came) << "rank " << late << " of " << team.size << " was late";
        }
    });
}

TEST(HeavyTeams, BroadcastFromEveryRootBetweenLayouts) {
    on_each_team([](Team team) {
        for (const std::size_t size : {1, 300, 32'768, 32'769}) {
            for (int root = 0; root < team.size; ++root) {
                note(size, " bytes from root ", root, " of ", team.size);
                Buffer data(size, layouts[(team.rank + size) % 2]);
                if (team.rank == root) data.fill(seed_of(root, size));
                data.call(MPI_Bcast, root, team.comm);
                EXPECT_EQ(data.fault(seed_of(root, size)), "");
            }
        }
    });
}

// An inner rank of the tree packs what it has just unpacked.
TEST(HeavyTeams, BroadcastOfAnIrregularType) {
    const std::array lengths{1, 3, 2};
    const std::array places{7, 0, 4};
    const auto type = Datatype::make(MPI_Type_indexed, 3, lengths.data(), places.data(), MPI_INT);
    on_each_team([&](Team team) {
        const std::vector expected{1, 2, 3, 0, 5, 6, 0, 8, 9, 10, 11, 0, 13, 14, 0, 16};
        std::vector values = team.rank == 0 ? expected : std::vector(expected.size(), 0);
        MPI_Bcast(values.data(), 2, type.get(), 0, team.comm);
        EXPECT_EQ(values, expected);
    });
}

// A block of ints for each rank, with or without a gap after each int.
class Row {
public:
    Row(int ranks, int count, bool has_gaps)
        : count_(count),
          stride_(has_gaps ? 2 : 1),
          ints_(std::size_t(ranks) * count * stride_, -1),
          type_(Datatype::make(MPI_Type_create_resized, MPI_INT, 0, stride_ * sizeof(int))) {}

    // What rank `from` has for rank `to`.
    void put(int block, int from, int to) {
        for (int at = 0; at < count_; ++at)
            ints_[(std::size_t(block) * count_ + at) * stride_] = (at * 32 + from) * 32 + to;
    }
    int* data() { return ints_.data(); }
    MPI_Datatype type() const { return type_.get(); }
    bool operator==(const Row& other) const { return ints_ == other.ints_; }

private:
    int count_;
    std::size_t stride_;
    std::vector<int> ints_;
    Datatype type_;
};

template <class Case>
void on_each_kind_of_row(Case run) {
    on_each_team([&](Team team) {
        // With seven ranks, the receivers fetch the longest blocks.
        const int longest = team.size <= 3 ? 32'768 : team.size == 7 ? 40'000 : 3000;
        for (const int count : {1, 300, scaled(0, longest)}) {
            for (const bool in_place : {false, true}) {
                note(count, " ints each on ", team.size, " ranks, in place: ", in_place);
                // Open MPI has the larger teams, and 4.1.4 mixes up types of different extents.
                const auto row = [&](bool has_gaps) {
                    return Row(team.size, count, has_gaps && team.size <= 16);
                };
                const bool is_odd = team.rank % 2 != 0;
                run(team, count, in_place, row(team.rank < 2), row(is_odd), row(is_odd));
            }
        }
    });
}

TEST(HeavyTeams, AlltoallBetweenLayouts) {
    on_each_kind_of_row([](Team team, int count, bool in_place, Row out, Row in, Row expected) {
        for (int peer = 0; peer < team.size; ++peer) {
            (in_place ? in : out).put(peer, team.rank, peer);
            expected.put(peer, peer, team.rank);
        }
        MPI_Alltoall(in_place ? MPI_IN_PLACE : out.data(), count, out.type(), in.data(), count,
                     in.type(), team.comm);
        EXPECT_TRUE(in == expected);
    });
}

TEST(HeavyTeams, AllgatherBetweenLayouts) {
    on_each_kind_of_row([](Team team, int count, bool in_place, Row out, Row in, Row expected) {
        in_place ? in.put(team.rank, team.rank, 0) : out.put(0, team.rank, 0);
        for (int peer = 0; peer < team.size; ++peer) expected.put(peer, peer, 0);
        MPI_Allgather(in_place ? MPI_IN_PLACE : out.data(), count,
                      in_place ? MPI_DATATYPE_NULL : out.type(), in.data(), count, in.type(),
                      team.comm);
        EXPECT_TRUE(in == expected);
    });
}

// What a rank does not use is null, as MPI allows.
TEST(HeavyTeams, GatherBetweenLayouts) {
    on_each_kind_of_row([](Team team, int count, bool in_place, Row out, Row in, Row expected) {
        const int root = (count + (in_place ? 1 : 0)) % team.size;
        in_place &= team.rank == root;
        in_place ? in.put(root, root, root) : out.put(0, team.rank, root);
        if (team.rank != root) {
            MPI_Gather(out.data(), count, out.type(), nullptr, 0, MPI_DATATYPE_NULL, root,
                       team.comm);
            return;
        }
        for (int peer = 0; peer < team.size; ++peer) expected.put(peer, peer, root);
        MPI_Gather(in_place ? MPI_IN_PLACE : out.data(), in_place ? 0 : count,
                   in_place ? MPI_DATATYPE_NULL : out.type(), in.data(), count, in.type(), root,
                   team.comm);
        EXPECT_TRUE(in == expected);
    });
}

TEST(HeavyTeams, ScatterBetweenLayouts) {
    on_each_kind_of_row([](Team team, int count, bool in_place, Row out, Row in, Row expected) {
        const int root = (count + (in_place ? 1 : 0)) % team.size;
        in_place &= team.rank == root;
        if (!in_place) expected.put(0, root, team.rank);
        if (team.rank == root) {
            for (int peer = 0; peer < team.size; ++peer) out.put(peer, root, peer);
            MPI_Scatter(out.data(), count, out.type(), in_place ? MPI_IN_PLACE : in.data(),
                        in_place ? 0 : count, in_place ? MPI_DATATYPE_NULL : in.type(), root,
                        team.comm);
        } else {
            MPI_Scatter(nullptr, 0, MPI_DATATYPE_NULL, in.data(), count, in.type(), root,
                        team.comm);
        }
        EXPECT_TRUE(in == expected);
    });
}

// A rank whose count is 0 leaves these calls before coll/godwit sees them.
TEST(HeavyTeams, NoDataLeavesNoMessageBehind) {
    const auto empty = Datatype::make(MPI_Type_contiguous, 0, MPI_INT);
    on_each_team([&](Team team) {
        if (team.size > 16) return;
        std::vector ranks(team.size, -1);
        int own = team.rank;
        for (int root = 0; root < team.size; ++root) {
            const int count = team.rank % 2;
            MPI_Gather(&own, count, empty.get(), ranks.data(), count, empty.get(), root, team.comm);
            MPI_Scatter(ranks.data(), count, empty.get(), &own, count, empty.get(), root,
                        team.comm);
        }
        MPI_Gather(&own, 1, MPI_INT, ranks.data(), 1, MPI_INT, 0, team.comm);
        own = -1;
        MPI_Scatter(ranks.data(), 1, MPI_INT, &own, 1, MPI_INT, 0, team.comm);
        EXPECT_EQ(own, team.rank);
    });
}

TEST(HeavyTeams, TooShortABufferIsAnErrorAndIsNotOverrun) {
    MPI_Comm_set_errhandler(job.comm, MPI_ERRORS_RETURN);
    Buffer data = job.rank == 0 ? Buffer::filled(200, 1) : Buffer(job.rank == 1 ? 100 : 200);
    EXPECT_EQ(data.call(MPI_Bcast, 0, job.comm), job.rank == 1 ? MPI_ERR_TRUNCATE : MPI_SUCCESS);
    EXPECT_EQ(data.fault(1), "");
    MPI_Comm_set_errhandler(job.comm, MPI_ERRORS_ARE_FATAL);
}

}  // namespace
}  // namespace mpi_tests
