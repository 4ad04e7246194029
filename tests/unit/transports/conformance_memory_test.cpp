// The promises of the transport contract about registration, get, put and shared words.
#include <sys/mman.h>

#include <algorithm>

#include "tests/support/failure.hpp"
#include "tests/unit/transports/conformance.hpp"

namespace godwit::test {
namespace {

enum class Op : std::uint8_t { get, put };
constexpr std::size_t margin = 67;

// Fresh pages of one host, registered only as far as its memory mode demands.
class Memory {
public:
    Memory(TestHost& host, Access access, Bytes content)
        : mode_(host.memory_mode()),
          pages_(static_cast<std::byte*>(mmap(nullptr, content.size() + 1, PROT_READ | PROT_WRITE,
                                              MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)),
                 Unmap{content.size() + 1}),
          bytes_(pages_.get() + 1, content.size()) {
        std::memcpy(bytes_.data(), content.data(), content.size());
        if (access == Access::put_source || access == Access::get_source) {
            check_system(mprotect(pages_.get(), content.size() + 1, PROT_READ) == 0, "protect");
        }
        const bool local = access == Access::put_source || access == Access::get_target;
        static std::uint64_t keys = 0;
        if (local ? mode_.local_keys : mode_.remote_keys) {
            region_ = host.transport().register_memory(bytes_, access, ++keys);
            if (!region_) throw std::logic_error("register_memory gave no region");
        }
    }

    Bytes bytes() const { return bytes_; }

    Rma towards(const Memory& remote, std::size_t offset, std::size_t length) const {
        const auto start = reinterpret_cast<std::uintptr_t>(remote.bytes_.data());
        return {bytes_.subspan(offset, length),
                region_.get(),
                {(mode_.virtual_address ? start : 0) + offset,
                 remote.region_ ? remote.region_->remote_key() : RemoteKey{}}};
    }

private:
    MemoryMode mode_;
    Mapping pages_;
    MutableBytes bytes_;
    std::unique_ptr<Region> region_;
};

// Moves `size` bytes from the middle of a read-only source to the middle of a target.
class Transfer {
public:
    Transfer(Op op, TestHost& caller, TestHost& peer, std::size_t size)
        : op_(op),
          caller_(caller),
          peer_(peer),
          size_(size),
          source_(op == Op::get ? peer : caller,
                  op == Op::get ? Access::get_source : Access::put_source,
                  pattern(size, size + 2 * margin)),
          target_(op == Op::get ? caller : peer,
                  op == Op::get ? Access::get_target : Access::put_target, background()) {}

    // Starts every piece before it waits for any. False if denied.
    bool run(std::size_t piece) {
        Channel& channel = caller_.channel(peer_);
        piece = std::min(piece, channel.capabilities().longest_rma(op_ == Op::put));
        RmaResult result = RmaResult::started;
        for (std::size_t at = 0; at < size_ && result == RmaResult::started; at += piece) {
            const std::size_t length = std::min(piece, size_ - at);
            poll_until({&caller_, &peer_}, "a get or put to stop being busy", [&] {
                const std::uint32_t before = done_.pending;
                result = op_ == Op::get
                             ? channel.get(target_.towards(source_, margin + at, length), done_)
                             : channel.put(source_.towards(target_, margin + at, length), done_);
                EXPECT_TRUE(result == RmaResult::started || done_.pending == before);
                return result != RmaResult::busy;
            });
        }
        poll_until({&caller_, &peer_}, "gets or puts to end", [&] { return done_.pending == 0; });
        return result == RmaResult::started;
    }

    void expect_exactly_the_middle_moved() const {
        Blob expected = blob_of(background());
        std::memcpy(&expected[margin], &source_.bytes()[margin], size_);
        EXPECT_TRUE(same_bytes(target_.bytes(), expected)) << size_ << " bytes";
    }

private:
    Bytes background() const { return pattern(size_ + 1, size_ + 2 * margin); }

    Op op_;
    TestHost& caller_;
    TestHost& peer_;
    std::size_t size_;
    Completion done_;
    Memory source_;
    Memory target_;
};

// Gives the obstacle if the transfer is impossible, and otherwise checks it.
std::string check_transfer(Op op, TestHost& caller, TestHost& peer, std::size_t size,
                           std::size_t piece = unlimited) {
    const Capabilities& capabilities = caller.channel(peer).capabilities();
    if (op == Op::get ? capabilities.get : capabilities.put) {
        Transfer transfer(op, caller, peer, size);
        if (transfer.run(piece)) {
            // Only a later packet proves to the peer that a put has landed.
            Stream stream(caller, peer);
            if (op == Op::put) stream.send(Way::send, 0);
            stream.finish();
            transfer.expect_exactly_the_middle_moved();
            return {};
        }
    }
    EXPECT_FALSE(capabilities.rma_obstacle.empty()) << "a missing get or put has a reason";
    return "unavailable: " + capabilities.rma_obstacle;
}

void check_all_sizes(Op op, TestHost& caller, TestHost& peer) {
    const std::string obstacle = check_transfer(op, caller, peer, 1);
    if (!obstacle.empty()) GTEST_SKIP() << obstacle;
    for (const std::size_t size : {7, 32, 33, 64, 65, 4096, 4097, 300'001}) {
        EXPECT_EQ(check_transfer(op, caller, peer, size), "");
    }
    // More pieces than a queue is likely to hold.
    EXPECT_EQ(check_transfer(op, caller, peer, 30'000, 100), "");
}

TEST_P(Conformance, GetReadsExactlyItsRangeOfReadOnlyPages) { check_all_sizes(Op::get, *a, *b); }

TEST_P(Conformance, PutWritesExactlyItsRangeFromReadOnlyPages) { check_all_sizes(Op::put, *a, *b); }

TEST_P(Conformance, EveryMemoryModeThatIsAgreedWorksFromBothEnds) {
    std::vector<MemoryMode> tried;
    for (unsigned bits = 0; bits < 16; ++bits) {
        const MemoryMode offer{(bits & 1) != 0, (bits & 2) != 0, (bits & 4) != 0, (bits & 8) != 0};
        const MemoryMode mode = info.memory_mode(offer);
        if (mode.beyond(offer) != MemoryMode{} || std::ranges::contains(tried, mode)) continue;
        tried.push_back(mode);
        SCOPED_TRACE(mode.describe());
        open_pair(offer);
        for (const Op op : {Op::get, Op::put}) {
            const std::string obstacle = check_transfer(op, *a, *b, 5000);
            EXPECT_EQ(check_transfer(op, *b, *a, 5000), obstacle);
        }
    }
}

// All RDMA transports register alike, and each refusal takes a second, so one stands for them all.
TEST(RdmaKeys, OpenNothingBeyondTheirTransfer) {
    const auto info = std::ranges::find(registered_transports(), "rc_verbs", &TransportInfo::name);
    if (info == registered_transports().end() ||
        std::ranges::none_of(info->probe({}), &Resource::usable)) {
        GTEST_SKIP() << "there is no RDMA device";
    }
    const auto failure = [&](Op op, Access granted, std::size_t length) {
        TestHost caller(*info, {{1, 0}}, {});
        TestHost owner(*info, {{1, 1}}, {});
        const Memory local(caller, Access::get_target, pattern(1, 101));
        const Memory remote(owner, granted, pattern(2, 100));
        const auto start = op == Op::get ? &Channel::get : &Channel::put;
        Completion done;
        (caller.channel(owner).*start)(local.towards(remote, 0, length), done);
        return failure_of(
            [&] { poll_until({&caller}, "RDMA", [&] { return done.pending == 0; }); });
    };
    EXPECT_EQ(failure(Op::get, Access::get_source, 100), "");
    EXPECT_TRUE(mentions(failure(Op::get, Access::get_source, 101), {"remote access"}));
    EXPECT_TRUE(mentions(failure(Op::get, Access::put_target, 100), {"remote access"}));
    EXPECT_TRUE(mentions(failure(Op::put, Access::get_target, 100), {"remote access"}));
}

TEST_P(Conformance, SharedWordsAreCrossedBetweenTheEnds) {
    if (is_loopback()) GTEST_SKIP() << "a loopback has one end";
    for (Stream stream : {Stream(*a, *b), Stream(*b, *a)}) {
        stream.send(Way::send, 0);
        stream.finish();
    }
    const SharedWords ours = a->channel(*b).shared_words();
    const SharedWords theirs = b->channel(*a).shared_words();
    ASSERT_EQ(ours.own.size(), theirs.peers.size());
    ASSERT_EQ(ours.peers.size(), theirs.own.size());
    if (ours.own.empty()) GTEST_SKIP() << info.name << " has no shared words";
    std::uint64_t value = 0;
    for (const auto side : {ours.own, theirs.own}) {
        for (auto& word : side) word = ++value;
    }
    value = 0;
    for (const auto side : {theirs.peers, ours.peers}) {
        for (const auto& word : side) EXPECT_EQ(word.load(), ++value);
    }
}

}  // namespace
}  // namespace godwit::test
