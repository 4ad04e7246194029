// What the conformance suite cannot see of shm: its pool, ring, bell and door.
#include <sys/stat.h>
#include <sys/wait.h>

#include <algorithm>
#include <list>

#include "tests/support/failure.hpp"
#include "tests/support/random.hpp"
#include "tests/support/stream.hpp"
#include "transports/shm/outbound.hpp"

namespace godwit::test {
namespace {

using namespace shm;

// A receiver as the pool sees it, with the packets that it has yet to read.
struct PoolReader {
    std::unique_ptr<Ring> ring = std::make_unique<Ring>();
    Tenancy tenancy{*ring};
    std::deque<std::pair<Bytes, Bytes>> unread;  // where it is, and what was put there

    bool is_sent(Pool& pool, Bytes content, std::size_t aligned = 0) {
        const MutableBytes room = pool.reserve(tenancy, content.size(), content.size(), aligned);
        if (room.empty()) return false;
        EXPECT_EQ((reinterpret_cast<std::uintptr_t>(room.data()) + aligned) % cache_line, 0U);
        std::memcpy(room.data(), content.data(), content.size());
        unread.emplace_back(room, content);
        const PoolSpan span = pool.commit(tenancy, room, ring->consumed + unread.size());
        EXPECT_LE(span.offset + span.length, pool_bytes);
        return true;
    }

    void read_one() {
        EXPECT_TRUE(same_bytes(unread.front().first, unread.front().second)) << "overwritten";
        unread.pop_front();
        ++ring->consumed;
    }

    std::size_t bytes_until_full(Pool& pool) {
        std::size_t bytes = 0;
        while (is_sent(pool, pattern(bytes, 16 * KiB))) bytes += 16 * KiB;
        return bytes;
    }
};

TEST(ShmPool, NeverReusesWhatIsUnread) {
    for (std::uint64_t seed = 0; seed < 6; ++seed) {
        Random random(seed);
        Pool pool;
        std::vector<PoolReader> readers(1 + seed * seed);
        std::size_t refusals = 0;
        for (int step = 0; step < 5000 && !HasFailure(); ++step) {
            PoolReader& reader = readers[random.below(readers.size())];
            if (random.percent(20)) pool.note_poll();
            if (random.percent(step % 1000 < 500 ? 85 : 15)) {
                const Bytes content = pattern(step, random.between(1, 32 * KiB));
                if (!reader.is_sent(pool, content, random.below(min_packet))) ++refusals;
            } else if (!reader.unread.empty()) {
                reader.read_one();
            }
        }
        EXPECT_GT(refusals, 0U) << "seed " << seed << " never filled the pool";
    }
}

TEST(ShmPool, SleepersLeaveRoomAndGiveEverythingBack) {
    Pool pool;
    std::array<PoolReader, 4> readers;
    for (int round = 0; round < 3; ++round) {
        EXPECT_GE(readers[0].bytes_until_full(pool), pool_bytes / 2 - 2 * slab_bytes);
        for (std::size_t next = 1; next < readers.size(); ++next) {
            EXPECT_GE(readers[next].bytes_until_full(pool), slab_bytes);
        }
        for (PoolReader& reader : readers) {
            while (!reader.unread.empty()) reader.read_one();
        }
        pool.note_poll();
    }
}

TEST(ShmPool, OnceExhaustedLooksAtOtherReceiversOnlyAfterAPoll) {
    Pool pool;
    std::array<PoolReader, 8> readers;
    for (PoolReader& reader : readers) reader.bytes_until_full(pool);
    PoolReader& first = readers.front();
    while (!first.unread.empty()) first.read_one();
    EXPECT_EQ(readers.back().bytes_until_full(pool), 0U);
    EXPECT_TRUE(pool.has_chores());
    pool.note_poll();
    EXPECT_GT(readers.back().bytes_until_full(pool), pool_bytes / 8);
}

TEST(ShmPool, TakesNoMemoryBeforeItsFirstPacketAndMoreOnlyForABacklog) {
    Pool pool;
    const auto bytes_taken = [&] {
        struct stat status{};
        EXPECT_EQ(::fstat(pool.file().get(), &status), 0);
        return static_cast<std::size_t>(status.st_blocks) * 512;
    };
    EXPECT_EQ(bytes_taken(), 0U);
    PoolReader reader;
    ASSERT_TRUE(reader.is_sent(pool, pattern(0, 300)));
    const std::size_t first = bytes_taken();
    EXPECT_GT(first, 0U);
    for (int count = 0; count < 300; ++count) {
        reader.read_one();
        ASSERT_TRUE(reader.is_sent(pool, pattern(count, 30 * KiB)));
    }
    EXPECT_EQ(bytes_taken(), first);
    const std::size_t backlog = reader.bytes_until_full(pool);
    EXPECT_GE(bytes_taken(), backlog);
}

class Shm : public testing::Test {
protected:
    TestHost& add_host() {
        const auto rank = static_cast<std::uint32_t>(hosts.size());
        return hosts.emplace_back(test::transport_named("shm"), Job{{1, rank}}, Parameters{});
    }

    Address address() {
        const Blob blob = host.transport().address();
        Bytes bytes = blob;
        return take<Address>(bytes);
    }

    std::list<TestHost> hosts;
    TestHost& host = add_host();
    const FileDescriptor pool_file = create_memory("test-pool", pool_bytes);
    Door own_door;
};

TEST_F(Shm, RecordsOfEveryLengthSurviveManyLapsOfAFullRing) {
    Stream stream(host, add_host());
    Random random(1);
    for (int lap = 0; lap < 300; ++lap) {
        const auto longest = random.one_of<std::size_t>({8, 24, max_inline, max_inline + 40});
        while (stream.try_send(Way::send, random.between(longest / 2, longest))) {
        }
        stream.finish();
    }
}

TEST_F(Shm, LongMessagesPassWhileSleepersHoldTheWholePool) {
    std::list<Stream> to_sleepers;
    for (int count = 0; count < 8; ++count) {
        Stream& to_sleeper = to_sleepers.emplace_back(host, add_host());
        while (to_sleeper.try_send(Way::send_part, MiB)) {
        }
    }
    Stream stream(host, add_host());
    ASSERT_FALSE(stream.try_send(Way::send, stream.max_packet())) << "the pool is not exhausted";
    for (int count = 0; count < 200; ++count) stream.send(Way::send_part, 8 * KiB);
    stream.finish();
    for (Stream& to_sleeper : to_sleepers) to_sleeper.finish();
    EXPECT_TRUE(stream.try_send(Way::send, stream.max_packet()));
}

TEST_F(Shm, RingsThatFellQuietAreHeardAtTheNextPoll) {
    // More senders than the bell has bits.
    std::vector<Admission> senders(ring_bits + 7);
    for (std::uint32_t rank = 0; rank < senders.size(); ++rank) {
        senders[rank] = call_at(address(), {2, rank}, pool_file, own_door);
    }
    for (int count = 0; count < 10'000; ++count) host.poll();
    EXPECT_LE(std::ranges::count(senders, 0U, [](auto& one) { return one.ring->unwatched.load(); }),
              2);
    Pool pool;
    Door door;
    Inbound inbound(door, host);
    for (std::uint32_t rank = 0; rank < senders.size(); ++rank) {
        Outbound channel({pool, inbound, {}}, host.id(), address(), std::move(senders[rank]));
        ASSERT_TRUE(channel.send({}, {}));
        host.poll();
        EXPECT_EQ(host.received_from({2, rank}).size(), 1U) << rank;
    }
}

// Counts numbered packets until one is wrong.
struct CountingInbox final : Inbox {
    bool deliver(Label label, Bytes payload) override {
        intact =
            intact && label.word == count && same_bytes(payload, pattern(count, payload.size()));
        ++count;
        return true;
    }

    std::uint32_t count = 0;
    bool intact = true;
};

// ThreadSanitizer goes by address, so here both ends use one mapping of the ring and of the pool.
TEST_F(Shm, TwoThreadsStreamThroughOneRingAndPool) {
    constexpr std::uint32_t packets = 30'000;
    Pool pool;
    Door door;
    Inbound inbound(door, host);
    Admission admission{Shared<Ring>(create_memory("test-ring", sizeof(Ring)))};
    Tenancy nobody(*admission.ring);
    const auto alias = [](void* start) { return Mapping(static_cast<std::byte*>(start), {}); };
    CountingInbox inbox;
    Shuttle shuttle;
    RingReader reader({.ring = Shared<Ring>(alias(&*admission.ring)),
                       .pool = alias(pool.reserve(nobody, 1, 1, 0).data())},
                      inbox, shuttle);
    Outbound channel({pool, inbound, {}}, host.id(), {}, std::move(admission));

    std::thread sender([&] {
        Random random(3);
        for (std::uint32_t count = 0; count < packets; ++count) {
            const Bytes payload = pattern(count, random.below(random.one_of({9, 300, 4096})));
            while (!channel.send({count}, payload)) std::this_thread::yield();
        }
    });
    for (unsigned delivered = 0; delivered < packets; reader.drain(delivered)) {
        if (!reader.has_packet()) std::this_thread::yield();
    }
    sender.join();
    EXPECT_TRUE(inbox.intact);
    EXPECT_EQ(inbox.count, packets);
}

TEST_F(Shm, ALastingPacketKeepsItsPlaceUntilTheNextPollOnlyIfItIsKept) {
    Pool pool;
    Door door;
    Inbound inbound(door, host);
    Admission admission = call_at(address(), {2, 0}, pool.file(), own_door);
    const Ring& ring = *admission.ring;
    Outbound channel({pool, inbound, {}}, host.id(), address(), std::move(admission));
    ASSERT_TRUE(channel.send({}, pattern(0, KiB)));
    host.hurry();
    host.poll();
    EXPECT_EQ(host.received_from({2, 0}).at(0).label.flags, Label::lasting);
    EXPECT_EQ(ring.consumed, 0U);
    host.poll();
    const std::uint64_t after_first = ring.consumed;
    EXPECT_NE(after_first, 0U);

    host.keeps_payloads = false;
    ASSERT_TRUE(channel.send({}, pattern(1, KiB)));
    host.poll();
    EXPECT_GT(ring.consumed, after_first);
}

TEST_F(Shm, ACorruptRecordIsAnErrorAndNoOverrun) {
    std::uint32_t rank = 0;
    for (const RecordHeader header : {RecordHeader{0, 0, inline_form, max_inline + 1},
                                      RecordHeader{0, 0, pooled_form, sizeof(PoolSpan)}}) {
        const Admission sender = call_at(address(), {2, ++rank}, pool_file, own_door);
        const PoolSpan beyond{pool_bytes - 1, 2};
        std::memcpy(sender.ring->body_at(0), &beyond, sizeof beyond);
        sender.ring->header_at(0) = std::bit_cast<std::uint64_t>(header);
        EXPECT_TRUE(mentions(failure_of([&] { host.poll(); }), {"corrupt"}));
        sender.ring->header_at(0) = 0;
    }
}

TEST_F(Shm, AWrongSecretOrASilentCallerStopsNoOneElse) {
    const FileDescriptor silent = connect_to(address().socket);
    Address guessed = address();
    guessed.secret[1] ^= 1;
    EXPECT_TRUE(
        mentions(failure_of([&] { call_at(guessed, {2, 0}, pool_file, own_door); }), {"refused"}));
    Stream stream(add_host(), host);
    stream.send(Way::send, 8);
    stream.finish();
}

TEST_F(Shm, AnotherUserIsRefusedEvenWithTheSecret) {
    if (geteuid() != 0) GTEST_SKIP() << "only root can become another user";
    const Address target = address();
    const FileDescriptor ring = create_memory("test-ring", sizeof(Ring));
    Blob greeting = blob_of(bytes_of(target.secret));
    greeting.append_range(bytes_of(ProcessId{2, 0}));
    enum Outcome : std::uint8_t { admitted, refused, no_such_user };
    const auto call_as = [&](uid_t user) {
        // Not call_at, which would turn away by itself from a door of another user.
        const pid_t child = fork();
        if (child == 0) {
            if (setuid(user) != 0) _exit(no_such_user);
            const FileDescriptor socket = connect_to(target.socket);
            Blob answer(sizeof(unsigned));
            std::vector<FileDescriptor> files;
            send_with_files(socket, greeting, std::array{ring.get(), pool_file.get()});
            _exit(receive_with_files(socket, answer, files) ? admitted : refused);
        }
        int status = 0;
        waitpid(child, &status, 0);
        return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
    };
    const int stranger = call_as(65534);
    if (stranger == no_such_user) GTEST_SKIP() << "this user namespace has no other user";
    EXPECT_EQ(stranger, refused);
    EXPECT_EQ(call_as(0), admitted);
}

TEST_F(Shm, MemoryThatCouldShrinkIsNotMapped) {
    const FileDescriptor unsealed(memfd_create("test", MFD_CLOEXEC));
    ASSERT_EQ(ftruncate(unsealed.get(), pool_bytes), 0);
    EXPECT_NE(failure_of([&] { map_memory(unsealed, pool_bytes, PROT_READ); }), "");
    EXPECT_NE(failure_of([&] { map_memory(pool_file, 2 * pool_bytes, PROT_READ); }), "");
    EXPECT_NE(ftruncate(pool_file.get(), 0), 0);
}

TEST_F(Shm, CmaIsNotUsedOnAProcessThatLacksTheSecret) {
    Address impostor = address();
    Secret unrelated{};
    impostor.secret_location = reinterpret_cast<std::uintptr_t>(&unrelated);
    Capabilities capabilities = best_capabilities();
    const Cma cma(getpid(), impostor, capabilities);
    EXPECT_FALSE(capabilities.get || capabilities.put);
    EXPECT_NE(capabilities.rma_obstacle, "");
}

}  // namespace
}  // namespace godwit::test
