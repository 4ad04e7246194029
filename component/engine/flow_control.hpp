#pragma once

#include <algorithm>
#include <cstdint>

#include "component/engine/matching/message.hpp"

// A sender spends credit on each eager message, so that everything a receiver could be made to
// store fits its budget. Credit that is out and messages that are stored share that budget.

namespace godwit {

using Credit = std::int64_t;

// Covers a Message, the allocator's headers and the message's share of the indexes.
inline constexpr Credit message_overhead = 384;
static_assert(sizeof(Message) <= message_overhead / 2);

constexpr Credit cost_of(std::size_t payload) {
    return static_cast<Credit>(payload) + message_overhead;
}

// What a receiver publishes, so that senders start without asking.
struct CreditTerms {
    Credit limit = 0;
    Credit share = 0;  // the first credit of each rank of its own job

    Credit first_credit(bool same_job) const;
    // Messages from this size on could never be granted.
    std::size_t eager_below() const;
};

class Budget {
public:
    Budget(std::size_t limit, std::uint32_t ranks);

    const CreditTerms& terms() const { return terms_; }
    Credit stored() const { return stored_; }
    void store(Credit cost) { stored_ += cost; }
    void discard(Credit cost) { stored_ -= cost; }

private:
    friend class Allowance;

    Credit available() const { return terms_.limit - promised_ - stored_; }

    CreditTerms terms_;
    Credit promised_;  // every rank's share from the start, connected or not
    Credit bonus_;     // left for widening the windows of busy senders
    Credit stored_ = 0;
};

// The receiver's account of one sender's credit.
class Allowance {
public:
    Allowance(Budget& budget, bool same_job);

    // False if it is time to `refill`.
    bool spend(Credit cost) { return (left_ -= cost) >= low_water_; }
    bool would_run_low(Credit cost) const { return left_ - cost < low_water_; }
    bool covers(Credit cost) const { return left_ >= cost; }
    bool is_of_another_job() const { return unbudgeted_ != 0; }

    // Gives the credit to grant, which may be 0. It tries to cover `need` too.
    Credit refill(Credit need = 0);

private:
    Credit budgeted() const { return std::max<Credit>(left_ - unbudgeted_, 0); }

    Credit left_;  // grants on their way included
    Credit low_water_;
    // Processes of other jobs come and go, and would take their last credit with them for good.
    Credit unbudgeted_;
    Credit promised_;  // as counted in the budget; never below budgeted()
    Credit window_;
    Budget& budget_;
};

}  // namespace godwit
