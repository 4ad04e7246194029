#include "tests/support/mlx5_model/fabric.hpp"

#include <csignal>
#include <iostream>

namespace godwit::mlx5_model {

void Fabric::violation(Context& context, const std::string& what) {
    if (context.gone) return;  // what was read from it means nothing
    if (options.forgive != 0) {
        statistics.forgiven = {};
        what.copy(statistics.forgiven.data(), statistics.forgiven.size() - 1);
        return;
    }
    std::cerr << concat("mlx5 model: process ", context.process, " broke a rule: ", what, '\n');
    violated = true;
    context.gone = true;
    ::kill(context.process, SIGABRT);
}

bool Fabric::step() {
    now = Clock::now();
    if (!link_down && statistics.requests >= options.link_down_after) {
        link_down = true;
        for (Context& context : contexts) context.raise(IBV_EVENT_PORT_ERR, 1);
    }
    bool worked = false;
    for (Context& context : contexts) {
        if (context.gone || !context.doorbell_pages) continue;
        hear_arming(context);
        worked |= hear_doorbells(*this, context);
        for (const auto& [number, qp] : context.queue_pairs) {
            worked |= execute_requests(*this, *qp);
            if (qp->state == IBV_QPS_ERR) flush_receives(*this, *qp);
            worked |= write_completions(*this, *qp, now);
        }
    }
    return worked;
}

}  // namespace godwit::mlx5_model
