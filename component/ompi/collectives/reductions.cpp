#include "component/ompi/collectives/reductions.hpp"

#include "component/ompi/collectives/broadcast.hpp"

namespace godwit::ompi {
namespace {

// From here on, halving the work saves more than the step costs that shares the halves out again.
constexpr std::size_t shortest_halved = 8 * KiB;
// A piece stays in the L2 cache from its first step to its last.
constexpr std::size_t longest_piece = 256 * KiB;
// Of all ranks together. The root of a star does all the work alone.
constexpr std::size_t most_star_bytes = 1 * MiB;

// A range of the vector. `values` is what this rank has so far, and may be `result`.
struct Piece {
    std::byte* values;
    std::byte* result;
    std::size_t count;
};

// Sums follow a balanced tree in rank order. Its leaves are a power of two, so the first few of
// them stand for a pair of ranks each.
class Reducer : Pinned {
public:
    Reducer(Team& team, const Reduction& reduction)
        : team_(team),
          reduction_(reduction),
          width_(reduction.type->super.size),
          leaves_(static_cast<int>(std::bit_floor<unsigned>(team.size))),
          pairs_(team.size - leaves_) {}

    [[gnu::always_inline]] void to_all() {
        Piece rest = whole();
        if (suits_a_star()) {
            by_star(0);
            return broadcast(team_, buffer(rest.result, rest.count), 0);
        }
        make_scratch(std::min(rest.count * width_, longest_piece));
        while (rest.count * width_ > longest_piece)
            by_butterfly(split_off(rest, longest_piece / width_));
        by_butterfly(rest);
    }

    void to_root(int root) { suits_a_star() ? by_star(root) : by_tree(root); }

    // In place, a piece of the result covers only values that have been dealt by then.
    void to_each(std::span<const int> shares) {
        const auto most = static_cast<std::size_t>(std::ranges::max(shares));
        const std::size_t step = std::min(most, longest_piece / width_);
        make_scratch((1 + std::bit_width<unsigned>(leaves_)) * step * width_);
        const Piece all = whole();
        for (std::size_t done = 0; done < most; done += step) {
            const auto piece_for = [&](int rank) -> Piece {
                const auto share = static_cast<std::size_t>(shares[rank]);
                const std::size_t offset = std::min(done, share);
                const std::size_t start =
                    std::ranges::fold_left(shares.first(rank), offset, std::plus());
                return {all.values + start * width_, all.result + offset * width_,
                        std::min(step, share - offset)};
            };
            const Piece own = piece_for(team_.rank);
            Piece sum{all.values == all.result ? scratch_ : own.result, own.result, own.count};
            deal(1, piece_for, sum.values, scratch_ + step * width_);
            move_values(sum, sum.result);
        }
    }

private:
    int leaf_of(int rank) const { return std::max(rank / 2, rank - pairs_); }
    int first_rank_of(int leaf) const { return leaf + std::min(leaf, pairs_); }
    bool suits_a_star() const {
        return team_.is_crowded && team_.size <= widest_star &&
               reduction_.count * width_ * team_.size <= most_star_bytes;
    }

    Piece whole() const {
        return {static_cast<std::byte*>(const_cast<void*>(reduction_.input)),
                static_cast<std::byte*>(reduction_.result), reduction_.count};
    }
    Piece split_off(Piece& rest, std::size_t count) const {
        const Piece front{rest.values, rest.result, count};
        rest = {rest.values + count * width_, rest.result + count * width_, rest.count - count};
        return front;
    }
    Buffer buffer(std::byte* data, std::size_t count) const { return {data, count * width_}; }

    void make_scratch(std::size_t bytes) {
        if (bytes <= short_scratch_.size()) return;
        long_scratch_ = std::make_unique_for_overwrite<std::byte[]>(bytes);
        scratch_ = long_scratch_.get();
    }

    // `into` is the right operand too.
    void combine(const std::byte* left, std::byte* into, std::size_t count) const {
        if (count == 0) return;
        mca_coll_base_reduce_local(left, into, static_cast<int>(count), reduction_.type,
                                   reduction_.operation, nullptr);
    }
    void move_values(Piece& piece, std::byte* to) const {
        if (piece.values != to) copy_bytes(to, piece.values, piece.count * width_);
        piece.values = to;
    }

    // Another rank's values land where they spare a copy, and are then absorbed.
    Buffer landing(const Piece& piece) const {
        return buffer(piece.values == piece.result ? scratch_ : piece.result, piece.count);
    }
    void absorb(Piece& piece) const {
        combine(piece.values == piece.result ? scratch_ : piece.values, piece.result, piece.count);
        piece.values = piece.result;
    }

    // One rank takes over from the other. True on the one that goes on.
    bool merge(Piece& piece, int peer, bool goes_on) {
        if (goes_on) {
            team_.receive(peer, landing(piece));
            absorb(piece);
        } else {
            team_.send(peer, buffer(piece.values, piece.count));
        }
        return goes_on;
    }

    // Wherever two branches meet, the one on the root's side goes on.
    void by_tree(int root) {
        Piece piece = whole();
        const int rank = team_.rank;
        make_scratch(2 * piece.count * width_);
        if (rank != root) piece.result = scratch_ + piece.count * width_;
        const auto keeper_of = [&](int leaf) {
            return leaf == leaf_of(root) ? root : first_rank_of(leaf);
        };
        const int leaf = leaf_of(rank);
        bool goes_on = leaf >= pairs_ || merge(piece, rank ^ 1, rank == keeper_of(leaf));
        for (int distance = 1; goes_on && distance < leaves_; distance *= 2) {
            goes_on =
                merge(piece, keeper_of(leaf ^ distance), ((leaf ^ leaf_of(root)) & distance) == 0);
        }
    }

    [[gnu::always_inline]] void by_butterfly(Piece piece) {
        const int rank = team_.rank;
        const int leaf = leaf_of(rank);
        const Buffer result = buffer(piece.result, piece.count);
        if (leaf < pairs_ && !merge(piece, rank ^ 1, rank % 2 == 0))
            return team_.receive(rank ^ 1, result);
        meet_leaves(piece, leaf, 1);
        if (leaf < pairs_) team_.send(rank ^ 1, result);
    }

    // Two leaves that meet hold the same range.
    [[gnu::always_inline]] void meet_leaves(Piece piece, int leaf, int distance) {
        if (distance < leaves_ && piece.count * width_ >= shortest_halved)
            return take_one_half(piece, leaf, distance);
        for (; distance < leaves_; distance *= 2) {
            // Both compute, with the operands in one order: that decides between 0.0 and -0.0.
            const bool is_left = (leaf & distance) == 0;
            if (is_left == (piece.values == piece.result))
                move_values(piece, is_left ? scratch_ : piece.result);
            team_.exchange(first_rank_of(leaf ^ distance), buffer(piece.values, piece.count),
                           landing(piece));
            absorb(piece);
        }
    }

    [[gnu::noinline]] void take_one_half(Piece piece, int leaf, int distance) {
        const int peer = first_rank_of(leaf ^ distance);
        Piece theirs = split_off(piece, piece.count / 2);
        if ((leaf & distance) == 0) std::swap(piece, theirs);
        team_.exchange(peer, buffer(theirs.values, theirs.count), landing(piece));
        absorb(piece);
        meet_leaves(piece, leaf, 2 * distance);
        team_.exchange(peer, buffer(piece.result, piece.count),
                       buffer(theirs.result, theirs.count));
    }

    void by_star(int root) {
        Piece own = whole();
        if (team_.rank != root) return team_.send(root, buffer(own.values, own.count));
        const std::size_t bytes = own.count * width_;
        make_scratch((1 + std::bit_width<unsigned>(leaves_)) * bytes);
        if (own.values == own.result && root != 0) move_values(own, scratch_);
        collect(own, 0, leaves_, own.result, scratch_ + bytes);
    }

    // Each send lives in a stack frame of its own, and all have begun before this rank collects.
    void deal(int distance, const auto& piece_for, std::byte* into, std::byte* spare) {
        const int to = team_.wrapped(team_.rank + distance);
        const Piece piece = piece_for(to);
        if (to == team_.rank) {
            if (piece.count != 0) collect(piece, 0, leaves_, into, spare);
            return;
        }
        std::optional<Team::Departure> departure;
        if (piece.count != 0) departure.emplace(team_, to, buffer(piece.values, piece.count));
        deal(distance + 1, piece_for, into, spare);
        if (departure) departure->finish();
    }

    // Sums that many leaves from `first` on. Each level of the tree takes more of `spare`. Gives
    // `into`, unless the only term is this rank's, which stays where it is. One rank alone computes
    // each sum, so the order of its operands is free.
    std::byte* collect(const Piece& own, int first, int leaves, std::byte* into, std::byte* spare) {
        const int half = leaves / 2;
        const auto branch = [&](int side, std::byte* to, std::byte* rest) {
            if (half != 0) return collect(own, first + side * half, half, to, rest);
            const int rank = first_rank_of(first) + side;
            if (rank == team_.rank) return own.values;
            team_.receive(rank, buffer(to, own.count));
            return to;
        };
        std::byte* const left = branch(0, into, spare);
        if (half == 0 && first >= pairs_) return left;
        const std::byte* const right =
            branch(1, left == into ? spare : into, spare + own.count * width_);
        combine(left == into ? right : left, into, own.count);
        return into;
    }

    Team& team_;
    const Reduction& reduction_;
    const std::size_t width_;
    const int leaves_;
    const int pairs_;
    alignas(cache_line) std::array<std::byte, 8 * KiB> short_scratch_;
    std::unique_ptr<std::byte[]> long_scratch_;
    std::byte* scratch_ = short_scratch_.data();
};

}  // namespace

void all_reduce(Team& team, const Reduction& reduction) { Reducer(team, reduction).to_all(); }

void reduce(Team& team, const Reduction& reduction, int root) {
    Reducer(team, reduction).to_root(root);
}

void reduce_scatter(Team& team, const Reduction& reduction, std::span<const int> shares) {
    Reducer(team, reduction).to_each(shares);
}

void barrier(Team& team) {
    std::byte nothing{};
    Reducer(team, {&nothing, &nothing, 0, MPI_BYTE, MPI_BOR}).to_all();
}

}  // namespace godwit::ompi
