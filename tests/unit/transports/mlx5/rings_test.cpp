// Our encoder and decoder against libmlx5's, and the model's own rules. Runs on the mlx5 model.
#include <gtest/gtest.h>

#include "tests/support/failure.hpp"
#include "tests/support/mlx5_model/console.hpp"
#include "tests/support/random.hpp"
#include "transports/mlx5/dc_queues.hpp"
#include "transports/mlx5/direct_rail.hpp"
#include "transports/mlx5/layouts.hpp"

namespace godwit::mlx5 {
namespace {

using test::mentions;
using test::Random;

constexpr std::size_t block = MLX5_SEND_WQE_BB;
constexpr std::size_t page = 4 * KiB;
constexpr std::uint32_t depth = 8;
constexpr std::uint32_t receive_count = 2 * depth;
constexpr std::uint64_t dc_key = 0x0123456789abcdef;

// A queue pair that sends to itself, or a DC initiator and its target. libmlx5 posts the receives.
struct Loop {
    Loop(bool dynamic, std::uint16_t entry_bytes, bool connects = true) : dc(dynamic) {
        ibv_cq_init_attr_ex entries{.cqe = 2 * receive_count - 1};
        mlx5dv_cq_init_attr size{.comp_mask = MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE,
                                 .cqe_size = entry_bytes};
        completions.reset(ibv_cq_ex_to_cq(mlx5dv_create_cq(&device.context(), &entries, &size)));
        ibv_srq_init_attr slots{.attr{.max_wr = receive_count, .max_sge = 1}};
        receives.reset(ibv_create_srq(&device.domain(), &slots));
        for (std::uint64_t id = 0; id < receive_count; ++id) post_receive(id);
        ibv_qp_init_attr wanted{
            .send_cq = completions.get(),
            .recv_cq = completions.get(),
            .srq = dc ? nullptr : receives.get(),
            .cap{.max_send_wr = depth, .max_send_sge = 1, .max_inline_data = ib::largest_inline},
            .qp_type = dc ? IBV_QPT_DRIVER : IBV_QPT_RC};
        queue.reset(
            create_sender(device.domain(), wanted, dc ? dc_initiator : mlx5dv_qp_init_attr{}));
        if (dc) {
            target = create_target(port, path, *completions, *receives, dc_key);
            start_initiator(*queue, port, path);
        } else if (connects) {
            ib::connect_reliable(*queue, port, {path, queue->qp_num});
        }
        layout = layout_of(*queue);
        std::ranges::copy(test::pattern(1, page), source().begin());
    }

    MutableBytes source() const { return {memory.data(), page}; }
    std::byte* buffer(std::uint64_t id) const { return memory.data() + (2 + id) * page; }
    ib::Transfer transfer(std::size_t offset, std::size_t length) const {
        return {source().subspan(offset, length), memory.local_key(), memory.remote_key(),
                reinterpret_cast<std::uintptr_t>(memory.data() + page + offset)};
    }
    void post_receive(std::uint64_t id) const {
        ibv_sge data{reinterpret_cast<std::uintptr_t>(buffer(id)), page, memory.local_key()};
        ibv_recv_wr request{id, nullptr, &data, 1};
        ibv_recv_wr* refused = nullptr;
        ASSERT_EQ(ibv_post_srq_recv(receives.get(), &request, &refused), 0);
    }

    bool dc;
    ib::Settings settings = ib::Settings::read({});
    ib::PortInfo info = ib::list_ports(settings).front();
    ib::Address address{.ports = {info.address}};
    ib::Path path = ib::possible_routes(address, address).front().there;
    ib::LockedBudget budget{0};
    ib::Device device{info.facts, 0, budget};
    ib::Port port{device, info, settings};
    ib::PinnedMemory memory{
        device.domain(), (2 + receive_count) * page,
        IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE};
    ib::CompletionQueueHandle completions;
    ib::SharedQueueHandle receives;
    ib::QueuePairHandle target;
    ib::QueuePairHandle queue;
    mlx5dv_qp layout{};
};

// libmlx5 drives the loop. Our encoder writes the same requests into a copy of its memory, and our
// decoder reads each completion just before ibv_poll_cq does.
class Twins {
public:
    Twins(bool dc, std::uint16_t entry_bytes) : loop_(dc, entry_bytes) {
        if (dc)
            vector_ = address_vector(*loop_.port.handle(loop_.path), loop_.target->qp_num, dc_key);
    }

    Loop& loop() { return loop_; }

    // Gives how many blocks the batch took.
    std::size_t post_batch(Random& random, std::size_t requests, std::uint32_t wrong_key = 0) {
        // Bytes that neither encoder writes stay equal, and a forgotten field shows. libmlx5 leaves
        // unused immediate data as it was, where we clear it.
        std::ranges::fill(ring_, std::byte{0xa5});
        for (std::size_t at = 0; at < ring_.size(); at += block) {
            std::memset(&ring_[at + offsetof(mlx5_wqe_ctrl_seg, imm)], 0, sizeof(__be32));
        }
        std::memcpy(loop_.layout.sq.buf, ring_.data(), ring_.size());
        std::memcpy(register_.data(), loop_.layout.bf.reg, register_.size());

        const std::uint32_t before = be32toh(records_[MLX5_SND_DBR]);
        ibv_wr_start(theirs_);
        for (std::size_t i = 1; i <= requests; ++i) {
            // A lone request may stay unsignalled, now and then.
            alone_ = requests == 1 && !alone_ && random.percent(50);
            const bool signalled = !alone_ && (i == requests || random.percent(30));
            if (loop_.dc) {
                post_one(vector_, random, signalled, wrong_key);
            } else {
                post_one(Connected{}, random, signalled, wrong_key);
            }
        }
        EXPECT_EQ(ibv_wr_complete(theirs_), 0);
        encoder_.ring();

        EXPECT_EQ(std::memcmp(ring_.data(), loop_.layout.sq.buf, ring_.size()), 0) << "in the ring";
        EXPECT_EQ(records_[MLX5_SND_DBR], loop_.layout.dbrec[MLX5_SND_DBR]);
        EXPECT_EQ(std::memcmp(register_.data(), loop_.layout.bf.reg, 2 * loop_.layout.bf.size), 0)
            << "in the register";
        const std::size_t last = encoder_.last() * block % ring_.size();
        const std::size_t end = be32toh(records_[MLX5_SND_DBR]) * block % ring_.size();
        crossings += end != 0 && end < last ? 1 : 0;
        return static_cast<std::uint16_t>(be32toh(records_[MLX5_SND_DBR]) - before);
    }

    // An error entry is first given `syndrome`, unless that is 0. Gives the statuses.
    std::vector<ibv_wc_status> compare_completions(std::uint8_t syndrome = 0) {
        std::vector<ibv_wc_status> statuses;
        ibv_wc theirs{};
        while (decoder_.ready()) {
            auto& raw = *reinterpret_cast<mlx5_err_cqe*>(
                static_cast<std::byte*>(entries_.buf) +
                (taken_++ % entries_.cqe_cnt + 1) * entries_.cqe_size - block);
            if (syndrome != 0) raw.syndrome = raw.vendor_err_synd = syndrome;
            const Entry ours = decoder_.take();
            const Blob packet = ours.opcode() == MLX5_CQE_RESP_SEND
                                    ? test::blob_of(ours.packet(posted(ours.index())))
                                    : Blob();
            scattered +=
                (raw.op_own & (MLX5_INLINE_SCATTER_32 | MLX5_INLINE_SCATTER_64)) != 0 ? 1 : 0;
            if (ibv_poll_cq(loop_.completions.get(), 1, &theirs) != 1) {
                ADD_FAILURE() << "we took a completion that libmlx5 does not see";
                break;
            }
            compare(ours, packet, theirs);
            statuses.push_back(theirs.status);
        }
        EXPECT_EQ(ibv_poll_cq(loop_.completions.get(), 1, &theirs), 0) << "we missed a completion";
        return statuses;
    }

    std::size_t crossings = 0;  // batches whose last request crossed the end of the ring
    std::size_t scattered = 0;

private:
    enum Operation : std::uint8_t { inline_send, pointer_send, immediate, write, read };

    void post_one(const auto& to, Random& random, bool signalled, std::uint32_t wrong_key) {
        const auto operation =
            wrong_key != 0
                ? write
                : random.one_of({inline_send, inline_send, pointer_send, immediate, write, read});
        std::size_t length = random.between(8, random.percent(50) ? 70 : ib::largest_inline);
        if (operation == immediate || (operation == write && wrong_key == 0 && random.percent(20)))
            length = 0;
        ib::Transfer transfer = loop_.transfer(random.below(page / 2), length);
        transfer.remote_key ^= wrong_key;
        Bytes packet = transfer.local;
        const auto value = static_cast<std::uint32_t>(random.next());

        theirs_->wr_flags = signalled || operation >= write ? IBV_SEND_SIGNALED : 0;
        if (operation == inline_send) {
            ibv_wr_send(theirs_);
            const auto header = take<ib::PacketHeader>(packet);
            if (alone_ && packet.size() <= SendRing::short_payload<std::decay_t<decltype(to)>>) {
                encoder_.send_now(to, header, packet);
            } else {
                encoder_.send_inline(to, header, packet, signalled);
            }
        } else if (operation == pointer_send) {
            ibv_wr_send(theirs_);
            encoder_.send(to, {transfer.local.data(), transfer.local_key}, length, signalled);
        } else if (operation == immediate) {
            ibv_wr_send_imm(theirs_, htobe32(value));
            encoder_.send_immediate(to, value, signalled);
        } else {
            (operation == write ? ibv_wr_rdma_write : ibv_wr_rdma_read)(
                theirs_, transfer.remote_key, transfer.remote_address);
            encoder_.move(to, operation == write ? MLX5_OPCODE_RDMA_WRITE : MLX5_OPCODE_RDMA_READ,
                          transfer);
        }
        if (loop_.dc) {
            mlx5dv_wr_set_dc_addr(mlx5dv_qp_ex_from_ibv_qp_ex(theirs_),
                                  loop_.port.handle(loop_.path), loop_.target->qp_num, dc_key);
        }
        if (operation == inline_send) {
            ibv_wr_set_inline_data(theirs_, transfer.local.data(), length);
        } else {
            ibv_wr_set_sge(theirs_, transfer.local_key,
                           reinterpret_cast<std::uintptr_t>(transfer.local.data()), length);
        }
        // libmlx5 finds wr_id by the index in the completion.
        request_at_[encoder_.last()] = theirs_->wr_id++;
    }

    const std::byte* posted(std::uint16_t slot) const {
        Bytes entry(static_cast<std::byte*>(slots_.buf) + slot * slots_.stride, slots_.stride);
        take<mlx5_wqe_srq_next_seg>(entry);
        return reinterpret_cast<const std::byte*>(be64toh(take<mlx5_wqe_data_seg>(entry).addr));
    }

    void compare(Entry ours, const Blob& packet, const ibv_wc& theirs) {
        EXPECT_EQ(ours.queue_pair(), theirs.qp_num);
        if (theirs.status != IBV_WC_SUCCESS) {
            EXPECT_EQ(ours.opcode(), MLX5_CQE_REQ_ERR);
            EXPECT_EQ(ours.fault().status, theirs.status);
            EXPECT_EQ(ours.fault().vendor_code, theirs.vendor_err);
        } else if (theirs.opcode != IBV_WC_RECV) {
            EXPECT_EQ(ours.opcode(), MLX5_CQE_REQ);
            EXPECT_EQ(request_at_[ours.index()], theirs.wr_id);
        } else {
            const bool with_immediate = (theirs.wc_flags & IBV_WC_WITH_IMM) != 0;
            EXPECT_EQ(ours.opcode(), with_immediate ? MLX5_CQE_RESP_SEND_IMM : MLX5_CQE_RESP_SEND);
            EXPECT_EQ(ours.immediate(), with_immediate ? be32toh(theirs.imm_data) : 0);
            EXPECT_EQ(posted(ours.index()), loop_.buffer(theirs.wr_id));
            EXPECT_TRUE(test::same_bytes(packet, {loop_.buffer(theirs.wr_id), theirs.byte_len}));
            loop_.post_receive(theirs.wr_id);
        }
    }

    mlx5dv_qp shadow_layout() {
        mlx5dv_qp shadow = loop_.layout;
        shadow.sq.buf = ring_.data();
        shadow.dbrec = records_.data();
        shadow.bf.reg = register_.data();
        return shadow;
    }

    Loop loop_;
    ibv_qp_ex* theirs_ = ibv_qp_to_qp_ex(loop_.queue.get());
    mlx5_wqe_av vector_{};
    bool alone_ = false;
    Blob ring_ = Blob(loop_.layout.sq.wqe_cnt * block);
    std::array<__be32, 2> records_{};
    alignas(8 * block) std::array<std::byte, 8 * block> register_{};
    std::uint64_t doorbells_ = 0;
    Doorbell doorbell_{doorbells_};
    SendRing encoder_{shadow_layout(), loop_.queue->qp_num, doorbell_};
    std::vector<std::uint64_t> request_at_ = std::vector<std::uint64_t>(1 << 16);

    mlx5dv_cq entries_ = layout_of(*loop_.completions);
    mlx5dv_srq slots_ = layout_of(*loop_.receives);
    CompletionRing decoder_{entries_};
    std::size_t taken_ = 0;
};

class OnModel : public testing::Test {
protected:
    void SetUp() override {
        if (!mlx5_model::is_running()) GTEST_SKIP() << "needs contrib/on-mlx5-model";
        console.emplace();
        settle();
    }
    mlx5_model::Statistics settle(const std::string& options = {}) {
        return console->settle("--hold --late=0 " + options);
    }

    std::optional<mlx5_model::Console> console;
};

class Mlx5Rings : public OnModel {
protected:
    void compare_random_traffic(bool dc, std::uint16_t entry_bytes, std::size_t total_blocks) {
        Twins twins(dc, entry_bytes);
        Random random(entry_bytes + total_blocks);
        for (std::size_t blocks = 0; blocks < total_blocks && !HasFailure();) {
            blocks +=
                twins.post_batch(random, random.percent(40) ? 1 : random.between(2, depth - 1));
            settle("--erratic-scatter");
            const std::vector<ibv_wc_status> statuses = twins.compare_completions();
            ASSERT_FALSE(statuses.empty());
            EXPECT_EQ(statuses, std::vector(statuses.size(), IBV_WC_SUCCESS));
        }
        EXPECT_GT(twins.crossings, 0);
        EXPECT_TRUE(dc || twins.scattered > 0);
    }
};

constexpr std::size_t past_the_index_wrap = 67000;

TEST_F(Mlx5Rings, RcEqualsLibmlx5) { compare_random_traffic(false, 64, past_the_index_wrap); }
TEST_F(Mlx5Rings, DcEqualsLibmlx5) { compare_random_traffic(true, 64, past_the_index_wrap); }
TEST_F(Mlx5Rings, WideCompletionsEqualLibmlx5) { compare_random_traffic(false, 128, 4000); }

TEST_F(Mlx5Rings, DoorbellsWithoutBlueFlameEqualLibmlx5) {
    settle("--no-blueflame");
    compare_random_traffic(false, 64, 4000);
}

TEST_F(Mlx5Rings, EverySyndromeMeansWhatItDoesToLibmlx5) {
    Random random(1);
    for (const bool dc : {false, true}) {
        Twins twins(dc, 64);
        twins.post_batch(random, 2, 0x10000);
        settle();
        EXPECT_EQ(twins.compare_completions(),
                  std::vector({IBV_WC_REM_ACCESS_ERR, IBV_WC_WR_FLUSH_ERR}));
        for (std::uint8_t syndrome = 1; syndrome < 0x28; ++syndrome) {
            twins.post_batch(random, 1);
            settle();
            EXPECT_EQ(twins.compare_completions(syndrome).size(), 1);
        }
    }
}

// Each test breaks one of the adapter's rules, with our encoder on the real ring.
class Mlx5ModelRules : public OnModel {
protected:
    void open(bool connects = true) {
        loop.emplace(false, 64, connects);
        ring.emplace(loop->layout, loop->queue->qp_num, doorbell);
    }
    void post_packet(bool signalled = true) {
        ring->send_inline(Connected{}, {}, loop->source().first(100), signalled);
    }
    std::string complaint() { return settle("--forgive").forgiven.data(); }
    ibv_wc_status outcome(std::uint8_t opcode, const ib::Transfer& transfer) {
        CompletionRing entries(layout_of(*loop->completions));
        ring->move(Connected{}, opcode, transfer);
        ring->ring();
        settle();
        return entries.ready() ? entries.take().fault().status : IBV_WC_GENERAL_ERR;
    }

    std::optional<Loop> loop;
    std::uint64_t doorbells = 0;
    Doorbell doorbell{doorbells};
    std::optional<SendRing> ring;
};

TEST_F(Mlx5ModelRules, NothingHappensBeforeTheDoorbell) {
    open();
    const std::uint64_t before = settle().requests;
    post_packet();
    loop->layout.dbrec[MLX5_SND_DBR] = htobe32(2);
    EXPECT_EQ(settle().requests, before);
    ring->ring();
    EXPECT_EQ(settle().requests, before + 1);
}

TEST_F(Mlx5ModelRules, TheRecordComesFirst) {
    open();
    post_packet();
    ring->ring();
    loop->layout.dbrec[MLX5_SND_DBR] = 0;
    EXPECT_TRUE(mentions(complaint(), {"before its record"}));
}

TEST_F(Mlx5ModelRules, TheBlueFlameCopyEqualsTheRequest) {
    open();
    for (int half = 0; half < 3; ++half) {
        EXPECT_EQ(complaint(), "");
        post_packet();
        ring->ring();
    }
    static_cast<std::byte*>(loop->layout.bf.reg)[block + 1] ^= std::byte{1};
    EXPECT_TRUE(mentions(complaint(), {"BlueFlame"}));
}

TEST_F(Mlx5ModelRules, OnlyACompletionFreesBlocks) {
    open();
    for (std::uint32_t blocks = 0; blocks <= loop->layout.sq.wqe_cnt; blocks += 2) {
        EXPECT_EQ(complaint(), "");
        post_packet(false);
        ring->ring();
    }
    EXPECT_TRUE(mentions(complaint(), {"send ring overrun"}));
}

TEST_F(Mlx5ModelRules, ACompletionQueueMustBeEmptied) {
    open();
    for (std::uint32_t entries = 0; entries <= 2 * receive_count; ++entries) {
        EXPECT_EQ(complaint(), "");
        ring->move(Connected{}, MLX5_OPCODE_RDMA_WRITE, {});
        ring->ring();
    }
    EXPECT_TRUE(mentions(complaint(), {"completion queue overrun"}));
}

TEST_F(Mlx5ModelRules, StatesComeInOrder) {
    open(false);
    EXPECT_NE(test::failure_of([&] { ib::start_sending(*loop->queue, loop->port, 0, 1); }), "");
    post_packet();
    ring->ring();
    EXPECT_TRUE(mentions(complaint(), {"not ready to send"}));
}

TEST_F(Mlx5ModelRules, KeysBoundTheirRange) {
    open();
    ib::Transfer transfer = loop->transfer(0, page);
    transfer.remote_address = reinterpret_cast<std::uintptr_t>(loop->buffer(receive_count - 1) + 1);
    EXPECT_EQ(outcome(MLX5_OPCODE_RDMA_WRITE, transfer), IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Mlx5ModelRules, KeysCarryAccessRights) {
    open();
    const ib::PinnedMemory read_only(loop->device.domain(), page, 0);
    ib::Transfer transfer = loop->transfer(0, page);
    transfer.local = {read_only.data(), page};
    transfer.local_key = read_only.local_key();
    EXPECT_EQ(outcome(MLX5_OPCODE_RDMA_READ, transfer), IBV_WC_LOC_PROT_ERR);
}

}  // namespace
}  // namespace godwit::mlx5
