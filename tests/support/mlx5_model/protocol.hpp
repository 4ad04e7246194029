// What a process on the model says to the adapter, which is a process of its own.
#pragma once

#include <rdma/ib_user_verbs.h>
#include <unistd.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace godwit::mlx5_model {

inline constexpr const char* socket_name = "/adapter";  // under SYSFS_PATH

// A shared file plays the device node. libmlx5 maps doorbell pages from it, at a page offset made
// of the kind of page and its index.
inline constexpr std::size_t pages_of_a_kind = 256;
inline constexpr std::size_t device_pages = 8 * pages_of_a_kind;

// Precedes each uverbs command on the socket. The answer is an errno value.
struct Envelope {
    int device = 0;
    int rank = -1;  // in the MPI job, if any
    int device_fd = -1;
    int event_fd = -1;  // a new pipe, for a command that hands out a descriptor
};

inline constexpr std::uint32_t close_command = 0x7000;
inline constexpr std::uint32_t control_command = 0x7001;

// An ioctl that passes a command to the firmware.
struct FirmwareCall {
    static constexpr std::uint32_t command = 0x7002;

    ib_uverbs_cmd_hdr header{command, 0, 0};
    std::uint64_t input = 0;
    std::uint64_t output = 0;
    std::uint64_t output_bytes = 0;
};

// Totals over all processes.
struct Statistics {
    std::uint64_t contexts = 0;
    std::uint64_t objects = 0;  // protection domains, registrations and queues ever created
    std::uint64_t requests = 0;
    std::uint64_t doorbells = 0;  // a lower bound: a register holds only the last two
    std::uint64_t blueflame = 0;  // doorbells whose copy of the request was checked
    std::uint64_t send_completions = 0;
    std::uint64_t receive_completions = 0;
    std::uint64_t receiver_not_ready = 0;
    std::array<char, 128> forgiven{};  // the last broken rule, under --forgive
};

// Written to ibv_context::cmd_fd by a Console.
struct Control {
    ib_uverbs_cmd_hdr header{control_command, 0, 0};
    Statistics* answer = nullptr;
    std::array<char, 240> options{};
};

}  // namespace godwit::mlx5_model
