#pragma once

#include <optional>

#include "component/ompi/progress.hpp"

namespace godwit::ompi {

// The ranks of a communicator, during one blocking collective call. Its messages go straight to the
// engine. Every receive names its source, so one tag keeps successive calls apart.
class Team : Pinned {
public:
    // `crowded` must be the same on all ranks.
    Team(ompi_communicator_t* communicator, int tag, bool crowded)
        : rank(communicator->c_my_rank),
          size(ompi_comm_size(communicator)),
          is_crowded(crowded),
          queues_(communicator_of(communicator)),
          tag_{tag} {}

    const int rank;
    const int size;
    // Ranks take turns on the cores, so each step that waits for another costs context switches.
    const bool is_crowded;

    // Brings a number back into the ring of ranks, from less than one lap outside it.
    int wrapped(int number) const {
        if (number < 0) return number + size;
        return number < size ? number : number - size;
    }

    // The call's result. Ranks that disagree about a count can overflow a receive.
    int error() const { return error_; }

    // A send and a receive that run side by side until `finish`.
    class Exchange : Pinned {
    public:
        [[gnu::always_inline]] Exchange(Team& team, int to, const Buffer& out, int from,
                                        const Buffer& in)
            : team_(team) {
            const Locked locked;
            team.start(send_, to, out);
            team.start(receive_, from, in);
        }

        [[gnu::always_inline]] void finish() {
            team_.finish(receive_);
            if (send_) send_->wait();
        }

    private:
        Team& team_;
        std::optional<Awaited<Send>> send_;
        Awaited<Receive> receive_;
    };

    [[gnu::always_inline]] void exchange(int peer, const Buffer& out, const Buffer& in) {
        Exchange(*this, peer, out, peer, in).finish();
    }

    void send(int to, const Buffer& out) {
        std::optional<Awaited<Send>> operation;
        {
            const Locked locked;
            start(operation, to, out);
        }
        if (operation) operation->wait();
    }

    void receive(int from, const Buffer& in) {
        Awaited<Receive> operation;
        {
            const Locked locked;
            start(operation, from, in);
        }
        finish(operation);
    }

    void copy_own(const Buffer& out, const Buffer& in) {
        in.fill_from(out);
        check_fit({.size = out.size}, in);
    }

private:
    // A message that leaves at once needs no operation.
    [[gnu::always_inline]] void start(std::optional<Awaited<Send>>& operation, int to,
                                      const Buffer& out) {
        Engine& engine = pml().engine;
        if (out.contiguous() && engine.send_brief(queues_, Rank{to}, tag_, {out.data, out.size}))
            [[likely]]
            return;
        operation.emplace();
        operation->buffer = out;
        operation->tag = tag_;
        engine.start(queues_, Rank{to}, *operation);
    }

    [[gnu::always_inline]] void start(Receive& operation, int from, const Buffer& in) {
        describe_receive(operation, in, pattern_of(from, static_cast<int>(tag_)), queues_);
        pml().engine.start(operation);
    }

    [[gnu::always_inline]] void finish(Awaited<Receive>& operation) {
        operation.wait();
        check_fit(operation.status, operation.buffer);
    }

    void check_fit(const Status& message, const Buffer& in) {
        if (const int code = error_of(message, in.size)) error_ = code;
    }

    Communicator& queues_;
    const Tag tag_;
    int error_ = MPI_SUCCESS;
};

}  // namespace godwit::ompi
