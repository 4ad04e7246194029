#include "tests/support/world.hpp"

#include <algorithm>

#include "component/engine/diagnostics.hpp"
#include "tests/support/require.hpp"

namespace godwit::test {
namespace {

#ifdef GODWIT_FUZZER
constexpr std::size_t guard_bytes = 0;  // AddressSanitizer's own guards notice reads too
#else
constexpr std::size_t guard_bytes = 64;
#endif
constexpr std::byte guard{0xa5};

bool is_guard(Bytes bytes) {
    return bytes.empty() ||
           (bytes[0] == guard && same_bytes(bytes.first(bytes.size() - 1), bytes.subspan(1)));
}

// What a receive's buffer holds beforehand.
Bytes old_content(std::size_t capacity) { return pattern(0, capacity); }

void mark_done(bool& done) { require(!std::exchange(done, true), "an operation finished twice"); }

}  // namespace

UserMemory::UserMemory(Bytes content, bool scattered)
    : storage_(content.size() + 2 * guard_bytes, guard),
      bytes_(storage_.data() + guard_bytes, content.size()),
      scattered_(scattered) {
    std::ranges::copy(content, bytes_.begin());
    if (scattered_) std::ranges::reverse(bytes_);
}

Buffer UserMemory::buffer() {
    return scattered_ ? Buffer{nullptr, bytes_.size(), this} : Buffer{bytes_.data(), bytes_.size()};
}

Blob UserMemory::reclaim() {
    Blob content = blob_of(bytes_);
    if (scattered_) std::ranges::reverse(content);
    std::ranges::fill(bytes_, guard);
    reclaimed_ = true;
    return content;
}

void UserMemory::check() const {
    require(
        is_guard(Bytes(storage_).first(guard_bytes)) && is_guard(Bytes(storage_).last(guard_bytes)),
        "memory next to a user's buffer was written");
    require(!reclaimed_ || is_guard(bytes_), "a buffer was written after its operation finished");
}

MutableBytes UserMemory::scattered_range(std::size_t offset, std::size_t length) {
    require(!reclaimed_, "a packer was used after its operation finished");
    require(offset <= bytes_.size() && length <= bytes_.size() - offset, "a packer was overrun");
    return bytes_.subspan(bytes_.size() - offset - length, length);
}

void UserMemory::pack(std::size_t offset, MutableBytes out) {
    std::ranges::reverse_copy(scattered_range(offset, out.size()), out.begin());
}

void UserMemory::unpack(std::size_t offset, Bytes in) {
    require(offset == unpacked_ || offset == 0, "unpack did not continue where it had ended");
    std::ranges::reverse_copy(in, scattered_range(offset, in.size()).begin());
    unpacked_ = offset + in.size();
}

TestReceive::TestReceive(std::size_t capacity, How how)
    : memory(old_content(capacity), how.scattered), context(how.context) {}

bool TestReceive::got(const TestSend& send) const {
    const std::size_t filled = std::min(content.size(), send.payload.size());
    return done && status.size == send.payload.size() && status.signature.tag == send.tag &&
           status.signature.source == send.origin.rank &&
           same_bytes(Bytes(content).first(filled), send.payload.first(filled)) &&
           same_bytes(Bytes(content).subspan(filled), old_content(content.size()).subspan(filled));
}

Process::Process(World& world, int rank) : world_(world), rank_(rank) {
    Parameters parameters;
    for (const auto& [name, value] : world.options_.settings) parameters.set(name, value);
    const auto ranks = static_cast<std::uint32_t>(world.size());
    engine_.emplace(static_cast<Runtime&>(*this), Job{World::id_of(rank), ranks, ranks}, parameters,
                    world.transports_, world.options_.offer);
}

Communicator& Process::communicator(unsigned context) {
    Communicator*& known = communicators_[context];
    if (known == nullptr) {
        known = &engine().add_communicator({0, context}, Rank{rank_}, world_.size(), &known);
    }
    return *known;
}

void Process::free_communicator(unsigned context) {
    engine().remove_communicator(communicator(context));
    communicators_.erase(context);
}

TestSend& Process::send(int destination, int tag, std::size_t size, How how) {
    TestSend& send = sends.emplace_back(pattern(++world_.messages_, size), how);
    send.destination = destination;
    send.context = how.context;
    send.buffer = send.memory.buffer();
    send.tag = Tag{tag};
    send.synchronous = how.synchronous;
    send.attended = how.attended;
    send.one_of_many = how.one_of_many;
    send.on_done = [](Send& finished) {
        auto& self = static_cast<TestSend&>(finished);
        mark_done(self.done);
        require(same_bytes(self.memory.reclaim(), self.payload), "a send's buffer was changed");
    };

    Communicator& on = communicator(how.context);
    Sender& sender = engine().peer_at(on, Rank{destination}).sender;
    send.origin = on.origin;
    send.number = sender.next_number();
    if (!how.scattered && !how.synchronous &&
        engine().send_brief(on, Rank{destination}, send.tag, {send.buffer.data, size}) != nullptr) {
        send.on_done(send);
    } else {
        engine().start(on, Rank{destination}, send);
    }
    return send;
}

TestCancel& Process::cancel(TestSend& send) {
    TestCancel& cancel = send.cancel.emplace();
    cancel.number = send.number;
    cancel.tag = send.tag;
    cancel.on_done = [](Cancel& finished) { mark_done(static_cast<TestCancel&>(finished).done); };
    engine().start(communicator(send.context), Rank{send.destination}, cancel);
    return cancel;
}

TestReceive& Process::prepare(int source, int tag, std::size_t capacity, How how) {
    TestReceive& receive = receives.emplace_back(capacity, how);
    receive.communicator = &communicator(how.context);
    receive.buffer = receive.memory.buffer();
    receive.pattern = {Rank{source}, Tag{tag}};
    receive.attended = how.attended;
    receive.on_done = [](Receive& finished) {
        auto& self = static_cast<TestReceive&>(finished);
        mark_done(self.done);
        self.content = self.memory.reclaim();
    };
    return receive;
}

TestReceive& Process::receive(int source, int tag, std::size_t capacity, How how) {
    TestReceive& receive = prepare(source, tag, capacity, how);
    engine().start(receive);
    return receive;
}

TestReceive* Process::receive_probed(int source, int tag, std::size_t capacity, How how) {
    Message* const message =
        Engine::matched_probe(communicator(how.context), {Rank{source}, Tag{tag}});
    if (message == nullptr) return nullptr;
    TestReceive& receive = prepare(source, tag, capacity, how);
    engine().start(*message, receive);
    return &receive;
}

const Message* Process::probe(int source, int tag, unsigned context) {
    const Signature pattern{Rank{source}, Tag{tag}};
    const Message* const message = Engine::probe(communicator(context), pattern);
    if (message == nullptr) Engine::seek(communicator(context), pattern);
    return message;
}

unsigned Process::progress() {
    now_ += std::chrono::microseconds(10);
    return engine().progress(caller);
}

void Process::check_memory() const {
    for (const TestSend& send : sends) send.memory.check();
    for (const TestReceive& receive : receives) receive.memory.check();
}

Blob Process::address_of(ProcessId peer) {
    Blob address = world_[static_cast<int>(peer.rank)].engine().address();
    if (world_.garble_address) world_.garble_address(address);
    return address;
}

ProcessId Process::member(void* /*communicator*/, Rank rank) {
    return World::id_of(static_cast<int>(rank));
}

std::string Process::describe(ProcessId process) {
    return concat("rank ", process.rank, " on node", process.rank);
}

std::string Process::name(void* communicator) {
    return concat("communicator ",
                  (*static_cast<Communicator**>(communicator))->origin.context.low);
}

void Process::say_once(const std::string& topic, const std::string& text) {
    world_.said.try_emplace(topic, text);
}

World::World(WorldOptions options) : options_(std::move(options)) {
    for (const FakeOptions& fake : options_.fakes) {
        transports_.push_back(networks_.emplace_back(fake).info());
    }
    for (const TransportInfo& info : registered_transports()) {
        if (std::ranges::contains(options_.real_transports, info.name)) transports_.push_back(info);
    }
}

Process& World::operator[](int rank) {
    return processes_.try_emplace(rank, *this, rank).first->second;
}

bool World::is_quiet() {
    for (const FakeNetwork& network : networks_) {
        if (network.statistics().in_flight != 0) return false;
    }
    for (auto& [rank, process] : processes_) {
        if (!process.engine().commons().awake.empty()) return false;
    }
    return true;
}

void World::settle() {
    // A real transport does not show what it holds, so quiet has to last.
    const unsigned quiet_enough = options_.real_transports.empty() ? 1 : 200;
    for (unsigned idle = 0; idle < quiet_enough || !is_quiet();) {
        unsigned events = 0;
        for (auto& [rank, process] : processes_) events += process.progress();
        idle = events == 0 ? idle + 1 : 0;
        if (idle < 10'000) continue;
        std::string queues;
        for (auto& [rank, process] : processes_) {
            queues += concat("\nrank ", rank, describe_queues(process.engine()));
        }
        require(false, "ranks stay awake with nothing moving:", queues);
    }
    for (const auto& [rank, process] : processes_) process.check_memory();
}

bool World::is_clean() {
    for (const FakeNetwork& network : networks_) {
        if (network.statistics().live_regions != 0) return false;
    }
    for (auto& [rank, process] : processes_) {
        if (process.engine().commons().budget.stored() != 0) return false;
    }
    return true;
}

}  // namespace godwit::test
