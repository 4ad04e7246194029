#include "tests/support/simulator.hpp"

#include <algorithm>
#include <list>
#include <set>

#include "component/engine/diagnostics.hpp"
#include "tests/support/require.hpp"
#include "tests/support/world.hpp"

namespace godwit::test {
namespace {

constexpr int collective_tag = -7;

WorldOptions draw_world(Random& random) {
    WorldOptions options{.ranks = static_cast<int>(random.between(1, 5)),
                         .fakes = {FakeOptions::awkward(random.next())}};
    const std::string scheme =
        random.one_of({"auto", "auto", "auto", "copy", "get", "put", "split"});
    options.settings = {
        {"rndv_scheme", scheme},
        {"rndv_threshold", random.one_of({"auto", "auto", "0", "1", "200", "1m"})},
        {"unexpected_limit", random.one_of({"64m", "64m", "200k", "8k", "1k", "0"})}};
    // A forced scheme ends the job at a fault; auto has to get round it.
    if (scheme != "auto") return options;
    if (random.percent(30)) {
        options.fakes.push_back(FakeOptions::awkward(random.next()).upward());
    }
    for (FakeOptions& fake : options.fakes) {
        fake.failed_registration_percent = random.one_of({0U, 0U, 30U, 100U});
        if (random.percent(30)) fake.rma_before_denial = random.below(8);
    }
    return options;
}

bool accepts(const TestReceive& receive, const TestSend& send) {
    const auto [source, tag] = receive.pattern;
    return receive.context == send.context &&
           (source == any_source || source == send.origin.rank) &&
           (tag == send.tag || (tag == any_tag && send.tag > any_tag));
}

class Simulation {
public:
    explicit Simulation(std::uint64_t seed)
        : random_(seed), world_(draw_world(random_)), wake_step_(world_.size()) {
        world_.network().tap = [this](ProcessId from, ProcessId to, Label label, Bytes payload) {
            for (const std::uint64_t part : std::initializer_list<std::uint64_t>{
                     from.rank, to.rank, label.kind, label.word, payload.size()}) {
                result_.trace = Random(result_.trace ^ part).next();
            }
            return true;
        };
    }

    SimulationResult run() {
        for (std::size_t step = 0, steps = random_.between(50, 600); step < steps; ++step) {
            // Phases in which sends or receives prevail build deep queues of both kinds.
            if (step % 100 == 0) send_percent_ = random_.one_of({10U, 50U, 90U});
            const std::size_t rank = random_.below(wake_step_.size());
            if (step < wake_step_[rank]) continue;
            if (random_.percent(1)) wake_step_[rank] = step + random_.below(300);
            act(world_[static_cast<int>(rank)]);
        }
        world_.settle();
        for (int rank = 0; rank < world_.size(); ++rank) receive_the_rest(rank);
        world_.settle();
        for (int rank = 0; rank < world_.size(); ++rank) check_end(rank);
        require(world_.is_clean(), "a registration or an unexpected message was left behind");
        const FakeStatistics& statistics = world_.statistics();
        result_.rma_bytes = statistics.get_bytes + statistics.put_bytes;
        result_.denials = statistics.denials;
        result_.trades = statistics.trades;
        return result_;
    }

private:
    int draw_rank() { return static_cast<int>(random_.below(world_.size())); }
    int draw_tag() {
        return random_.percent(10) ? collective_tag : static_cast<int>(random_.below(tags_));
    }
    How draw_how() {
        return {random_.percent(25), random_.percent(15), random_.percent(30),
                random_.percent(other_context_percent_)
                    ? static_cast<unsigned>(random_.between(1, last_context_))
                    : 0U,
                random_.percent(10)};
    }

    std::size_t draw_size() {
        if (has_long_messages_ && random_.percent(3)) return random_.between(0, 1600 * KiB);
        return random_.between(0, random_.one_of<std::size_t>({0, 70, 70, 300, 2000, 20'000}));
    }

    void act(Process& process) {
        if (random_.percent(40)) {
            for (std::size_t count = random_.between(1, 12); count > 0; --count) {
                process.caller = count > 3 ? Caller::waits : Caller::leaves;
                process.is_crowded = count % 4 == 1;
                process.progress();
            }
        } else if (random_.percent(6)) {
            cancel_something(process);
        } else if (random_.percent(send_percent_)) {
            const int destination = draw_rank();
            const int tag = draw_tag();
            const std::size_t size = draw_size();
            process.send(destination, tag, size, draw_how());
        } else {
            receive_something(process);
        }
    }

    void receive_something(Process& process) {
        const int source = random_.percent(30) ? -1 : draw_rank();
        const int tag = random_.percent(30) ? -1 : draw_tag();
        const How how = draw_how();
        const Message* const waiting = process.probe(source, tag, how.context);
        const Status probed = waiting != nullptr ? waiting->status : Status{.size = 20'000};
        const std::size_t capacity = random_.percent(25) ? draw_size() : probed.size;
        const TestReceive* const receive = random_.percent(20)
                                               ? process.receive_probed(source, tag, capacity, how)
                                               : &process.receive(source, tag, capacity, how);
        require(waiting == nullptr || (receive != nullptr && receive->status.size == probed.size &&
                                       receive->status.signature.key() == probed.signature.key()),
                "a receive did not get the message that a probe had just found");
    }

    void cancel_something(Process& process) {
        const auto recent = [this](auto& operations) -> auto& {
            return operations.rbegin()[random_.below(std::min<std::size_t>(operations.size(), 20))];
        };
        if (random_.percent(50) && !process.sends.empty()) {
            if (TestSend& send = recent(process.sends); !send.cancel) process.cancel(send);
        } else if (!process.receives.empty()) {
            TestReceive& receive = recent(process.receives);
            if (Engine::cancel(receive)) withdrawn_.insert(&receive);
        }
    }

    // Whichever source a wildcard picked, MPI's order leaves no choice: taken in posting order,
    // each receive has the first message from that source that it accepts and that is still free.
    // Gives the messages that no receive has.
    std::list<TestSend*> check_order(int rank) {
        std::list<TestSend*> unclaimed;
        for (int source = 0; source < world_.size(); ++source) {
            for (TestSend& send : world_[source].sends) {
                if (send.destination == rank && !send.cancelled()) unclaimed.push_back(&send);
            }
        }
        std::size_t index = 0;
        for (const TestReceive& receive : world_[rank].receives) {
            ++index;
            require(!receive.done || !withdrawn_.contains(&receive),
                    "a cancelled receive finished");
            if (withdrawn_.contains(&receive)) continue;
            const auto due = std::ranges::find_if(unclaimed, [&](const TestSend* send) {
                return accepts(receive, *send) &&
                       (!receive.done || send->origin.rank == receive.status.signature.source);
            });
            if (!receive.done && due == unclaimed.end()) continue;
            if (due == unclaimed.end() || !receive.got(**due) || !(*due)->done) {
                require(false, "receive ", index, " of rank ", rank,
                        !receive.done            ? " never finished"
                        : due == unclaimed.end() ? " got a message that nobody had left for it"
                        : (*due)->done           ? " got the wrong message or the wrong bytes"
                                                 : " finished, but its send did not",
                        describe_queues(world_[rank].engine()));
            }
            unclaimed.erase(due);
        }
        return unclaimed;
    }

    void receive_the_rest(int rank) {
        world_.settle();
        const std::list<TestSend*> rest = check_order(rank);
        for (TestReceive& receive : world_[rank].receives) {
            if (receive.done || !withdrawn_.insert(&receive).second) continue;
            require(Engine::cancel(receive), "an unmatched receive could not be cancelled");
        }
        for (auto last = rest.rbegin(); last != rest.rend(); ++last) {
            const TestSend& send = **last;
            require(!send.cancel, "an unmatched send could not be cancelled");
            require(!send.synchronous || !send.done, "a synchronous send finished unmatched");
            world_[rank].receive(static_cast<int>(send.origin.rank), static_cast<int>(send.tag),
                                 send.payload.size(),
                                 {.scattered = random_.percent(25), .context = send.context});
        }
    }

    void check_end(int rank) {
        require(check_order(rank).empty(), "a message was lost");
        for (const TestSend& send : world_[rank].sends) {
            require(send.done && (!send.cancel || send.cancel->done), "a send never finished");
            ++(send.cancelled() ? result_.cancelled : result_.received);
        }
    }

    Random random_;
    World world_;
    const std::size_t tags_ = random_.one_of<std::size_t>({1, 3, 40});
    // Some runs have more communicators than a peer has slots.
    const unsigned last_context_ = random_.one_of({1U, 1U, slot_count + 2});
    const unsigned other_context_percent_ = last_context_ == 1 ? 20 : 80;
    const bool has_long_messages_ = random_.percent(10);
    unsigned send_percent_ = 0;
    std::vector<std::size_t> wake_step_;  // each rank computes until then
    std::set<const TestReceive*> withdrawn_;
    SimulationResult result_;
};

}  // namespace

SimulationResult simulate(std::uint64_t seed) { return Simulation(seed).run(); }

}  // namespace godwit::test
