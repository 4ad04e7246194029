#include "tests/mpi/traffic.hpp"

#include <algorithm>
#include <list>
#include <random>

namespace mpi_tests {
namespace {

constexpr int distinct_tags = 4;
constexpr std::size_t most_open_receives = 12;

struct Envelope {
    MPI_Comm comm;
    int source;
    int tag;

    bool overlaps(const Envelope& other) const {
        const auto agree = [](int a, int b, int any) { return a == b || a == any || b == any; };
        return comm == other.comm && agree(source, other.source, MPI_ANY_SOURCE) &&
               agree(tag, other.tag, MPI_ANY_TAG);
    }
};

struct Planned {
    Envelope envelope;
    int destination;
    std::size_t size;
    std::uint64_t seed;
};

struct Transfer {
    Envelope envelope;
    Buffer buffer;
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Status status{};
    bool persistent = false;

    bool test() {
        if (request == MPI_REQUEST_NULL) return true;
        int done = 0;
        MPI_Test(&request, &done, &status);
        if (done != 0 && persistent) MPI_Request_free(&request);
        return done != 0;
    }

    template <class Function>
    void start_persistent(Function init, int peer) {
        request = buffer.post(init, peer, envelope.tag, envelope.comm);
        persistent = true;
        MPI_Start(&request);
    }
};

// One rank's part. Every rank derives the same plan from the seed, and so knows what to expect.
class Traffic {
public:
    Traffic(const TrafficPlan& plan, const std::array<MPI_Comm, 2>& comms)
        : seed_(plan.seed), random_(plan.seed) {
        int rank = 0;
        int ranks = 0;
        MPI_Comm_rank(comms[0], &rank);
        MPI_Comm_size(comms[0], &ranks);
        for (int i = 0; i < plan.messages_per_rank * ranks; ++i) {
            const Planned message{{comms.at(below(2)), below(ranks), below(distinct_tags)},
                                  below(ranks),
                                  random_size(plan.largest_power_of_two),
                                  random_()};
            if (message.envelope.source == rank) unsent_.push_back(message);
            if (message.destination == rank) expected_.push_back(message);
        }
        random_.seed(random_() + rank);
    }

    void run() {
        const int eagerness_to_send = 1 + below(7);
        while (!unsent_.empty() || !expected_.empty() || !sends_.empty()) {
            if (!unsent_.empty() && below(8) < eagerness_to_send) send_next();
            if (!expected_.empty() && receives_.size() < most_open_receives) receive_any();
            if (below(3) != 0) continue;
            while (!receives_.empty() && receives_.front().test()) {
                verify(receives_.front());
                receives_.pop_front();
            }
            sends_.remove_if([](Transfer& send) { return send.test(); });
        }
    }

private:
    int below(std::size_t bound) { return static_cast<int>(random_() % bound); }

    std::size_t random_size(int largest_power) {
        const std::size_t power = std::size_t{1} << below(largest_power + 1);
        return below(4) == 0 ? power - 1 + below(3) : below(power);
    }

    Layout random_layout() { return below(4) == 0 ? Layout::strided : Layout::contiguous; }

    void send_next() {
        const auto& [envelope, destination, size, seed] = unsent_.front();
        Transfer& send =
            sends_.emplace_back(Transfer{envelope, Buffer::filled(size, seed, random_layout())});
        if (const int kind = below(6); kind == 0) {
            send.start_persistent(MPI_Send_init, destination);
        } else {
            send.request = send.buffer.post(kind == 1 ? MPI_Issend : MPI_Isend, destination,
                                            envelope.tag, envelope.comm);
        }
        unsent_.pop_front();
    }

    void receive_any() {
        Envelope wanted = std::next(expected_.begin(), below(expected_.size()))->envelope;
        if (below(3) == 0) wanted.source = MPI_ANY_SOURCE;
        if (below(3) == 0) wanted.tag = MPI_ANY_TAG;
        std::ptrdiff_t candidates = 0;
        std::size_t room = 0;
        for (const Planned& message : expected_) {
            if (!wanted.overlaps(message.envelope)) continue;
            ++candidates;
            room = std::max(room, message.size);
        }
        // A message must be left for this receive, whichever ones the open receives take.
        const auto rivals = std::ranges::count_if(
            receives_, [&](const Transfer& open) { return wanted.overlaps(open.envelope); });
        if (candidates <= rivals) return;
        if (below(5) == 0) return receive_if_probed(wanted);
        receive(receives_.emplace_back(Transfer{wanted, Buffer(room, random_layout())}));
    }

    void receive(Transfer& transfer) {
        const auto [comm, source, tag] = transfer.envelope;
        const int kind = below(8);
        if (kind == 0) return transfer.start_persistent(MPI_Recv_init, source);
        // To block with sends still to post could deadlock.
        if (kind <= 2 && unsent_.empty()) {
            transfer.buffer.call(MPI_Recv, source, tag, comm, &transfer.status);
            return;
        }
        transfer.request = transfer.buffer.post(MPI_Irecv, source, tag, comm);
        if (kind == 3) MPI_Cancel(&transfer.request);
    }

    void receive_if_probed(const Envelope& wanted) {
        int found = 0;
        MPI_Message matched = MPI_MESSAGE_NULL;
        MPI_Status status{};
        MPI_Improbe(wanted.source, wanted.tag, wanted.comm, &found, &matched, &status);
        if (found == 0) return;
        Transfer& transfer =
            receives_.emplace_back(Transfer{wanted, Buffer(bytes_in(status), random_layout())});
        transfer.buffer.call(MPI_Imrecv, &matched, &transfer.request);
    }

    // Taken in the order of posting, each receive must hold the oldest message that fits it from
    // the source that it names.
    void verify(const Transfer& transfer) {
        const MPI_Status& status = transfer.status;
        if (was_cancelled(status)) return require(transfer.buffer.fault(0, 0), transfer);
        const Envelope& wanted = transfer.envelope;
        const auto oldest = std::ranges::find_if(expected_, [&](const Planned& message) {
            return message.envelope.source == status.MPI_SOURCE &&
                   wanted.overlaps(message.envelope);
        });
        if (oldest == expected_.end()) return require("no such message was sent", transfer);
        if (status.MPI_TAG != oldest->envelope.tag || bytes_in(status) != oldest->size) {
            require(concat("next in order were ", oldest->size, " bytes with tag ",
                           oldest->envelope.tag),
                    transfer);
        }
        require(transfer.buffer.fault(oldest->seed, oldest->size), transfer);
        expected_.erase(oldest);
    }

    void require(const std::string& fault, const Transfer& transfer) const {
        if (fault.empty()) return;
        throw std::runtime_error(concat(
            "traffic of seed ", seed_, ": a receive for source ", transfer.envelope.source,
            " and tag ", transfer.envelope.tag, " got ", bytes_in(transfer.status), " bytes from ",
            transfer.status.MPI_SOURCE, " with tag ", transfer.status.MPI_TAG, ", but ", fault));
    }

    std::uint64_t seed_;
    std::mt19937_64 random_;
    std::list<Planned> unsent_;
    std::list<Planned> expected_;
    std::list<Transfer> sends_;
    std::list<Transfer> receives_;
};

}  // namespace

void run_random_traffic(const TrafficPlan& plan, const std::array<MPI_Comm, 2>& comms) {
    Traffic(plan, comms).run();
    // A wildcard must not take a message of the next plan.
    MPI_Barrier(comms[0]);
}

}  // namespace mpi_tests
