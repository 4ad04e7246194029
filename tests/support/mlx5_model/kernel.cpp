// The kernel driver: the write() form of the uverbs ABI, where driver data follows each core part.
#include <algorithm>
#include <bit>
#include <iostream>

#include "tests/support/mlx5_model/fabric.hpp"

namespace godwit::mlx5_model {
namespace {

// Ends a command with an errno value.
struct Refusal {
    int code;
};

void require(bool condition, int code = EINVAL) {
    if (!condition) throw Refusal{code};
}

template <class T>
const std::shared_ptr<T>& find(const Table<T>& table, std::uint32_t handle) {
    require(table.contains(handle));
    return table.at(handle);
}

template <class T>
T destroy(Table<T>& table, std::uint32_t handle) {
    require(find(table, handle).use_count() == 1, EBUSY);
    return std::move(*table.extract(handle).mapped());
}

constexpr std::size_t registers_per_page = 4;
constexpr std::size_t usable_pages = 128;  // of each kind

std::size_t register_offset(const Context& context, mlx5_ib_mmap_cmd kind, std::size_t index) {
    const std::size_t first = page_offset(kind) + 0x800;
    const std::size_t stride = context.blueflame ? 2 * half_register_bytes : 0;
    return index / registers_per_page * getpagesize() + first + index % registers_per_page * stride;
}

class Command {
public:
    Command(Fabric& fabric, Context& context, Bytes input)
        : fabric_(fabric), options_(fabric.options), context_(context), input_(input) {}

    void run();

private:
    // Older and newer libraries send shorter and longer driver data.
    template <class T>
    T next() {
        T value{};
        const Bytes bytes = take_bytes(input_, std::min(sizeof value, input_.size()));
        std::ranges::copy(bytes, reinterpret_cast<std::byte*>(&value));
        return value;
    }

    template <class... Parts>
    void answer(const Parts&... parts) {
        Blob bytes;
        (bytes.append_range(bytes_of(parts)), ...);
        bytes.resize(answer_.length);
        require(context_.write(answer_.address, bytes), EFAULT);
    }

    template <class T>
    std::uint32_t create(Table<T>& table, T object) {
        ++fabric_.statistics.objects;
        table[++fabric_.last_handle] = std::make_shared<T>(std::move(object));
        return fabric_.last_handle;
    }

    std::uint32_t max_completions() const { return options_.rings * 128 - 1; }

    void get_context();
    void query_device();
    void query_port();
    void register_memory();
    void create_completion_queue();
    void create_shared_queue();
    void create_queue_pair();
    std::size_t free_register() const;
    void modify_extended();
    void query_queue_pair();
    void destroy_queue_pair();
    void control();
    void call_firmware();

    Fabric& fabric_;
    const Options& options_;
    Context& context_;
    Bytes input_;
    Piece answer_;
};

void Command::get_context() {
    next<ib_uverbs_get_context>();
    context_.devx = (next<mlx5_ib_alloc_ucontext_req_v2>().flags & MLX5_IB_ALLOC_UCTX_DEVX) != 0;
    require(!context_.devx || options_.no_devx == 0, EOPNOTSUPP);
    const std::size_t bytes = device_pages * getpagesize();
    void* pages = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED,
                         context_.share(context_.origin.device_fd).get(), 0);
    require(pages != MAP_FAILED, ENOMEM);
    context_.doorbell_pages = Mapping(static_cast<std::byte*>(pages), Unmap{bytes});
    context_.async_events = {context_.share(context_.origin.event_fd),
                             sizeof(ib_uverbs_async_event_desc)};
    context_.blueflame = options_.no_blueflame == 0;
    ++fabric_.statistics.contexts;

    mlx5_ib_alloc_ucontext_resp driver{};
    driver.response_length = sizeof driver;
    driver.qp_tab_size = 1 << 18;
    driver.bf_reg_size = context_.blueflame ? 2 * half_register_bytes : 0;
    driver.tot_bfregs = driver.num_dyn_bfregs = 2 * usable_pages;
    driver.log_uar_size = std::countr_zero(static_cast<unsigned>(getpagesize()));
    driver.num_uars_per_page = driver.num_ports = driver.cqe_version = 1;
    driver.cache_line_size = cache_line;
    driver.max_sq_desc_sz = max_request_bytes;
    driver.max_rq_desc_sz = 512;
    driver.max_send_wqebb = Options{}.rings;
    driver.max_recv_wr = options_.rings;
    driver.max_srq_recv_wr = options_.rings;
    driver.cmds_supp_uhw = MLX5_USER_CMDS_SUPP_UHW_CREATE_AH;
    answer(ib_uverbs_get_context_resp{static_cast<__u32>(context_.origin.event_fd), 1}, driver);
}

void Command::query_device() {
    ib_uverbs_query_device_resp device{};
    device.vendor_id = 0x2c9;
    device.vendor_part_id = 4123;  // ConnectX-6
    device.node_guid = device.sys_image_guid = htobe64(lid_of(context_.origin.device));
    device.device_cap_flags = IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_PORT_ACTIVE_EVENT;
    device.phys_port_cnt = device.max_pkeys = 1;
    device.max_mr_size = UINT64_MAX;
    device.page_size_cap = getpagesize();
    device.max_qp = device.max_cq = device.max_mr = device.max_pd = device.max_srq = 1 << 18;
    device.max_ah = 1 << 30;
    device.max_cqe = max_completions();
    device.max_qp_wr = options_.rings;
    device.max_srq_wr = options_.rings - 1;
    device.max_sge = device.max_sge_rd = device.max_srq_sge = 30;
    device.max_qp_rd_atom = device.max_qp_init_rd_atom = 16;
    answer(device);
}

void Command::query_port() {
    require(next<ib_uverbs_query_port>().port_num == 1);
    ib_uverbs_query_port_resp port{};
    port.state = fabric_.link_down ? IBV_PORT_DOWN : IBV_PORT_ACTIVE;
    port.phys_state = fabric_.link_down ? 3 : 5;
    port.link_layer = options_.roce != 0 ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND;
    port.flags = options_.roce != 0 ? IBV_QPF_GRH_REQUIRED : 0;
    port.lid = options_.roce != 0 ? 0 : lid_of(context_.origin.device);
    port.max_mtu = port.active_mtu = IBV_MTU_4096;
    port.gid_tbl_len = port.pkey_tbl_len = 1;
    port.max_msg_sz = max_message_bytes;
    port.active_width = 2;   // 4x
    port.active_speed = 32;  // EDR
    answer(port);
}

void Command::register_memory() {
    const auto in = next<ib_uverbs_reg_mr>();
    require(in.length != 0);
    require((in.access_flags & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) == 0 ||
            (in.access_flags & IBV_ACCESS_LOCAL_WRITE) != 0);
    require((in.access_flags & IBV_ACCESS_ON_DEMAND) == 0, EOPNOTSUPP);
    const auto key = create(context_.registrations, {find(context_.domains, in.pd_handle), in.start,
                                                     in.hca_va, in.length, in.access_flags});
    answer(ib_uverbs_reg_mr_resp{key, key, key});
}

void Command::create_completion_queue() {
    const auto in = next<ib_uverbs_create_cq>();
    const auto driver = next<mlx5_ib_create_cq>();
    require(in.cqe <= max_completions() && driver.cqe_comp_en == 0);
    CompletionQueue cq{in.user_handle, driver.buf_addr, driver.db_addr, in.cqe + 1,
                       driver.cqe_size};
    if (in.comp_channel >= 0) cq.channel = find(context_.channels, in.comp_channel);
    // The first arming writes zero, which would look like no change.
    context_.write_ring(cq.record + sizeof cq.arming, bytes_of(cq.arming));
    const auto handle = create(context_.completion_queues, cq);
    answer(ib_uverbs_create_cq_resp{handle, in.cqe}, mlx5_ib_create_cq_resp{handle});
}

void Command::create_shared_queue() {
    const auto in = next<ib_uverbs_create_srq>();
    const auto driver = next<mlx5_ib_create_srq>();
    const std::uint32_t stride = std::bit_ceil(unit_bytes * (1 + std::max(in.max_sge, 1U)));
    const auto handle =
        create(context_.shared_queues,
               {in.user_handle, find(context_.domains, in.pd_handle), driver.buf_addr,
                driver.db_addr, std::bit_ceil(in.max_wr + 1), stride, true});
    answer(ib_uverbs_create_srq_resp{handle, in.max_wr, in.max_sge},
           mlx5_ib_create_srq_resp{handle});
}

// With a register of its own, each of a queue pair's doorbells is checked. Register 0 has no
// BlueFlame buffer.
std::size_t Command::free_register() const {
    std::size_t index = 1;
    while (context_.registers.contains(register_offset(context_, MLX5_IB_MMAP_REGULAR_PAGE, index)))
        ++index;
    require(index < usable_pages * registers_per_page, ENOMEM);
    return index;
}

void Command::create_queue_pair() {
    const auto in = next<ib_uverbs_create_qp>();
    const auto driver = next<mlx5_ib_create_qp>();
    QueuePair qp{&context_, in.qp_type == IBV_QPT_UD ? Kind::ud : Kind::rc};
    if (in.qp_type == IBV_QPT_DRIVER && options_.no_dc == 0) {
        qp.kind = (driver.flags & MLX5_QP_FLAG_TYPE_DCT) != 0 ? Kind::dct : Kind::dci;
        require(qp.kind == Kind::dct ? in.is_srq != 0 : in.max_recv_wr == 0);
    } else {
        require(in.qp_type == IBV_QPT_RC || in.qp_type == IBV_QPT_UD, EOPNOTSUPP);
    }
    require(in.max_send_wr <= options_.rings);
    require(driver.sq_wqe_count <= options_.send_blocks, ENOMEM);
    qp.user_handle = in.user_handle;
    qp.user_index = driver.uidx;
    qp.domain = find(context_.domains, in.pd_handle);
    qp.send_cq = find(context_.completion_queues, in.send_cq_handle);
    qp.receive_cq = find(context_.completion_queues, in.recv_cq_handle);
    if (in.is_srq != 0) {
        qp.receives = find(context_.shared_queues, in.srq_handle);
    } else if (driver.rq_wqe_count != 0) {
        qp.receives = std::make_shared<ReceiveQueue>(
            ReceiveQueue{0, qp.domain, driver.buf_addr, driver.db_addr, driver.rq_wqe_count,
                         1U << driver.rq_wqe_shift});
    }
    qp.ring = driver.buf_addr + (Address{driver.rq_wqe_count} << driver.rq_wqe_shift);
    qp.record = driver.db_addr;
    qp.blocks = driver.sq_wqe_count;
    qp.scatters = (driver.flags & MLX5_QP_FLAG_SCATTER_CQE) != 0 && qp.kind != Kind::ud;
    qp.direct = (driver.flags & MLX5_QP_FLAG_BFREG_INDEX) != 0;
    qp.dc_key = driver.access_key;

    const std::uint32_t index = qp.direct ? driver.bfreg_index : free_register();
    const auto number = create(context_.queue_pairs, qp);
    const auto& created = context_.queue_pairs[number];
    created->number = number;
    fabric_.queue_pairs[number] = created;
    if (qp.blocks != 0) {
        const auto kind = qp.direct ? MLX5_IB_MMAP_ALLOC_WC : MLX5_IB_MMAP_REGULAR_PAGE;
        context_.registers[register_offset(context_, kind, index)].users.push_back(created.get());
    }
    // A DC target learns its number only when it becomes ready.
    answer(ib_uverbs_create_qp_resp{number, qp.kind == Kind::dct ? 0 : number, in.max_send_wr,
                                    in.max_recv_wr, in.max_send_sge, in.max_recv_sge,
                                    options_.no_inline != 0 ? 0 : in.max_inline_data},
           mlx5_ib_create_qp_resp{index});
}

void Command::modify_extended() {
    const auto header = next<ib_uverbs_ex_cmd_hdr>();
    const auto in = next<ib_uverbs_modify_qp>();
    answer_ = {header.response, (answer_.length / 4 + header.provider_out_words) * 8};
    const int code = modify(fabric_, *find(context_.queue_pairs, in.qp_handle), in);
    require(code == 0, code);
    answer(ib_uverbs_ex_modify_qp_resp{0, sizeof(ib_uverbs_ex_modify_qp_resp)},
           mlx5_ib_modify_qp_resp{sizeof(mlx5_ib_modify_qp_resp), in.qp_handle});
}

void Command::query_queue_pair() {
    const QueuePair& qp = *find(context_.queue_pairs, next<ib_uverbs_query_qp>().qp_handle);
    ib_uverbs_query_qp_resp out{qp.attributes.dest};
    out.qp_state = out.cur_qp_state = qp.state;
    out.dest_qp_num = qp.attributes.dest_qp_num;
    out.qkey = qp.attributes.qkey;
    out.path_mtu = qp.attributes.path_mtu;
    out.port_num = 1;
    answer(out);
}

void Command::destroy_queue_pair() {
    const auto handle = next<ib_uverbs_destroy_qp>().qp_handle;
    QueuePair* qp = find(context_.queue_pairs, handle).get();
    write_completions(fabric_, *qp, Clock::time_point::max());
    for (auto& [offset, shared] : context_.registers) std::erase(shared.users, qp);
    std::erase_if(context_.registers, [](const auto& entry) { return entry.second.users.empty(); });
    fabric_.queue_pairs.erase(handle);
    answer(context_.async_events.forget(destroy(context_.queue_pairs, handle).user_handle));
}

void Command::control() {
    answer_ = {next<Address>(), sizeof(Statistics)};
    fabric_.options = fabric_.given;
    fabric_.options.apply(next<decltype(Control::options)>().data());
    while (fabric_.step()) {
    }
    answer(fabric_.statistics);
    fabric_.statistics.forgiven = {};
}

// Only QUERY_HCA_CAP for the general capabilities. Bits count from the top of the first byte.
void Command::call_firmware() {
    constexpr std::uint64_t query_general = 0x0100'0000'0000'0001;
    constexpr std::size_t header_bits = 128;
    constexpr std::size_t dct_bit = 0x21a;
    constexpr std::size_t dma_mmo_qp_bit = 0x748;

    std::uint64_t request = 0;
    context_.read(next<Address>(), std::as_writable_bytes(std::span(&request, 1)));
    require(context_.devx && be64toh(request) == query_general);
    answer_ = next<Piece>();
    std::array<std::uint8_t, 512> bytes{};
    const auto set = [&](std::size_t bit) { bytes.at((header_bits + bit) / 8) |= 0x80 >> bit % 8; };
    if (options_.no_dc == 0) set(dct_bit);
    if (options_.dma_engine != 0) set(dma_mmo_qp_bit);
    answer(bytes);
}

void Command::run() {
    const auto header = next<ib_uverbs_cmd_hdr>();
    if (header.out_words != 0) {
        Bytes body = input_;
        answer_ = {take<Address>(body), std::size_t{header.out_words} * 4};
    }
    switch (header.command) {
        case IB_USER_VERBS_CMD_GET_CONTEXT: return get_context();
        case IB_USER_VERBS_CMD_QUERY_DEVICE: return query_device();
        case IB_USER_VERBS_CMD_QUERY_PORT: return query_port();
        case IB_USER_VERBS_CMD_REG_MR: return register_memory();
        case IB_USER_VERBS_CMD_CREATE_CQ: return create_completion_queue();
        case IB_USER_VERBS_CMD_CREATE_SRQ: return create_shared_queue();
        case IB_USER_VERBS_CMD_CREATE_QP: return create_queue_pair();
        case IB_USER_VERBS_CMD_QUERY_QP: return query_queue_pair();
        case IB_USER_VERBS_CMD_DESTROY_QP: return destroy_queue_pair();
        case IB_USER_VERBS_CMD_FLAG_EXTENDED | IB_USER_VERBS_EX_CMD_MODIFY_QP:
            return modify_extended();
        case FirmwareCall::command: return call_firmware();
        case control_command: return control();
        case close_command: context_.gone = true; return;
        case IB_USER_VERBS_CMD_ALLOC_PD: return answer(create(context_.domains, {}));
        case IB_USER_VERBS_CMD_DEALLOC_PD: destroy(context_.domains, next<__u32>()); return;
        case IB_USER_VERBS_CMD_DEREG_MR: destroy(context_.registrations, next<__u32>()); return;
        case IB_USER_VERBS_CMD_CREATE_AH:  // RoCE only; requests carry the whole address
            return answer(++fabric_.last_handle,
                          mlx5_ib_create_ah_resp{sizeof(mlx5_ib_create_ah_resp)});
        case IB_USER_VERBS_CMD_DESTROY_AH: return;
        case IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL: {
            const int fd = context_.origin.event_fd;
            context_.channels[fd] =
                std::make_shared<EventPipe>(context_.share(fd), sizeof(ib_uverbs_comp_event_desc));
            return answer(fd);
        }
        case IB_USER_VERBS_CMD_MODIFY_QP: {
            const auto in = next<ib_uverbs_modify_qp>();
            const int code = modify(fabric_, *find(context_.queue_pairs, in.qp_handle), in);
            return require(code == 0, code);
        }
        case IB_USER_VERBS_CMD_MODIFY_SRQ: {
            const auto in = next<ib_uverbs_modify_srq>();
            require(in.attr_mask == IBV_SRQ_LIMIT);
            find(context_.shared_queues, in.srq_handle)->limit = in.srq_limit;
            return;
        }
        case IB_USER_VERBS_CMD_DESTROY_SRQ: {
            const auto srq =
                destroy(context_.shared_queues, next<ib_uverbs_destroy_srq>().srq_handle);
            return answer(context_.async_events.forget(srq.user_handle));
        }
        case IB_USER_VERBS_CMD_DESTROY_CQ: {
            const auto cq =
                destroy(context_.completion_queues, next<ib_uverbs_destroy_cq>().cq_handle);
            return answer(cq.channel ? cq.channel->forget(cq.user_handle) : 0);
        }
        default: throw Refusal{EOPNOTSUPP};
    }
}

}  // namespace

int run_command(Fabric& fabric, Context& context, Bytes command) {
    int code = 0;
    try {
        Command(fabric, context, command).run();
    } catch (const Refusal& refusal) {
        code = refusal.code;
    }
    if (fabric.options.trace != 0) {
        std::cerr << concat("mlx5 model: process ", context.process, " command ",
                            take<std::uint32_t>(command), " gives ", code, '\n');
    }
    return code;
}

}  // namespace godwit::mlx5_model
