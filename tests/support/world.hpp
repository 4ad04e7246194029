#pragma once

#include <deque>

#include "component/engine/engine.hpp"
#include "tests/support/fake_transport.hpp"

namespace godwit::test {

// A user's memory that notices what the engine must not do to it, and throws std::logic_error.
// A scattered one holds its stream backwards, so that only a Packer can reach it.
class UserMemory final : Packer, Pinned {
public:
    UserMemory(Bytes content, bool scattered);

    Buffer buffer();
    // The user takes it back and overwrites it. Gives what it held.
    Blob reclaim();
    // Nothing was written around it, or in it since `reclaim`.
    void check() const;

private:
    void pack(std::size_t offset, MutableBytes out) override;
    void unpack(std::size_t offset, Bytes in) override;
    MutableBytes scattered_range(std::size_t offset, std::size_t length);

    Blob storage_;
    MutableBytes bytes_;
    bool scattered_;
    bool reclaimed_ = false;
    std::size_t unpacked_ = 0;
};

struct How {
    bool scattered = false;
    bool synchronous = false;
    bool attended = false;
    unsigned context = 0;
    bool one_of_many = false;
};

struct TestCancel : Cancel {
    bool done = false;
};

struct TestSend : Send {
    TestSend(Bytes content, How how) : payload(content), memory(content, how.scattered) {}

    Bytes payload;
    UserMemory memory;
    int destination = 0;
    unsigned context = 0;
    bool done = false;
    std::optional<TestCancel> cancel;

    bool cancelled() const { return cancel && cancel->done && cancel->succeeded; }
};

struct TestReceive : Receive {
    TestReceive(std::size_t capacity, How how);

    UserMemory memory;
    unsigned context = 0;
    bool done = false;
    Blob content;  // as it was when the receive finished

    // It is done, and holds as much of this message as fits and nothing else.
    bool got(const TestSend& send) const;
};

class World;

// One rank: an engine, and the MPI library around it. Ranks and tags of -1 are wildcards.
class Process final : Runtime, Pinned {
public:
    Process(World& world, int rank);

    Engine& engine() { return *engine_; }
    // Added on first use, with every process of the world.
    Communicator& communicator(unsigned context = 0);
    void free_communicator(unsigned context);

    TestSend& send(int destination, int tag, std::size_t size, How how = {});
    TestCancel& cancel(TestSend& send);
    TestReceive& receive(int source, int tag, std::size_t capacity, How how = {});
    // A matched probe and its receive; null if no message is waiting.
    TestReceive* receive_probed(int source, int tag, std::size_t capacity, How how = {});
    const Message* probe(int source, int tag, unsigned context = 0);

    // Each call takes 10 microseconds on this rank's clock.
    unsigned progress();
    void stop() { engine_.reset(); }
    void check_memory() const;

    Caller caller = Caller::leaves;
    bool is_crowded = false;
    std::deque<TestSend> sends;
    std::deque<TestReceive> receives;

private:
    Blob address_of(ProcessId peer) override;
    ProcessId member(void* communicator, Rank rank) override;
    std::string describe(ProcessId process) override;
    std::string name(void* communicator) override;
    void say_once(const std::string& topic, const std::string& text) override;
    Clock::time_point now() override { return now_; }
    bool shares_core() override { return is_crowded; }

    TestReceive& prepare(int source, int tag, std::size_t capacity, How how);

    World& world_;
    int rank_;
    Clock::time_point now_;
    std::map<unsigned, Communicator*> communicators_;
    std::optional<Engine> engine_;
};

struct WorldOptions {
    int ranks = 2;
    std::vector<std::pair<std::string, std::string>> settings;
    std::vector<FakeOptions> fakes{FakeOptions{}};
    std::vector<std::string> real_transports;
    MemoryMode offer = engine_memory_offer;
};

// The ranks of one job, in one thread. Each starts when it is first named.
class World : Pinned {
public:
    explicit World(WorldOptions options = {});

    static ProcessId id_of(int rank) { return {7, static_cast<std::uint32_t>(rank)}; }
    Process& operator[](int rank);
    void remove(int rank) { processes_.erase(rank); }
    int size() const { return options_.ranks; }
    FakeNetwork& network(std::size_t index = 0) { return networks_.at(index); }
    const FakeStatistics& statistics(std::size_t index = 0) { return network(index).statistics(); }

    // Lets every rank progress until nothing is left to do. Throws std::logic_error if that never
    // happens, or if user memory was damaged.
    void settle();
    // No registration and no unexpected message is left.
    bool is_clean();

    // By topic.
    std::map<std::string, std::string> said;
    // Changes an address on its way to a peer.
    std::function<void(Blob&)> garble_address;

private:
    friend class Process;

    bool is_quiet();

    WorldOptions options_;
    std::uint64_t messages_ = 0;
    std::deque<FakeNetwork> networks_;
    std::vector<TransportInfo> transports_;
    std::map<int, Process> processes_;
};

}  // namespace godwit::test
