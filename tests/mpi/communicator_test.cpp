// Communicators of every kind, and the parts of Open MPI that are built on the PML.
#include <unistd.h>

#include <filesystem>
#include <numeric>

#include "tests/mpi/checks.hpp"

namespace mpi_tests {
namespace {

int rank_in(MPI_Comm comm) {
    int rank = 0;
    MPI_Comm_rank(comm, &rank);
    return rank;
}

int peers_in(MPI_Comm comm) {
    int is_inter = 0;
    int peers = 0;
    MPI_Comm_test_inter(comm, &is_inter);
    (is_inter != 0 ? MPI_Comm_remote_size : MPI_Comm_size)(comm, &peers);
    return peers;
}

// Every rank sends to every peer. The status alone says whose message arrived.
void exchange_with_all(MPI_Comm comm) {
    const int peers = peers_in(comm);
    for (const int size : {100, 40'001}) {
        std::vector<Buffer> out;
        std::vector<MPI_Request> sends;
        for (int peer = 0; peer < peers; ++peer) {
            out.push_back(Buffer::filled(size, seed_of(rank_in(comm), peer)));
            sends.push_back(out.back().post(MPI_Isend, peer, size, comm));
        }
        for (int received = 0; received < peers; ++received) {
            Buffer in(size);
            MPI_Status status{};
            in.call(MPI_Recv, MPI_ANY_SOURCE, size, comm, &status);
            EXPECT_EQ(in.fault(seed_of(status.MPI_SOURCE, rank_in(comm))), "");
        }
        wait_all(sends);
    }
}

void exchange_and_free(MPI_Comm comm) {
    exchange_with_all(comm);
    MPI_Comm_free(&comm);
}

void exchange_across_and_merged(MPI_Comm inter, bool high) {
    exchange_with_all(inter);
    MPI_Comm merged = MPI_COMM_NULL;
    MPI_Intercomm_merge(inter, high ? 1 : 0, &merged);
    exchange_and_free(merged);
}

TEST(Communicators, KeepTheirMessagesApart) {
    RingMessage first(10, 0);
    RingMessage second(20, 0);
    MPI_Comm_dup(job.comm, &second.comm);
    first.post_send();
    second.post_send();
    second.receive = second.in.post(MPI_Irecv, MPI_ANY_SOURCE, MPI_ANY_TAG, second.comm);
    second.finish();
    first.post_receive();
    first.finish();
    MPI_Comm_free(&second.comm);
}

TEST(Communicators, ReportTheirAssertionsAndCanDropThem) {
    const std::array keys{"mpi_assert_no_any_source", "mpi_assert_no_any_tag",
                          "mpi_assert_exact_length", "mpi_assert_allow_overtaking"};
    MPI_Comm comm = MPI_COMM_NULL;
    for (const std::string value : {"true", "false"}) {
        MPI_Info info = MPI_INFO_NULL;
        MPI_Info_create(&info);
        for (const char* key : keys) MPI_Info_set(info, key, value.c_str());
        if (comm == MPI_COMM_NULL) {
            MPI_Comm_dup_with_info(job.comm, info, &comm);
        } else {
            MPI_Comm_set_info(comm, info);
        }
        MPI_Info_free(&info);

        MPI_Comm_get_info(comm, &info);
        for (const char* key : keys) {
            std::array<char, 8> reported{};
            int found = 0;
            MPI_Info_get(info, key, reported.size() - 1, reported.data(), &found);
            EXPECT_EQ(reported.data(), value) << key;
        }
        MPI_Info_free(&info);
        RingMessage message(70'001, 0);
        message.comm = comm;
        message.exchange();
        MPI_Barrier(comm);
    }
    exchange_and_free(comm);
}

TEST(Communicators, Self) { exchange_with_all(MPI_COMM_SELF); }

// A freed context id is reused at once, here for a group with other ranks.
TEST(Communicators, SplitsThatRenumberTheRanks) {
    for (int round = 0; round < scaled(3, 12); ++round) {
        note("round ", round);
        MPI_Comm comm = MPI_COMM_NULL;
        MPI_Comm_split(job.comm, job.rank % (1 + round % 3), round % 2 == 0 ? -job.rank : job.rank,
                       &comm);
        exchange_and_free(comm);
    }
}

TEST(Communicators, NonblockingDuplicateAdvancesInsideABlockingReceive) {
    MPI_Comm comm = MPI_COMM_NULL;
    MPI_Request duplicating = MPI_REQUEST_NULL;
    MPI_Comm_idup(job.comm, &comm, &duplicating);
    if (job.rank != 0) MPI_Recv(nullptr, 0, MPI_BYTE, job.left, 0, job.comm, MPI_STATUS_IGNORE);
    wait(duplicating);
    if (job.right != 0) MPI_Send(nullptr, 0, MPI_BYTE, job.right, 0, job.comm);
    exchange_and_free(comm);
}

TEST(Communicators, Intercommunicator) {
    if (job.size == 1) GTEST_SKIP();
    const bool high = job.rank != 0;
    MPI_Comm local = MPI_COMM_NULL;
    MPI_Comm inter = MPI_COMM_NULL;
    MPI_Comm_split(job.comm, high ? 1 : 0, job.rank, &local);
    MPI_Intercomm_create(local, 0, job.comm, high ? 0 : 1, 0, &inter);
    exchange_across_and_merged(inter, high);
    MPI_Comm_free(&inter);
    MPI_Comm_free(&local);
}

TEST(HeavySpawn, ChildrenJoinTwice) {
    const std::string program = std::filesystem::read_symlink("/proc/self/exe");
    for (const int count : {2, 1}) {
        MPI_Comm children = MPI_COMM_NULL;
        MPI_Comm_spawn(program.c_str(), MPI_ARGV_NULL, count, MPI_INFO_NULL, 0, job.comm, &children,
                       MPI_ERRCODES_IGNORE);
        exchange_across_and_merged(children, false);
        MPI_Comm_disconnect(&children);
    }
}

std::vector<int> ascending(int count, int first) {
    std::vector<int> values(count);
    std::ranges::iota(values, first);
    return values;
}

// The sum over all ranks of ascending(count, rank).
std::vector<int> summed(int count) {
    std::vector<int> values = ascending(count, 0);
    for (int& value : values) value = value * job.size + job.size * (job.size - 1) / 2;
    return values;
}

// Open MPI changes algorithm with the size.
std::vector<int> collective_counts() { return {3, scaled(10'001, 200'003)}; }

TEST(Collectives, Blocking) {
    for (const int count : collective_counts()) {
        note(count, " ints");
        const int root = job.size - 1;
        std::vector<int> values = ascending(count, job.rank);
        MPI_Bcast(values.data(), count, MPI_INT, root, job.comm);
        EXPECT_TRUE(values == ascending(count, root));

        values = ascending(count, job.rank);
        MPI_Allreduce(MPI_IN_PLACE, values.data(), count, MPI_INT, MPI_SUM, job.comm);
        EXPECT_TRUE(values == summed(count));

        std::vector<int> all(std::size_t(count) * job.size);
        MPI_Allgather(ascending(count, job.rank * count).data(), count, MPI_INT, all.data(), count,
                      MPI_INT, job.comm);
        EXPECT_TRUE(all == ascending(count * job.size, 0));

        MPI_Scatter(all.data(), count, MPI_INT, values.data(), count, MPI_INT, root, job.comm);
        EXPECT_TRUE(values == ascending(count, job.rank * count));

        std::vector<int> transposed(all.size());
        MPI_Alltoall(ascending(count * job.size, job.rank).data(), count, MPI_INT,
                     transposed.data(), count, MPI_INT, job.comm);
        for (int peer = 0; peer < job.size; ++peer) {
            EXPECT_TRUE(
                std::ranges::equal(std::span(transposed).subspan(std::size_t(peer) * count, count),
                                   ascending(count, job.rank * count + peer)));
        }
    }
}

TEST(Collectives, NonblockingOnesOverlapWithMessages) {
    for (const int count : collective_counts()) {
        note(count, " ints");
        std::vector<int> broadcast = ascending(count, job.rank);
        std::vector<int> sums = ascending(count, job.rank);
        std::array<MPI_Request, 3> requests{};
        MPI_Ibcast(broadcast.data(), count, MPI_INT, 0, job.comm, requests.data());
        MPI_Iallreduce(MPI_IN_PLACE, sums.data(), count, MPI_INT, MPI_SUM, job.comm, &requests[1]);
        MPI_Ibarrier(job.comm, &requests[2]);
        RingMessage(count, 0).exchange();
        wait_all(requests);
        EXPECT_TRUE(broadcast == ascending(count, 0));
        EXPECT_TRUE(sums == summed(count));
    }
}

// Rank 0 sends only when the others have done their part of a collective that they never look at.
TEST(Collectives, NonblockingOnesProgressInsideTestsAndProbes) {
    const std::array<void (*)(MPI_Request&, int&), 3> polls{
        [](MPI_Request& receive, int& done) { MPI_Test(&receive, &done, MPI_STATUS_IGNORE); },
        [](MPI_Request& receive, int& done) {
            int index = 0;
            MPI_Testany(1, &receive, &index, &done, MPI_STATUS_IGNORE);
        },
        [](MPI_Request&, int& done) { MPI_Iprobe(0, 2, job.comm, &done, MPI_STATUS_IGNORE); }};
    for (const auto poll : polls) {
        std::vector<int> sums = ascending(100, job.rank);
        MPI_Request collective = MPI_REQUEST_NULL;
        MPI_Iallreduce(MPI_IN_PLACE, sums.data(), 100, MPI_INT, MPI_SUM, job.comm, &collective);
        if (job.rank == 0) {
            wait(collective);
            for (int rank = 1; rank < job.size; ++rank) {
                for (const int tag : {1, 2}) MPI_Send(nullptr, 0, MPI_INT, rank, tag, job.comm);
            }
        } else {
            MPI_Request receive = MPI_REQUEST_NULL;
            MPI_Irecv(nullptr, 0, MPI_INT, 0, 1, job.comm, &receive);
            for (int done = 0; done == 0;) poll(receive, done);
            wait(receive);
            MPI_Recv(nullptr, 0, MPI_INT, 0, 2, job.comm, MPI_STATUS_IGNORE);
            wait(collective);
        }
        EXPECT_TRUE(sums == summed(100));
    }
}

// Needs a temporary directory that all ranks share.
TEST(Files, CollectiveWriteThroughAnInterleavedView) {
    int id = getpid();
    MPI_Bcast(&id, 1, MPI_INT, 0, job.comm);
    const std::string path =
        std::filesystem::temp_directory_path() / ("godwit-test-" + std::to_string(id));
    MPI_File file = MPI_FILE_NULL;
    ASSERT_EQ(MPI_File_open(job.comm, path.c_str(),
                            MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE,
                            MPI_INFO_NULL, &file),
              MPI_SUCCESS);
    MPI_File_set_errhandler(file, MPI_ERRORS_ARE_FATAL);

    constexpr int block = 500;
    constexpr int blocks = 20;
    std::vector<int> mine = ascending(block * blocks, 0);
    for (int& value : mine) value = (value / block * job.size + job.rank) * block + value % block;
    const auto view = Datatype::make(MPI_Type_vector, blocks, block, block * job.size, MPI_INT);
    MPI_File_set_view(file, MPI_Offset{sizeof(int)} * block * job.rank, MPI_INT, view.get(),
                      "native", MPI_INFO_NULL);
    MPI_File_write_all(file, mine.data(), block * blocks, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_sync(file);

    const int total = block * blocks * job.size;
    std::vector<int> all(total);
    MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL);
    MPI_File_read_all(file, all.data(), total, MPI_INT, MPI_STATUS_IGNORE);
    EXPECT_TRUE(all == ascending(total, 0));
    MPI_File_close(&file);
}

// With `--mca osc pt2pt` all of this travels over the PML.
class Windows : public testing::Test {
protected:
    static constexpr int count = 20'001;

    void SetUp() override {
        MPI_Comm_set_errhandler(job.comm, MPI_ERRORS_RETURN);
        const int result = MPI_Win_create(exposed_.data(), count * sizeof(int), sizeof(int),
                                          MPI_INFO_NULL, job.comm, &window_);
        MPI_Comm_set_errhandler(job.comm, MPI_ERRORS_ARE_FATAL);
        // osc/pt2pt refuses threads, and osc/rdma a single rank.
        if (result != MPI_SUCCESS && (job.threads || job.size == 1)) GTEST_SKIP();
        ASSERT_EQ(result, MPI_SUCCESS) << "across nodes, try --mca osc sm,rdma,pt2pt";
    }

    void TearDown() override {
        if (!IsSkipped()) MPI_Win_free(&window_);
    }

    std::vector<int> exposed_ = std::vector<int>(count);
    MPI_Win window_ = MPI_WIN_NULL;
};

TEST_F(Windows, PutAndGetBetweenFences) {
    const std::vector<int> mine = ascending(count, job.rank);
    std::vector<int> fetched(count);
    MPI_Win_fence(0, window_);
    MPI_Put(mine.data(), count, MPI_INT, job.right, 0, count, MPI_INT, window_);
    MPI_Win_fence(0, window_);
    EXPECT_TRUE(exposed_ == ascending(count, job.left));
    MPI_Get(fetched.data(), count, MPI_INT, job.right, 0, count, MPI_INT, window_);
    MPI_Win_fence(0, window_);
    EXPECT_TRUE(fetched == mine);
}

TEST_F(Windows, AtomicsUnderLocks) {
    const int rounds = scaled(2, 20);
    const auto fetch_and_add = [&](int amount) {
        int before = 0;
        MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window_);
        MPI_Fetch_and_op(&amount, &before, MPI_INT, 0, 0, MPI_SUM, window_);
        MPI_Win_unlock(0, window_);
        return before;
    };
    for (int round = 0; round < rounds; ++round) fetch_and_add(1);
    MPI_Barrier(job.comm);
    EXPECT_EQ(fetch_and_add(0), rounds * job.size);
}

}  // namespace

void run_spawned_child(MPI_Comm parent) {
    exchange_across_and_merged(parent, true);
    MPI_Comm_disconnect(&parent);
}

}  // namespace mpi_tests
