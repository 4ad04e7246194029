#include "component/engine/diagnostics.hpp"

namespace godwit {
namespace {

// Counts all the lines of one heading and keeps the first few.
class Section {
public:
    explicit Section(const char* heading) : heading_(heading) {}

    template <class MakeLine>
    void add(MakeLine make_line) {
        if (++count_ <= most_lines) lines_ += "\n    " + make_line();
    }

    std::string text() const {
        return concat(
            "\n  ", heading_, ": ", count_, lines_,
            count_ > most_lines ? concat("\n    ... and ", count_ - most_lines, " more") : "");
    }

private:
    static constexpr std::size_t most_lines = 10;

    const char* heading_;
    std::size_t count_ = 0;
    std::string lines_;
};

std::string describe(Tag tag) {
    if (tag == any_tag) return "any tag";
    return concat("tag ", static_cast<int>(tag), tag < any_tag ? " (a collective)" : "");
}

std::string describe(Signature signature) {
    return concat("from ",
                  signature.source == any_source
                      ? "any source"
                      : concat("rank ", static_cast<int>(signature.source)),
                  ", ", describe(signature.tag));
}

std::string name(const Engine& engine, const ContextId& context) {
    const Communicator* const communicator = engine.commons().communicators.find(context);
    if (communicator == nullptr || communicator->handle == nullptr) {
        return concat("absent communicator ", context.low);
    }
    return engine.commons().runtime.name(communicator->handle);
}

template <class Visit>
void for_each_matcher(const Engine& engine, Visit visit) {
    engine.commons().communicators.for_each([&](const Communicator& communicator) {
        for (const Matcher& matcher : communicator.matchers)
            visit(communicator.origin.context, matcher);
    });
}

void list_in_flight(const Engine& engine, const Peer& peer, Section& section) {
    Runtime& runtime = engine.commons().runtime;
    const auto add_send = [&](const Send& send, const char* state) {
        section.add([&] {
            return concat(name(engine, send.origin.context), ", to ", runtime.describe(peer.id),
                          ", ", describe(send.tag), ", ", send.buffer.size, " bytes: ", state);
        });
    };
    const auto add_receive = [&](const Receive& receive, const char* protocol) {
        section.add([&] {
            return concat(name(engine, receive.communicator->origin.context), ", ",
                          describe(receive.status.signature), ", ", receive.status.size,
                          " bytes: matched, arriving by ", protocol);
        });
    };
    peer.sender.queued().for_each([&](const Send& send) {
        add_send(send, peer.sender.lacks_credit() ? "queued, waiting for the receiver's credit"
                                                  : "queued, waiting for room in the transport");
    });
    peer.sender.unmatched().for_each(
        [&](const Send& send) { add_send(send, "waiting for the receiver"); });
    if (const Sources* const sources = peer.sender.any_sources()) {
        sources->for_each([&](const Source& source) {
            if (source.send.holds > 1) return;  // listed as queued
            add_send(source.send,
                     source.copy ? "matched, being copied" : "waiting for the receiver");
        });
    }
    if (const Receive* const receive = peer.receiver.filling()) add_receive(*receive, "eager");
    if (const Fetches* const fetches = peer.receiver.any_fetches()) {
        fetches->for_each(
            [&](const Fetch& fetch) { add_receive(fetch.receive, name_of(fetch.scheme)); });
    }
}

template <class Queue>
Gauge depth_gauge(const char* name, const char* help, Queue Matcher::* queue) {
    return {name, help, true, [queue](const Engine& engine) {
                std::uint64_t depth = 0;
                for_each_matcher(engine, [&](const ContextId&, const Matcher& matcher) {
                    (matcher.*queue).for_each([&](const auto&) { ++depth; });
                });
                return depth;
            }};
}

void add_traffic_gauges(std::vector<Gauge>& gauges, const std::string& transport,
                        const std::string& protocol, const std::string& verb,
                        const std::function<Traffic(const Peer&)>& traffic) {
    for (const auto& unit :
         {std::pair{"messages", &Traffic::messages}, {"bytes", &Traffic::bytes}}) {
        gauges.push_back(
            {concat(transport, '_', protocol, '_', unit.first),
             concat("The ", unit.first, ' ', verb, " over ", transport, " by ", protocol), false,
             [=](const Engine& engine) {
                 std::uint64_t sum = 0;
                 for (const auto& [id, peer] : engine.peers()) {
                     const Lane* const lane = peer.route.lane;
                     if (lane == nullptr || lane->info->name != transport) continue;
                     sum += traffic(peer).*unit.second;
                 }
                 return sum;
             }});
    }
}

Gauge transport_counter(const std::string& transport, const CounterInfo& counter) {
    return {concat(transport, '_', counter.name), counter.help, false,
            [=](const Engine& engine) -> std::uint64_t {
                for (const Lane& lane : engine.lanes()) {
                    if (lane.transport && lane.info->name == transport) {
                        return lane.transport->counter(counter.name);
                    }
                }
                return 0;
            }};
}

}  // namespace

std::string describe_queues(const Engine& engine) {
    Section posted("posted receives");
    Section unexpected("unexpected messages");
    Section in_flight("messages in flight");
    for_each_matcher(engine, [&](const ContextId& context, const Matcher& matcher) {
        matcher.posted.for_each([&](const Receive& receive) {
            posted.add([&] {
                return concat(name(engine, context), ", ", describe(receive.pattern), ", up to ",
                              receive.buffer.size, " bytes: no message has matched");
            });
        });
        matcher.unexpected.for_each([&](const Message& message) {
            unexpected.add([&] {
                return concat(name(engine, context), ", ", describe(message.status.signature), ", ",
                              message.status.size,
                              " bytes: ", message.kind == Kind::announce ? "announced" : "stored");
            });
        });
    });
    for (const auto& [id, peer] : engine.peers()) list_in_flight(engine, peer, in_flight);
    return posted.text() + unexpected.text() + in_flight.text();
}

std::uint64_t activity(const Engine& engine) {
    std::uint64_t sum = engine.commons().events;
    for (const auto& [id, peer] : engine.peers()) {
        sum += peer.sender.next_number() + peer.receiver.next_number();
    }
    return sum;
}

std::string describe_lanes(const Engine& engine) {
    std::string text;
    for (const Lane& lane : engine.lanes()) {
        text +=
            concat("\n  ", lane.info->name, ": ",
                   lane.transport ? "open; memory mode: " + lane.mode.describe() : lane.absence);
    }
    return text;
}

std::vector<Gauge> all_gauges(std::span<const TransportInfo> transports) {
    std::vector<Gauge> gauges{
        depth_gauge("posted_receives", "Receives that wait for a message", &Matcher::posted),
        depth_gauge("unexpected_messages", "Messages that wait for a receive",
                    &Matcher::unexpected),
        {"unexpected_bytes", "Memory of unexpected messages, bookkeeping included", true,
         [](const Engine& engine) { return engine.commons().budget.stored(); }}};
    for (const TransportInfo& transport : transports) {
        add_traffic_gauges(gauges, transport.name, "eager", "sent",
                           [](const Peer& peer) { return peer.sender.eager_traffic(); });
        add_traffic_gauges(gauges, transport.name, "rendezvous", "sent",
                           [](const Peer& peer) { return peer.sender.announced_traffic(); });
        for (const Scheme scheme : {Scheme::copy, Scheme::get, Scheme::put, Scheme::split}) {
            add_traffic_gauges(gauges, transport.name, name_of(scheme), "received",
                               [=](const Peer& peer) {
                                   const Fetches* const fetches = peer.receiver.any_fetches();
                                   return fetches != nullptr ? fetches->traffic(scheme) : Traffic{};
                               });
        }
        for (const CounterInfo& counter : transport.counters) {
            gauges.push_back(transport_counter(transport.name, counter));
        }
    }
    return gauges;
}

}  // namespace godwit
