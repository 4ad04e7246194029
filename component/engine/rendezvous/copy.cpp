#include "component/engine/rendezvous/copy.hpp"

namespace godwit {
namespace {

// Longer than the pauses of a sender that is in MPI and has other peers to serve.
constexpr std::chrono::microseconds least_patience{50};
// A get is slower than the copy, so a longer message is worth a longer wait.
constexpr std::size_t patience_bytes_per_ns = 8;
// With this much still to come, data would only flush the caches on its way to memory.
constexpr std::size_t uncacheable = 12 * MiB;
// Gets double in length, so a sender that returns soon still finds most of its work left.
constexpr std::size_t first_get = 256 * KiB;
// A sender that also receives must turn to that now and then.
constexpr std::size_t stream_turn = 1 * MiB;

Label label_for(const CopyRequest& request) {
    return label_of(Kind::data, static_cast<std::uint32_t>(request.number));
}

}  // namespace

void CopyReceiver::start(std::list<Fetch>& from, std::list<Fetch>::iterator fetch) {
    const Route& route = outlet_.route;
    fetch->gotten = fetch->length;
    fetch->may_get = !outlet_.commons.settings.scheme && fetch->failure.empty() &&
                     route.capabilities().get && !route.lane->mode.local_keys &&
                     usable(fetch->offer.payload, route) && fetch->receive.buffer.contiguous();
    fetch->sender_waits = fetch->may_get;
    outlet_.queue(Kind::copy, CopyRequest{fetch->number, fetch->done, fetch->length,
                                          fetch->sender_waits ? 1U : 0U});
    fetch->backlog.emplace(outlet_.commons.backlog, fetch->receive.buffer.data, fetch->length);
    if (fetches_.empty()) heard_ = true;
    fetches_.splice(fetches_.end(), from, fetch);
}

bool CopyReceiver::on_data(Label label, Bytes payload) {
    Trade& trade = outlet_.commons.trade;
    trade.give_up();
    heard_ = true;
    auto fetch = fetches_.begin();
    // The oldest can have all its data and still be waiting for a get.
    if (mover_ && fetch->done == fetch->length) ++fetch;
    if (fetch == fetches_.end() || static_cast<std::uint32_t>(fetch->number) != label.word)
        return true;
    if (payload.size() > fetch->length - fetch->done) fail_protocol("more data than was asked for");
    const Buffer& buffer = fetch->receive.buffer;
    const std::size_t coming = std::max(fetch->length, outlet_.commons.backlog.bytes());
    if (coming >= uncacheable && buffer.contiguous() && payload.size() > KiB) {
        copy_streaming(buffer.data + fetch->done, payload.data(), payload.size());
    } else if (outlet_.is_crossing && buffer.contiguous() &&
               (label.flags & Label::tradable) == Label::tradable &&
               fetch->done + payload.size() < fetch->gotten) {
        trade = {&outlet_, payload, buffer.data + fetch->done};
        fetch->done += payload.size();
        outlet_.wake();
        return false;
    } else {
        buffer.write(fetch->done, payload);
    }
    fetch->done += payload.size();
    if (fetch->done < fetch->gotten || (mover_ && fetch == fetches_.begin())) return true;
    finish(fetch);
    return false;
}

bool CopyReceiver::sender_is_away() {
    const Clock::time_point now = outlet_.commons.runtime.now();
    if (std::exchange(heard_, false)) {
        silent_since_ = now;
        next_get_ = first_get;
    }
    return now - silent_since_ > least_patience + std::chrono::nanoseconds(fetches_.front().length /
                                                                           patience_bytes_per_ns);
}

bool CopyReceiver::advance() {
    if (fetches_.empty() || !fetches_.front().may_get) return true;
    Fetch& fetch = fetches_.front();
    if (!mover_) {
        if (!sender_is_away()) return false;
        getting_ = std::min(next_get_, fetch.gotten - fetch.done);
        next_get_ = std::min(next_get_ * 2, long_window);
        const std::size_t offset = fetch.gotten - getting_;
        mover_.emplace(Mover::Verb::get);
        mover_->start({.local = {fetch.receive.buffer.data + offset, getting_},
                       .remote = fetch.offer.payload.memory + offset});
    }
    const Step step = mover_->advance(outlet_);
    if (step == Step::waiting) return false;
    mover_.reset();
    if (step == Step::finished) {
        fetch.gotten -= getting_;
    } else {
        fetch.may_get = false;
    }
    if (fetch.done >= fetch.gotten) finish(fetches_.begin());
    return fetches_.empty();
}

void CopyReceiver::finish(std::list<Fetch>::iterator fetch) {
    Receive& receive = fetch->receive;
    if (fetch->sender_waits) outlet_.queue(Kind::finish, fetch->number);
    fetches_.erase(fetch);
    if (!fetches_.empty()) outlet_.wake();
    receive.on_done(receive);
}

bool stream_copy(Outlet& outlet, Source& source) {
    CopyRequest& rest = *source.copy;
    const std::size_t turn_end = rest.begin + stream_turn;
    while (rest.begin < rest.end) {
        if (rest.begin >= turn_end || !outlet.push(label_for(rest), {}, source.send.buffer,
                                                   rest.begin, rest.end, outlet.is_crossing)) {
            return false;
        }
    }
    return true;
}

bool trade_copy(const Trade& trade, Source& source) {
    CopyRequest& rest = *source.copy;
    const Buffer& buffer = source.send.buffer;
    const std::size_t length = trade.arrived.size();
    if (!buffer.contiguous() || rest.end - rest.begin < length ||
        !trade.outlet->route.channel->trade(trade.arrived, trade.target, label_for(rest),
                                            {buffer.data + rest.begin, length})) {
        return false;
    }
    rest.begin += length;
    return true;
}

}  // namespace godwit
