#pragma once

#include "component/engine/rendezvous/copy.hpp"

namespace godwit {

// The receiver's side of the rendezvous with one peer: picks a scheme for each matched
// announcement, runs its windows, and turns to copy where they fail.
class Fetches {
public:
    explicit Fetches(Outlet& outlet) : outlet_(outlet), copies_(outlet) {}

    void add(Receive& receive, MessageNumber number, const Offer& offer);
    void on_reply(const RangeReply& reply);
    bool on_data(Label label, Bytes payload) { return copies_.on_data(label, payload); }

    // True if only a packet from the peer can bring more work.
    bool advance();
    bool is_copying() const { return !copies_.fetches().empty(); }

    template <class Visit>
    void for_each(Visit visit) const {
        for (const auto* list : {&unstarted_, &windowed_, &copies_.fetches()}) {
            for (const Fetch& fetch : *list) visit(fetch);
        }
    }
    // A message that falls back counts under both schemes.
    Traffic traffic(Scheme scheme) const { return traffic_[std::to_underlying(scheme)]; }

private:
    using Position = std::list<Fetch>::iterator;

    // Bounds staging and registered memory.
    static constexpr std::size_t most_active = 8;

    void start(Position fetch);
    void start_copy(std::list<Fetch>& from, Position fetch);
    void advance_windows(Position fetch);
    bool open_window(Fetch& fetch);
    void finish(std::list<Fetch>& from, Position fetch);

    Outlet& outlet_;
    WordPool words_;
    std::list<Fetch> unstarted_;
    std::list<Fetch> windowed_;  // only the first `most_active` have windows
    CopyReceiver copies_;
    std::array<Traffic, scheme_names.size()> traffic_;
};

}  // namespace godwit
