#pragma once

#include <unordered_map>

#include "component/engine/rendezvous/copy.hpp"

namespace godwit {

// The sender's side of the rendezvous with one peer: holds each send until the receiver lets it
// go, and serves the receiver's requests meanwhile.
class Sources {
public:
    explicit Sources(Outlet& outlet) : outlet_(outlet) {}

    // Holds the send until `finish`.
    Source& add(Send& send);
    // The same for a send that is about to be announced. A retry gets the same offer.
    Offer offer(Send& send);
    void finish(MessageNumber number);

    void on_copy(const CopyRequest& request);
    void on_range(Kind kind, const RangeRequest& request);

    // True if only a packet from the peer can bring more work.
    bool advance();
    bool is_streaming() const { return !streams_.empty(); }
    // False if nothing has taken the packet's place.
    bool take_up(const Trade& trade) {
        return is_streaming() && trade_copy(trade, streams_.front());
    }

    template <class Visit>
    void for_each(Visit visit) const {
        for (const auto& entry : sources_) visit(entry.second);
    }

private:
    // Registered offers pin memory for as long as the receiver takes to post its receives.
    static constexpr std::size_t most_registered_offers = 64;

    Source& find(MessageNumber number, std::uint64_t begin = 0, std::uint64_t end = 0);
    void retire(Source& source);

    Outlet& outlet_;
    std::unordered_map<MessageNumber, Source> sources_;
    std::size_t offers_ = 0;
    std::vector<std::unique_ptr<Service>> services_;
    IntrusiveList<Source> streams_;
    // Delivery must not call a transport, not even to end a registration.
    std::vector<Source*> finished_;
};

}  // namespace godwit
