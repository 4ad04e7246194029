#include "component/engine/flow_control.hpp"

#include <algorithm>

namespace godwit {
namespace {

// Enough to keep any transport's pipeline full.
constexpr auto widest_window = static_cast<Credit>(4 * MiB);
// A budget cannot be set aside for processes that are yet to be spawned, so they start with little.
constexpr auto stranger_credit = static_cast<Credit>(64 * KiB);

}  // namespace

Credit CreditTerms::first_credit(bool same_job) const {
    return same_job ? share : std::min(share, stranger_credit);
}

std::size_t CreditTerms::eager_below() const {
    return static_cast<std::size_t>(std::max<Credit>(limit / 2 - message_overhead, 0));
}

// A quarter for the shares and a quarter for the bonus: idle senders can never hold more than half.
Budget::Budget(std::size_t limit, std::uint32_t ranks)
    : terms_{static_cast<Credit>(limit),
             std::min(static_cast<Credit>(limit / 4 / ranks), widest_window)},
      promised_(terms_.share * ranks),
      bonus_(terms_.limit / 4) {}

Allowance::Allowance(Budget& budget, bool same_job)
    : left_(budget.terms_.first_credit(same_job)),
      low_water_(left_ / 2),
      unbudgeted_(same_job ? 0 : left_),
      promised_(budgeted()),
      window_(left_),
      budget_(budget) {}

Credit Allowance::refill(Credit need) {
    budget_.promised_ -= promised_ - budgeted();

    const Credit widening = std::min({window_, widest_window - window_, budget_.bonus_ / 8});
    window_ += widening;
    budget_.bonus_ -= widening;

    Credit grant = std::min(std::max(window_, need) - left_, budget_.available());
    if (grant < 0 || left_ + grant < need) grant = 0;
    budget_.promised_ -= budgeted();
    left_ += grant;
    promised_ = budgeted();
    budget_.promised_ += promised_;
    low_water_ = left_ / 2;
    return grant;
}

}  // namespace godwit
