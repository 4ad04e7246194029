#pragma once

#include <cstdlib>
#include <filesystem>

#include "tests/support/mlx5_model/protocol.hpp"
#include "transports/ib/verbs.hpp"

namespace godwit::mlx5_model {

inline bool is_running() {
    const char* root = std::getenv("SYSFS_PATH");
    return root != nullptr && std::filesystem::is_socket(std::string(root) + socket_name);
}

// Lets a program on the model steer it. The options of the command line return afterwards.
class Console {
public:
    Console() {
        const std::unique_ptr<ibv_device*, ib::Release<ibv_free_device_list>> list(
            ibv_get_device_list(nullptr));
        context_.reset(ibv_open_device(*list));
    }
    ~Console() { settle(); }

    // Sets the options to those of the command line plus these, and does all work that is due.
    Statistics settle(std::string_view options = {}) {
        Statistics statistics;
        Control request{.answer = &statistics};
        options.copy(request.options.data(), request.options.size() - 1);
        if (::write(context_->cmd_fd, &request, sizeof request) < 0) std::abort();
        return statistics;
    }

private:
    ib::ContextHandle context_;
};

}  // namespace godwit::mlx5_model
