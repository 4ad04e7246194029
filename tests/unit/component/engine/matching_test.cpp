// The matching queues and the strided packer, each against a naive reference.
#include <gtest/gtest.h>

#include <algorithm>
#include <climits>
#include <deque>
#include <list>

#include "component/engine/communicator.hpp"
#include "component/engine/strided.hpp"
#include "tests/support/heap.hpp"
#include "tests/support/random.hpp"

namespace godwit::test {
namespace {

bool naively_matches(Signature pattern, Signature message) {
    if (pattern.source != any_source && pattern.source != message.source) return false;
    return pattern.tag == any_tag || pattern.tag == message.tag;
}

// Feeds the same random history to a Matcher and to two plain lists.
class History {
public:
    explicit History(std::uint64_t seed) : random_(seed) {}

    void run(std::size_t steps, std::size_t phase) {
        unsigned arrivals = 0;
        for (std::size_t step = 0; step < steps && !testing::Test::HasFailure(); ++step) {
            if (step % phase == 0) arrivals = random_.one_of({0U, 20U, 50U, 80U, 100U});
            if (random_.percent(5)) {
                cancel();
            } else if (random_.percent(arrivals)) {
                arrive();
            } else {
                post();
            }
            ASSERT_EQ(matcher_.posted.empty(), posted_.empty());
            ASSERT_EQ(matcher_.unexpected.empty(), unexpected_.empty());
        }
        std::size_t listed = 0;
        matcher_.posted.for_each([&](const Receive&) { ++listed; });
        EXPECT_EQ(listed, posted_.size());
    }

private:
    template <class T, class Accepts>
    static T* take_first(std::list<T*>& list, Accepts accepts) {
        const auto found = std::find_if(list.begin(), list.end(), accepts);
        if (found == list.end()) return nullptr;
        T* const item = *found;
        list.erase(found);
        return item;
    }

    Signature draw(unsigned wildcard_percent) {
        const auto source = static_cast<int>(random_.below(sources_));
        const auto tag = static_cast<int>(INT_MAX - random_.below(tags_) * tag_step_);
        return {random_.percent(wildcard_percent) ? any_source : Rank{source},
                random_.percent(wildcard_percent) ? any_tag : Tag{tag}};
    }

    void arrive() {
        const Signature signature = draw(0);
        const Receive* const due = take_first(posted_, [&](Receive* receive) {
            return naively_matches(receive->pattern, signature);
        });
        if (Receive* const quick = matcher_.posted.next_in_line(signature)) {
            ASSERT_EQ(quick, due);
        }
        ASSERT_EQ(matcher_.posted.take(signature), due);
        if (due != nullptr) return;
        Message& message = messages_.emplace_back();
        message.status.signature = signature;
        // Starts just below the point where the index's 32-bit numbers wrap.
        message.number = UINT32_MAX - 20 + messages_.size();
        matcher_.unexpected.push(message);
        unexpected_.push_back(&message);
    }

    void post() {
        const Signature pattern = draw(wildcard_percent_);
        Message* const due = take_first(unexpected_, [&](Message* message) {
            return naively_matches(pattern, message->status.signature);
        });
        ASSERT_EQ(matcher_.unexpected.find(pattern), due);
        if (due != nullptr) return matcher_.unexpected.erase(*due);
        Receive& receive = receives_.emplace_back();
        receive.pattern = pattern;
        matcher_.posted.push(receive);
        posted_.push_back(&receive);
    }

    void cancel() {
        if (!receives_.empty()) {
            Receive& receive = receives_[random_.below(receives_.size())];
            const bool posted = posted_.remove(&receive) == 1;
            ASSERT_EQ(receive.stamp != Receive::not_posted, posted);
            if (posted) matcher_.posted.erase(receive);
        }
        if (messages_.empty()) return;
        Message& message = messages_[random_.below(messages_.size())];
        const bool waiting = unexpected_.remove(&message) == 1;
        ASSERT_EQ(matcher_.unexpected.find(message.status.signature.source, message.number),
                  waiting ? &message : nullptr);
        if (waiting) matcher_.unexpected.erase(message);
    }

    Random random_;
    std::size_t sources_ = random_.one_of<std::size_t>({1, 3, 50});
    std::size_t tags_ = random_.one_of<std::size_t>({1, 5, 100, 2000});
    std::size_t tag_step_ = random_.one_of<std::size_t>({1, 1 << 20});
    unsigned wildcard_percent_ = random_.one_of({0U, 2U, 30U});
    std::deque<Receive> receives_;
    std::deque<Message> messages_;
    Matcher matcher_;
    std::list<Receive*> posted_;
    std::list<Message*> unexpected_;
};

TEST(Matching, AgreesWithLinearSearchOnShallowHistories) {
    for (std::uint64_t seed = 0; seed < 200 && !HasFailure(); ++seed) {
        SCOPED_TRACE(concat("seed ", seed));
        History(seed).run(300, 25);
    }
}

TEST(Matching, AgreesWithLinearSearchOnDeepHistories) {
    for (std::uint64_t seed = 1000; seed < 1010 && !HasFailure(); ++seed) {
        SCOPED_TRACE(concat("seed ", seed));
        History(seed).run(3000, 600);
    }
}

// Deep enough that the table shrinks when it empties, and that a linear search would never end.
TEST(Matching, ALongQueueDrainsLastFirstAndCanBeUsedAgain) {
    std::vector<Receive> receives(100'000);
    Matcher matcher;
    for (const int depth : {100'000, 100}) {
        for (int tag = 0; tag < depth; ++tag) {
            receives[tag].pattern = {tag % 2 == 0 ? any_source : Rank{1}, Tag{tag}};
            matcher.posted.push(receives[tag]);
        }
        for (int tag = depth - 1; tag >= 0; --tag) {
            ASSERT_EQ(matcher.posted.take({Rank{1}, Tag{tag}}), &receives[tag]);
        }
        EXPECT_TRUE(matcher.posted.empty());
    }
}

// A random grid, as a StridedPacker and as the place of each byte of its stream.
struct Grid {
    explicit Grid(Random& random)
        : block(random.one_of<std::size_t>({1, 2, 3, 4, 8, 12, 16, 24, 32, 33, 100})),
          packer(&memory[memory.size() / 2], block) {
        for (std::size_t at = 0; at < block; ++at) places.push_back(memory.size() / 2 + at);
        auto extent = static_cast<std::ptrdiff_t>(block);
        for (std::size_t levels = random.below(6); levels > 0 && extent < 600; --levels) {
            const auto count = static_cast<std::ptrdiff_t>(
                random.between(1, random.one_of<std::size_t>({5, 5, 40})));
            const std::ptrdiff_t pitch = extent + random.one_of({0, 0, 1, 8});
            const std::ptrdiff_t stride = random.percent(20) ? -pitch : pitch;
            if (!packer.repeat(count, stride)) break;
            const std::size_t inner = places.size();
            for (std::ptrdiff_t copy = 1; copy < count; ++copy) {
                for (std::size_t at = 0; at < inner; ++at) {
                    places.push_back(places[at] + copy * stride);
                }
            }
            extent = count * pitch;
        }
    }

    Blob memory = blob_of(pattern(1, 52 * KiB));
    std::size_t block;
    StridedPacker packer;
    std::vector<std::size_t> places;
};

TEST(Strided, PacksAndUnpacksInPiecesThatEndAnywhere) {
    for (std::uint64_t seed = 0; seed < 1000; ++seed) {
        Random random(seed);
        Grid grid(random);
        const std::size_t size = grid.places.size();
        const Bytes incoming = pattern(2, size);
        Blob stream;
        Blob unpacked = grid.memory;
        for (const std::size_t place : grid.places) {
            unpacked[place] = incoming[stream.size()];
            stream.push_back(grid.memory[place]);
        }
        for (std::size_t at = 0, length = 0; at < size; at += length) {
            length = std::min(size - at, random.between(1, random.one_of<std::size_t>({9, 2000})));
            Blob piece(length);
            grid.packer.pack(at, piece);
            ASSERT_TRUE(same_bytes(piece, Bytes(stream).subspan(at, length))) << "seed " << seed;
            grid.packer.unpack(at, incoming.subspan(at, length));
        }
        ASSERT_TRUE(same_bytes(grid.memory, unpacked)) << "seed " << seed;
    }
}

TEST(PayloadStore, ABurstGetsItsBlocksBackAndNoMoreThanTheBoundIsKept) {
    PayloadStore store(35'000);
    std::array<PayloadStore::Block, 5> burst;
    std::array<const std::byte*, 5> addresses{};
    for (std::size_t index = 0; index < burst.size(); ++index)
        addresses[index] = (burst[index] = store.take(10'000)).get();
    for (PayloadStore::Block& block : burst) store.give(std::move(block), 10'000);

    const std::size_t before = allocations_so_far();
    for (std::size_t index = 0; index < 3; ++index) {
        EXPECT_EQ((burst[index] = store.take(10'000)).get(), addresses[index]);
    }
    burst[3] = store.take(10'000);
    if (heap_is_observable()) {
        EXPECT_EQ(allocations_so_far(), before + 1);
    }
}

}  // namespace
}  // namespace godwit::test
