// put: the sender writes into the receiver's memory.

#include "component/engine/rendezvous/scheme.hpp"

namespace godwit {
namespace {

class PutWindow final : public Window {
public:
    explicit PutWindow(const Setup& setup) : Window(setup, Access::put_target) {
        outlet_.queue(Kind::put, request());
    }

    Step advance() override {
        if (!reply_) return Step::waiting;
        return reply_->succeeded != 0 ? Step::finished : Step::failed;
    }
};

class PutService final : public Service {
public:
    explicit PutService(const Setup& setup) : Service(setup) {}

    bool advance() override {
        const Route& route = setup_.outlet.route;
        const RangeRequest& request = setup_.request;
        if (!view_) {
            if (!usable(request.target, route)) return decline(foreign_keys);
            try {
                view_.emplace(route, setup_.source.send.buffer, request.offset, request.length,
                              Access::put_source);
            } catch (const Error& error) {
                return decline(error.what());
            }
            mover_.start(view_->rma(request.offset, request.length, request.target.memory));
        }
        const Step step = mover_.advance(setup_.outlet);
        if (step == Step::waiting) return false;
        return step == Step::finished ? succeed() : decline(route.capabilities().rma_obstacle);
    }

private:
    std::optional<View> view_;
};

}  // namespace

std::unique_ptr<Window> open_put_window(const Window::Setup& setup) {
    return std::make_unique<PutWindow>(setup);
}

std::unique_ptr<Service> serve_put(const Service::Setup& setup) {
    return std::make_unique<PutService>(setup);
}

}  // namespace godwit
