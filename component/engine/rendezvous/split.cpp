// split: the receiver gets chunks from the front while the sender puts chunks from the back.
//
// Each side claims a chunk in a shared word before it moves it, so a side that is busy elsewhere
// simply claims none. Without a shared word nothing can be taken back, so the sender is given
// half, and only when it is sure to stay in MPI.

#include <algorithm>
#include <bit>

#include "component/engine/rendezvous/scheme.hpp"

namespace godwit {
namespace {

constexpr std::size_t longest_chunk = 512 * KiB;
constexpr std::uint64_t private_word = ~std::uint64_t{0};

// The chunks from `front` up to `back` are unclaimed. The generation keeps a late sender from
// claiming in a word that has since gone to another window.
struct Claims {
    std::uint32_t generation;
    std::uint16_t front;
    std::uint16_t back;

    std::uint64_t word() const { return std::bit_cast<std::uint64_t>(*this); }
};
static_assert(long_window / longest_chunk <= UINT16_MAX);

// One side's handle on the claims of a window.
class Chunks {
public:
    explicit Chunks(std::size_t length)
        : length_(length),
          chunk_(std::min(round_up((length + 1) / 2, cache_line), longest_chunk)) {}

    std::uint16_t count() const {
        return static_cast<std::uint16_t>((length_ + chunk_ - 1) / chunk_);
    }

    void share(std::atomic<std::uint64_t>& word, Claims first) {
        word_ = &word;
        generation_ = first.generation;
    }
    void keep_private(Claims first) {
        own_word_.store(first.word(), std::memory_order_relaxed);
        share(own_word_, first);
    }

    struct Range {
        std::size_t offset;  // within the window
        std::size_t length;
    };

    // Only the claim itself needs to be atomic: packets order the data.
    std::optional<Range> claim(bool from_front) {
        std::uint64_t seen = word_->load(std::memory_order_relaxed);
        Claims claims{};
        std::size_t index = 0;
        do {
            claims = std::bit_cast<Claims>(seen);
            if (claims.generation != generation_ || claims.front >= claims.back)
                return std::nullopt;
            index = from_front ? claims.front++ : --claims.back;
        } while (!word_->compare_exchange_weak(seen, claims.word(), std::memory_order_relaxed));
        if (index >= count()) fail_protocol("a claim beyond its window");
        return Range{index * chunk_, std::min(chunk_, length_ - index * chunk_)};
    }

private:
    std::size_t length_;
    std::size_t chunk_;
    std::atomic<std::uint64_t> own_word_{0};
    std::atomic<std::uint64_t>* word_ = nullptr;
    std::uint32_t generation_ = 0;
};

class SplitWindow final : public ReadingWindow {
public:
    explicit SplitWindow(const Setup& setup)
        : ReadingWindow(setup, Access::put_target),
          words_(setup.words),
          attended_(setup.offer.attended != 0),
          chunks_(setup.length) {}

    ~SplitWindow() override {
        if (word_ != private_word) words_.in_use &= ~(std::uint64_t{1} << word_);
    }

    Step advance() override {
        if (!started_) {
            if (const Step step = locate_source(); step != Step::finished) return step;
            invite_sender();
            started_ = true;
        }
        Step step = Step::waiting;
        // After a failure the claims go on, with nothing moved, so that the sender stops.
        while ((step = mover_.advance(outlet_)) != Step::waiting) {
            const auto range = chunks_.claim(true);
            if (!range) break;
            ++claimed_;
            mover_.start(
                view_.rma(view_.offset() + range->offset, range->length, *source_ + range->offset));
        }
        if (step == Step::waiting || claimed_ == chunks_.count()) return step;
        if (!reply_) return Step::waiting;
        return reply_->succeeded != 0 ? step : Step::failed;
    }

private:
    void invite_sender() {
        const auto shared = outlet_.route.channel->shared_words().own;
        const auto generation = static_cast<std::uint32_t>(++words_.generation);
        const std::uint16_t count = chunks_.count();
        RangeRequest invitation = request();
        const auto free_word = static_cast<std::size_t>(std::countr_one(words_.in_use));
        if (free_word < std::min<std::size_t>(shared.size(), 64)) {
            word_ = free_word;
            words_.in_use |= std::uint64_t{1} << word_;
            const Claims all{generation, 0, count};
            shared[word_].store(all.word(), std::memory_order_relaxed);
            chunks_.share(shared[word_], all);
            invitation.claims = all.word();
        } else {
            const auto own = static_cast<std::uint16_t>(attended_ ? count / 2 : count);
            chunks_.keep_private({generation, 0, own});
            if (own == count) return;
            invitation.claims = Claims{generation, own, count}.word();
        }
        invitation.shared_word = word_;
        outlet_.queue(Kind::split, invitation);
        // The sender should start before this core is taken up with its own chunks.
        outlet_.flush();
    }

    WordPool& words_;
    bool attended_;
    bool started_ = false;
    std::uint64_t word_ = private_word;
    Chunks chunks_;
    std::size_t claimed_ = 0;
};

// Replies only if it has claimed something: otherwise the receiver does not wait for it.
class SplitService final : public Service {
public:
    explicit SplitService(const Setup& setup) : Service(setup), chunks_(setup.request.length) {}

    bool advance() override {
        const Route& route = setup_.outlet.route;
        const RangeRequest& request = setup_.request;
        if (!claimed_ && !join()) return true;
        Step step = Step::waiting;
        while ((step = mover_.advance(setup_.outlet)) == Step::finished) {
            const auto range = chunks_.claim(false);
            if (!range) return !claimed_ || succeed();
            claimed_ = true;
            const View* const view = exposed_view();
            if (view == nullptr || !usable(request.target, route)) return decline(foreign_keys);
            mover_.start(view->rma(request.offset + range->offset, range->length,
                                   request.target.memory + range->offset));
        }
        return step == Step::failed && decline(route.capabilities().rma_obstacle);
    }

private:
    bool join() {
        const RangeRequest& request = setup_.request;
        const auto first = std::bit_cast<Claims>(request.claims);
        if (request.shared_word == private_word) {
            chunks_.keep_private(first);
            return true;
        }
        const auto shared = setup_.outlet.route.channel->shared_words().peers;
        if (request.shared_word >= shared.size()) return false;
        chunks_.share(shared[request.shared_word], first);
        return true;
    }

    const View* exposed_view() const {
        const auto& views = setup_.source.views;
        const auto found = std::ranges::find_if(views, [this](const View& view) {
            return view.covers(setup_.request.offset, setup_.request.length);
        });
        return found == views.end() ? nullptr : &*found;
    }

    Chunks chunks_;
    bool claimed_ = false;
};

}  // namespace

std::unique_ptr<Window> open_split_window(const Window::Setup& setup) {
    return std::make_unique<SplitWindow>(setup);
}

std::unique_ptr<Service> serve_split(const Service::Setup& setup) {
    return std::make_unique<SplitService>(setup);
}

}  // namespace godwit
