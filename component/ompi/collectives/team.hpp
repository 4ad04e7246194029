#pragma once

#include <optional>

#include "component/ompi/fan_out.hpp"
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
          communicator_(communicator),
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

    // A send that runs until `finish`. One that leaves at once needs no operation.
    class Departure : Pinned {
    public:
        [[gnu::always_inline]] Departure(Team& team, int to, const Buffer& out) {
            const Locked locked;
            Communicator& queues = communicator_of(team.communicator_);
            if (out.contiguous() && pml().engine.send_brief(queues, Rank{to}, team.tag_,
                                                            {out.data, out.size})) [[likely]]
                return;
            send_.emplace();
            send_->buffer = out;
            send_->tag = team.tag_;
            send_->one_of_many = fans_out(*send_, team.communicator_);
            start_awaited(queues, Rank{to}, *send_);
        }

        [[gnu::always_inline]] void finish() {
            if (send_) send_->wait();
        }

    private:
        std::optional<Awaited<Send>> send_;
    };

    // A receive that runs until `finish`.
    class Arrival : Pinned {
    public:
        [[gnu::always_inline]] Arrival(Team& team, int from, const Buffer& in) : team_(team) {
            const Locked locked;
            describe_receive(receive_, in, pattern_of(from, static_cast<int>(team.tag_)),
                             communicator_of(team.communicator_));
            start_awaited(receive_);
        }

        [[gnu::always_inline]] void finish() {
            receive_.wait();
            team_.check_fit(receive_.status, receive_.buffer);
        }

    private:
        Team& team_;
        Awaited<Receive> receive_;
    };

    void send(int to, const Buffer& out) { Departure(*this, to, out).finish(); }
    void receive(int from, const Buffer& in) { Arrival(*this, from, in).finish(); }

    [[gnu::always_inline]] void exchange(int peer, const Buffer& out, const Buffer& in) {
        Departure departure(*this, peer, out);
        Arrival(*this, peer, in).finish();
        departure.finish();
    }

    void copy_own(const Buffer& out, const Buffer& in) {
        in.fill_from(out);
        check_fit({.size = out.size}, in);
    }

private:
    void check_fit(const Status& message, const Buffer& in) {
        if (const int code = error_of(message, in.size)) error_ = code;
    }

    ompi_communicator_t* const communicator_;
    const Tag tag_;
    int error_ = MPI_SUCCESS;
};

}  // namespace godwit::ompi
