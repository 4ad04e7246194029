#pragma once

#include <map>

#include "component/engine/peer.hpp"

namespace godwit {

// MPI point-to-point semantics for one process. Calls must not overlap. After an Error, or any
// other exception, the job has to end.
class Engine final : Host, Pinned {
public:
    // `runtime` and `transports` outlive the engine.
    Engine(Runtime& runtime, const Job& job, Parameters parameters,
           std::span<const TransportInfo> transports = registered_transports(),
           const MemoryMode& offer = engine_memory_offer);
    // Finishes no operation, and waits only as a Transport's destructor may.
    ~Engine();

    // For peers' Runtime::address_of.
    Blob address() const;

    Communicator& add_communicator(ContextId context, Rank own_rank, std::size_t remote_size,
                                   void* handle);
    // Messages that nobody received are dropped.
    void remove_communicator(Communicator& communicator);

    // Connects on first use.
    Peer& peer_at(Communicator& communicator, Rank destination) {
        Peer* const known = known_peer(communicator, destination);
        return known != nullptr ? *known : resolve(communicator, destination);
    }

    // Null unless the whole message has left, which is quicker than `start` where it works.
    [[gnu::always_inline]] const Sender* send_brief(const Communicator& communicator,
                                                    Rank destination, Tag tag,
                                                    Bytes payload) const {
        Peer* const peer = known_peer(communicator, destination);
        const bool sent = peer != nullptr && commons_.loan.message == nullptr &&
                          peer->sender.send_brief(communicator.origin, tag, payload);
        return sent ? &peer->sender : nullptr;
    }
    void start(Communicator& communicator, Rank destination, Send& send);
    void start(Communicator& communicator, Rank destination, Cancel& cancel);

    void start(Receive& receive) {
        Matcher& matcher = receive.communicator->matcher(receive.pattern.tag);
        Message* const message =
            matcher.unexpected.empty() ? nullptr : matcher.unexpected.take(receive.pattern);
        if (message == nullptr) return matcher.posted.push(receive);
        start(*message, receive);
    }
    // True if the receive was still unmatched. Its on_done then never runs.
    static bool cancel(Receive& receive);

    static const Message* probe(Communicator& communicator, Signature pattern) {
        return communicator.matcher(pattern.tag).unexpected.find(pattern);
    }
    // Says that a probe has found nothing, and will look again after the next progress.
    static void seek(Communicator& communicator, Signature pattern) {
        communicator.matcher(pattern.tag).sought = pattern;
    }
    // Takes the message out of matching, to be handed to the `start` below.
    static Message* matched_probe(Communicator& communicator, Signature pattern) {
        return communicator.matcher(pattern.tag).unexpected.take(pattern);
    }
    void start(Message& message, Receive& receive) {
        auto& source = static_cast<Peer&>(message.receiver->outlet());
        source.receiver.claim(message, receive);
        if (source.is_awake()) advance(source);
    }

    // Gives the number of events, which is 0 when nothing moved.
    unsigned progress(Caller caller = Caller::leaves) {
        end_any_loan();
        unsigned events = 0;
        for (Transport* const transport : open_) {
            if (transport->needs_poll()) events += transport->poll();
        }
        return commons_.awake.empty() ? events : events + advance_peers(caller);
    }

    const Commons& commons() const { return commons_; }
    const std::vector<Lane>& lanes() const { return lanes_; }
    const std::map<ProcessId, Peer>& peers() const { return peers_; }

private:
    const Job& job() const override { return job_; }
    const Parameters& parameters() const override { return parameters_; }
    Inbox& inbox(ProcessId id) override { return peer(id); }
    std::string describe(ProcessId id) override { return commons_.runtime.describe(id); }
    void warn(const std::string& text) override;

    static Peer* known_peer(const Communicator& communicator, Rank destination) {
        const auto index = static_cast<std::uint32_t>(destination);
        return index < communicator.peers.size() ? communicator.peers[index] : nullptr;
    }
    Peer& peer(ProcessId id);
    Peer& resolve(Communicator& communicator, Rank destination);
    // Comes before any call to a transport.
    void end_any_loan() {
        if (commons_.loan.message != nullptr) [[unlikely]]
            end_loan();
    }
    void end_loan();
    void end_trade();
    void connect(Peer& peer);
    void advance(Peer& peer, Caller caller = Caller::leaves);
    unsigned advance_peers(Caller caller = Caller::leaves);

    std::vector<Transport*> open_;
    const Job job_;
    const Parameters parameters_;
    Commons commons_;
    std::map<ProcessId, Peer> peers_;
    std::vector<Lane> lanes_;
};

}  // namespace godwit
