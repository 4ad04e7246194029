// What only Open MPI 5.0 offers. Each case is a whole job: mpirun -np N godwit-ompi5-case NAME

#include <array>
#include <cstdlib>
#include <iostream>
#include <map>
#include <thread>

#include "tests/mpi/scenarios/scenario.hpp"

#if OMPI_MAJOR_VERSION >= 5

namespace mpi_tests {
namespace {

struct Ring {
    explicit Ring(MPI_Comm communicator) : comm(communicator) {
        MPI_Comm_rank(comm, &rank);
        MPI_Comm_size(comm, &size);
        left = (rank + size - 1) % size;
        right = (rank + 1) % size;
    }

    MPI_Comm comm;
    int rank = 0;
    int size = 0;
    int left = 0;
    int right = 0;
};

void require_intact(const Buffer& buffer, std::uint64_t seed) {
    const std::string fault = buffer.fault(seed);
    require(fault.empty(), "a message of ", buffer.size(), " bytes: ", fault);
}

// Sends on all the communicators under one tag, and receives in the opposite order.
void exchange(const std::vector<MPI_Comm>& comms, int tag = 0) {
    for (const std::size_t size : typical_sizes()) {
        std::vector<Buffer> sent;
        std::vector<MPI_Request> requests;
        for (const MPI_Comm comm : comms) {
            const Ring ring(comm);
            sent.push_back(Buffer::filled(size, seed_of(ring.rank, requests.size())));
            requests.push_back(sent.back().post(MPI_Isend, ring.right, tag, comm));
        }
        for (std::size_t index = comms.size(); index-- > 0;) {
            Buffer in(size);
            in.call(MPI_Recv, MPI_ANY_SOURCE, tag, comms[index], MPI_STATUS_IGNORE);
            require_intact(in, seed_of(Ring(comms[index]).left, index));
        }
        // One call may not wait for the requests of two sessions.
        for (MPI_Request& request : requests) wait(request);
        MPI_Barrier(comms.front());
    }
}

class Session {
public:
    explicit Session(const char* thread_level = "MPI_THREAD_SINGLE") {
        MPI_Info info = MPI_INFO_NULL;
        MPI_Info_create(&info);
        MPI_Info_set(info, "thread_level", thread_level);
        MPI_Session_init(info, MPI_ERRORS_ARE_FATAL, &session_);
        MPI_Info_free(&info);
    }
    Session(const Session&) = delete;
    ~Session() {
        for (MPI_Comm& comm : comms_) MPI_Comm_free(&comm);
        for (MPI_Group& group : groups_) MPI_Group_free(&group);
        MPI_Session_finalize(&session_);
    }

    MPI_Group group(const char* set = "mpi://WORLD") {
        MPI_Group_from_session_pset(session_, set, &groups_.emplace_back());
        return groups_.back();
    }
    // The ranks from `first`, in steps of `stride`.
    MPI_Group part(int first, int stride) {
        const MPI_Group all = group();
        int size = 0;
        MPI_Group_size(all, &size);
        std::array<int[3], 1> range{{{first, size - 1, stride}}};
        MPI_Group_range_incl(all, 1, range.data(), &groups_.emplace_back());
        return groups_.back();
    }
    // Calls a function that makes a communicator, with all its arguments but the last.
    template <class Function, class... Arguments>
    MPI_Comm make(Function function, Arguments... arguments) {
        function(arguments..., &comms_.emplace_back());
        return comms_.back();
    }
    MPI_Comm comm(MPI_Group members, const std::string& name) {
        return make(MPI_Comm_create_from_group, members, name.c_str(), MPI_INFO_NULL,
                    MPI_ERRORS_ARE_FATAL);
    }

private:
    MPI_Session session_ = MPI_SESSION_NULL;
    std::vector<MPI_Group> groups_;
    std::vector<MPI_Comm> comms_;
};

// Rank 0 makes more communicators than the others, so only extended context ids agree.
void from_groups() {
    Session session;
    const MPI_Comm first = session.comm(session.group(), "first");
    const int rank = Ring(first).rank;
    if (rank == 0) exchange({session.comm(session.group("mpi://SELF"), "alone")});
    const MPI_Comm second = session.comm(session.group(), "second");
    const MPI_Comm half = session.comm(session.part(rank % 2, 2), concat("half ", rank % 2));
    exchange({first, second, half, session.make(MPI_Comm_dup, first),
              session.make(MPI_Comm_split, second, 0, -rank)});

    const MPI_Comm bridge = session.make(
        MPI_Intercomm_create_from_groups, session.part(rank % 2, 2), 0,
        session.part(1 - rank % 2, 2), 0, "bridge", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL);
    int partner = -1;
    MPI_Sendrecv(&rank, 1, MPI_INT, rank / 2, 0, &partner, 1, MPI_INT, rank / 2, 0, bridge,
                 MPI_STATUS_IGNORE);
    require(partner == (rank ^ 1), "rank ", rank, " met ", partner, " across the groups");
}

// Each round opens and closes the PML, with new addresses.
void repeated_sessions() {
    const char* const file = std::getenv("MEETING");
    const char* const ranks = std::getenv("OMPI_COMM_WORLD_SIZE");
    require(file != nullptr && ranks != nullptr, "needs mpirun -x MEETING=NEW_FILE");
    Meeting meeting(file, std::stoi(ranks));
    for (int round = 0; round < 4; ++round) {
        // MPI_Session_init can hang, on any PML, while another rank is still ending its session.
        // Nothing shows when the launcher has dealt with those ends too.
        meeting.attend();
        if (round > 0) std::this_thread::sleep_for(std::chrono::milliseconds(400));
        Session session;
        exchange({session.comm(session.group(), concat("round ", round))});
    }
}

void session_beside_world() {
    MPI_Init(nullptr, nullptr);
    Session session;
    const MPI_Comm comm = session.comm(session.group(), "beside");
    exchange({MPI_COMM_WORLD, comm, MPI_COMM_SELF});
    MPI_Finalize();
    exchange({comm});
}

// The PML has started without threads by the time a session asks for them.
void threads_in_a_later_session() {
    const Session first;
    Session second("MPI_THREAD_MULTIPLE");
    std::vector<MPI_Comm> comms;
    for (const char* name : {"a", "b", "c"}) comms.push_back(second.comm(second.group(), name));
    std::vector<std::jthread> threads;
    for (const MPI_Comm comm : comms) {
        threads.emplace_back([ring = Ring(comm)] {
            for (int sent = 0; sent < 20000; ++sent) {
                int received = -1;
                MPI_Sendrecv(&sent, 1, MPI_INT, ring.right, 0, &received, 1, MPI_INT, ring.left, 0,
                             ring.comm, MPI_STATUS_IGNORE);
                require(received == sent, "message ", received, " came in place of ", sent);
            }
        });
    }
}

void session_ends_with_sends_in_flight() {
    std::vector<Buffer> sent;
    Session session;
    const Ring ring(session.comm(session.group(), "parting"));
    if (ring.rank == 1) std::this_thread::sleep_for(std::chrono::milliseconds(100));
    for (const std::size_t size : typical_sizes()) {
        if (ring.rank == 0) {
            sent.push_back(Buffer::filled(size, size));
            MPI_Request request = sent.back().post(MPI_Isend, 1, 0, ring.comm);
            MPI_Request_free(&request);
        } else if (ring.rank == 1) {
            Buffer in(size);
            in.call(MPI_Recv, 0, 0, ring.comm, MPI_STATUS_IGNORE);
            require_intact(in, size);
        }
    }
}

void partitioned() {
    constexpr int parts = 8;
    MPI_Init(nullptr, nullptr);
    const Ring ring(MPI_COMM_WORLD);
    for (const int part_size : {8, 3000, 300000}) {
        Buffer out(static_cast<std::size_t>(parts) * part_size);
        Buffer in(out.size());
        std::array<MPI_Request, 2> requests{};
        auto& [send, receive] = requests;
        MPI_Psend_init(out.data(), parts, part_size, MPI_BYTE, ring.right, 7, ring.comm,
                       MPI_INFO_NULL, &send);
        MPI_Precv_init(in.data(), parts, part_size, MPI_BYTE, ring.left, 7, ring.comm,
                       MPI_INFO_NULL, &receive);
        for (int round = 0; round < 3; ++round) {
            out.fill(seed_of(ring.rank, round));
            for (MPI_Request& request : requests) MPI_Start(&request);
            for (int part = parts; part-- > 0;) MPI_Pready(part, send);
            for (int arrived = 0; arrived == 0;) MPI_Parrived(receive, parts / 2, &arrived);
            wait_all(requests);
            require_intact(in, seed_of(ring.left, round));
        }
        for (MPI_Request& request : requests) MPI_Request_free(&request);
    }
    MPI_Finalize();
}

// With progress before MPI_Pready, 5.0.7 ends the wait early, and then starts an open send again.
void partitioned_ahead_of_receiver() {
    MPI_Init(nullptr, nullptr);
    const Ring ring(MPI_COMM_WORLD);
    constexpr int size = 1'000'003;
    const bool sends = ring.rank == 0;
    Buffer buffer = sends ? Buffer::filled(size, 1) : Buffer(size);
    MPI_Request request = MPI_REQUEST_NULL;
    sends
        ? MPI_Psend_init(buffer.data(), 1, size, MPI_BYTE, 1, 7, ring.comm, MPI_INFO_NULL, &request)
        : MPI_Precv_init(buffer.data(), 1, size, MPI_BYTE, 0, 7, ring.comm, MPI_INFO_NULL,
                         &request);
    for (int round = 0; round < 3; ++round) {
        if (!sends) {
            std::this_thread::sleep_for(std::chrono::milliseconds(50));
            buffer.blank();
        }
        MPI_Start(&request);
        for (int polls = 0, found = 0; polls < 64; ++polls)
            MPI_Iprobe(MPI_ANY_SOURCE, 0, ring.comm, &found, MPI_STATUS_IGNORE);
        if (sends) MPI_Pready(0, request);
        wait(request);
        require_intact(buffer, 1);
    }
    MPI_Barrier(ring.comm);
    MPI_Request_free(&request);
    MPI_Finalize();
}

}  // namespace
}  // namespace mpi_tests

int main(int argc, char** argv) {
    using namespace mpi_tests;
    const std::map<std::string, void (*)()> cases{
        {"from-groups", from_groups},
        {"repeated", repeated_sessions},
        {"beside-world", session_beside_world},
        {"later-threads", threads_in_a_later_session},
        {"in-flight", session_ends_with_sends_in_flight},
        {"partitioned", partitioned},
        {"partitioned-ahead", partitioned_ahead_of_receiver}};
    if (argc != 2 || !cases.contains(argv[1])) {
        std::cerr << "usage: godwit-ompi5-case NAME, which is one of:\n";
        for (const auto& entry : cases) std::cerr << "  " << entry.first << '\n';
        return 2;
    }
    watch(argv[1]);
    cases.at(argv[1])();
}

#endif
