// get: the receiver reads the sender's memory.

#include "component/engine/rendezvous/scheme.hpp"

namespace godwit {
namespace {

class GetWindow final : public ReadingWindow {
public:
    explicit GetWindow(const Setup& setup) : ReadingWindow(setup, Access::get_target) {}

    Step advance() override {
        if (!started_) {
            if (const Step step = locate_source(); step != Step::finished) return step;
            mover_.start(view_.rma(view_.offset(), view_.length(), *source_));
            started_ = true;
        }
        return mover_.advance(outlet_);
    }

private:
    bool started_ = false;
};

class ExposeService final : public Service {
public:
    explicit ExposeService(const Setup& setup) : Service(setup) {}

    bool advance() override {
        Source& source = setup_.source;
        if (source.offered) return decline(foreign_keys);
        // The receiver asks for a window only after it has finished with the oldest.
        if (source.views.size() == windows_in_flight) source.views.erase(source.views.begin());
        try {
            source.views.emplace_back(setup_.outlet.route, source.send.buffer,
                                      setup_.request.offset, setup_.request.length,
                                      Access::get_source);
        } catch (const Error& error) {
            return decline(error.what());
        }
        return succeed(source.views.back().exposure());
    }
};

}  // namespace

ReadingWindow::ReadingWindow(const Setup& setup, Access access) : Window(setup, access) {
    if (usable(setup.offer.payload, outlet_.route)) {
        source_ = setup.offer.payload.memory + setup.offset;
    } else {
        outlet_.queue(Kind::expose, RangeRequest{number_, setup.offset, setup.length});
    }
}

Step ReadingWindow::locate_source() {
    if (source_) return Step::finished;
    if (!reply_) return Step::waiting;
    if (!usable(reply_->source, outlet_.route)) return Step::failed;
    source_ = reply_->source.memory;
    reply_.reset();
    return Step::finished;
}

std::unique_ptr<Window> open_get_window(const Window::Setup& setup) {
    return std::make_unique<GetWindow>(setup);
}

std::unique_ptr<Service> serve_get(const Service::Setup& setup) {
    return std::make_unique<ExposeService>(setup);
}

}  // namespace godwit
