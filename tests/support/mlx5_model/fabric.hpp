// All adapters and the network between them. One thread of one process runs it.
#pragma once

#include <filesystem>
#include <list>
#include <random>

#include "tests/support/mlx5_model/objects.hpp"
#include "tests/support/mlx5_model/options.hpp"

namespace godwit::mlx5_model {

struct Fabric {
    Options given;  // on the command line
    Options options;
    Statistics statistics;
    std::list<Context> contexts;
    std::map<std::uint32_t, std::weak_ptr<QueuePair>> queue_pairs;
    std::uint32_t last_handle = 0x200;  // above MLX5_INVALID_LKEY
    bool link_down = false;
    bool violated = false;
    Clock::time_point now;
    std::minstd_rand random;

    bool chance(std::uint64_t percent) { return random() % 100 < percent; }
    // Mostly now, so that bursts get through, and at times up to --late later.
    Clock::time_point late() {
        if (options.late == 0 || !chance(25)) return now;
        return now + std::chrono::microseconds(random() % options.late);
    }
    // Whether --lose-direct and --garble-direct apply.
    bool faulty(const QueuePair& qp) const {
        return qp.direct && (options.faulty_rank == Options::never ||
                             std::cmp_equal(options.faulty_rank, qp.context->origin.rank));
    }

    // Software did what hardware would answer with silence or corruption. Aborts its process.
    void violation(Context& context, const std::string& what);
    // Does the work that is due, and tells whether there was any.
    bool step();
};

// sysfs.cpp
void create_sysfs(const std::filesystem::path& root, const Options& options);
std::array<std::uint8_t, 16> gid_of(int device);
inline std::uint16_t lid_of(int device) { return device + 1; }

// kernel.cpp: gives an errno value.
int run_command(Fabric& fabric, Context& context, Bytes command);

// states.cpp
int modify(Fabric& fabric, QueuePair& qp, const ib_uverbs_modify_qp& change);
void enter_error(QueuePair& qp);

// doorbells.cpp
bool hear_doorbells(Fabric& fabric, Context& context);
// Copies the request at block `index`, and gives its length.
std::size_t fetch_request(QueuePair& qp, std::uint16_t index, RequestBytes& request);

// requester.cpp
bool execute_requests(Fabric& fabric, QueuePair& qp);

// responder.cpp
struct Packet {
    const QueuePair& sender;
    std::uint8_t opcode = 0;  // MLX5_CQE_RESP_*
    Bytes payload;
    std::uint32_t length = 0;  // of the payload, or of a write with immediate data
    __be32 immediate = 0;
    bool solicited = false;
    bool global = false;
};
// Gives what the sender is told, or nothing if no receive is posted.
std::optional<Syndrome> receive(Fabric& fabric, QueuePair& qp, const Packet& packet);
void flush_receives(Fabric& fabric, QueuePair& qp);
bool scatter(Context& context, const std::vector<Piece>& pieces, Bytes data);

// completions.cpp
Completion completion_for(const QueuePair& qp, std::uint8_t opcode, std::uint16_t index,
                          Syndrome syndrome);
bool write_completions(Fabric& fabric, QueuePair& qp, Clock::time_point due_by);
void hear_arming(Context& context);

}  // namespace godwit::mlx5_model
