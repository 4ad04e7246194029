// Which calls coll/godwit takes. All ranks must decide alike, so only what MPI makes them agree on
// counts: the size of the data, but not its layout; in reductions, the datatype too.

#include "component/ompi/collectives/module.hpp"

#include "component/ompi/collectives/blocks.hpp"
#include "component/ompi/collectives/broadcast.hpp"
#include "component/ompi/collectives/reductions.hpp"
#include "component/ompi/release.hpp"

namespace godwit::ompi {
namespace {

// Beyond these, the choice of algorithm matters more than the cost of a call, and Open MPI has more
// algorithms to choose from.
constexpr std::size_t longest_forwarded = 32 * KiB;
constexpr std::size_t longest_block = 128 * KiB;

// What any one rank may find, and all then act on.
constexpr std::uint8_t agreed = 1;
constexpr std::uint8_t crowded = 2;
constexpr std::uint8_t accelerated = 4;

// A function of the module that came before, with a reference to that module.
template <class Function>
class Fallback : Pinned {
public:
    Fallback(Function function, mca_coll_base_module_t* module, bool& complete)
        : function_(function), module_(module) {
        if (module_ != nullptr) retain(module_);
        complete &= module_ != nullptr;
    }
    ~Fallback() {
        if (module_ != nullptr) release(module_);
    }

    int operator()(auto... arguments) const { return function_(arguments..., module_); }

private:
    Function function_;
    mca_coll_base_module_t* module_;
};

struct State {
    const mca_coll_base_comm_coll_t* before;  // valid only while this is made
    std::uint8_t conditions = 0;
    bool complete = true;
    Fallback<mca_coll_base_module_bcast_fn_t> bcast{before->coll_bcast, before->coll_bcast_module,
                                                    complete};
    Fallback<mca_coll_base_module_reduce_fn_t> reduce{before->coll_reduce,
                                                      before->coll_reduce_module, complete};
    Fallback<mca_coll_base_module_allreduce_fn_t> allreduce{
        before->coll_allreduce, before->coll_allreduce_module, complete};
    Fallback<mca_coll_base_module_reduce_scatter_fn_t> reduce_scatter{
        before->coll_reduce_scatter, before->coll_reduce_scatter_module, complete};
    Fallback<mca_coll_base_module_reduce_scatter_block_fn_t> reduce_scatter_block{
        before->coll_reduce_scatter_block, before->coll_reduce_scatter_block_module, complete};
    Fallback<mca_coll_base_module_gather_fn_t> gather{before->coll_gather,
                                                      before->coll_gather_module, complete};
    Fallback<mca_coll_base_module_scatter_fn_t> scatter{before->coll_scatter,
                                                        before->coll_scatter_module, complete};
    Fallback<mca_coll_base_module_alltoall_fn_t> alltoall{before->coll_alltoall,
                                                          before->coll_alltoall_module, complete};
    Fallback<mca_coll_base_module_allgather_fn_t> allgather{
        before->coll_allgather, before->coll_allgather_module, complete};
};

// Any thread that makes progress may set a module up, and Open MPI 4.1 then wakes the thread that
// wanted the communicator without a release. So `state` hands the module over.
struct Collectives : mca_coll_base_module_t {
    State* state;
};

std::atomic_ref<State*> state_slot(mca_coll_base_module_t* module) {
    return std::atomic_ref(static_cast<Collectives*>(module)->state);
}
State& state_of(mca_coll_base_module_t* module) {
    return *state_slot(module).load(std::memory_order_acquire);
}

[[gnu::noinline]] std::uint8_t agree_on_conditions(ompi_communicator_t* communicator) {
    std::uint8_t conditions = agreed | (opal_progress_yield_when_idle ? crowded : 0) |
                              (has_accelerator() ? accelerated : 0);
    Team team(communicator, MCA_COLL_BASE_TAG_ALLREDUCE, false);
    all_reduce(team, {&conditions, &conditions, 1, MPI_BYTE, MPI_BOR});
    report_collectives(communicator,
                       (conditions & crowded) != 0
                           ? "coll/godwit, through one rank, because mpi_yield_when_idle is on"
                           : "coll/godwit");
    return conditions;
}

// Asked in a communicator's first call: while it is being made, its peers may not be ready.
bool holds(std::uint8_t condition, mca_coll_base_module_t* module,
           ompi_communicator_t* communicator) {
    std::uint8_t& conditions = state_of(module).conditions;
    if (conditions == 0) [[unlikely]]
        conditions = guarded([&] { return agree_on_conditions(communicator); });
    return (conditions & condition) != 0;
}

template <class Algorithm>
[[gnu::always_inline]] inline int as_team(ompi_communicator_t* communicator, int tag,
                                          bool is_crowded, Algorithm algorithm) {
    return guarded([&] {
        Team team(communicator, tag, is_crowded);
        algorithm(team);
        return team.error();
    });
}

Reduction reduction_of(const void* input, void* result, int count, ompi_datatype_t* type,
                       ompi_op_t* operation) {
    return {input == MPI_IN_PLACE ? result : input, result, static_cast<std::size_t>(count), type,
            operation};
}

// Open MPI's op.h could tell a predefined operation, but needs a header that is not installed.
bool is_simple(const Reduction& reduction) {
    static const std::array commutative{MPI_SUM,  MPI_MAX,  MPI_MIN,    MPI_PROD,
                                        MPI_LAND, MPI_LOR,  MPI_LXOR,   MPI_BAND,
                                        MPI_BOR,  MPI_BXOR, MPI_MAXLOC, MPI_MINLOC};
    const opal_datatype_t& type = reduction.type->super;
    return ompi_datatype_is_predefined(reduction.type) &&
           std::cmp_equal(type.ub - type.lb, type.size) &&
           std::ranges::contains(commutative, reduction.operation);
}

bool can_reduce(const Reduction& reduction, mca_coll_base_module_t* module,
                ompi_communicator_t* communicator) {
    return is_simple(reduction) && !holds(accelerated, module, communicator);
}

bool is_small(ompi_communicator_t* communicator) {
    return ompi_comm_size(communicator) <= most_ranks_to_swap;
}

bool suits_a_swap(const TypedBuffer& block, ompi_communicator_t* communicator) {
    return block.size() <= longest_block && is_small(communicator);
}

int on_barrier(ompi_communicator_t* communicator, mca_coll_base_module_t* module) noexcept {
    return as_team(communicator, MCA_COLL_BASE_TAG_BARRIER, holds(crowded, module, communicator),
                   barrier);
}

int on_broadcast(void* address, int count, ompi_datatype_t* type, int root,
                 ompi_communicator_t* communicator, mca_coll_base_module_t* module) noexcept {
    const TypedBuffer data{address, static_cast<std::size_t>(count), type};
    // MPI_Bcast does not come here on a rank whose count is 0.
    if (data.size() == 0) return OMPI_SUCCESS;
    if (data.size() > longest_forwarded)
        return state_of(module).bcast(address, count, type, root, communicator);
    return as_team(communicator, MCA_COLL_BASE_TAG_BCAST, holds(crowded, module, communicator),
                   [&](Team& team) {
                       std::unique_ptr<Packer> packer;
                       broadcast(team, to_buffer(data, packer), root);
                   });
}

int on_reduce(const void* input, void* result, int count, ompi_datatype_t* type,
              ompi_op_t* operation, int root, ompi_communicator_t* communicator,
              mca_coll_base_module_t* module) noexcept {
    const Reduction reduction = reduction_of(input, result, count, type, operation);
    if (count * type->super.size > longest_forwarded ||
        !can_reduce(reduction, module, communicator)) {
        return state_of(module).reduce(input, result, count, type, operation, root, communicator);
    }
    return as_team(communicator, MCA_COLL_BASE_TAG_REDUCE, holds(crowded, module, communicator),
                   [&](Team& team) { reduce(team, reduction, root); });
}

int on_all_reduce(const void* input, void* result, int count, ompi_datatype_t* type,
                  ompi_op_t* operation, ompi_communicator_t* communicator,
                  mca_coll_base_module_t* module) noexcept {
    const Reduction reduction = reduction_of(input, result, count, type, operation);
    if (!can_reduce(reduction, module, communicator))
        return state_of(module).allreduce(input, result, count, type, operation, communicator);
    return as_team(communicator, MCA_COLL_BASE_TAG_ALLREDUCE, holds(crowded, module, communicator),
                   [&](Team& team) { all_reduce(team, reduction); });
}

int scatter_sums(const Reduction& reduction, const int* shares, ompi_communicator_t* communicator) {
    return as_team(communicator, MCA_COLL_BASE_TAG_REDUCE_SCATTER, false, [&](Team& team) {
        reduce_scatter(team, reduction, {shares, static_cast<std::size_t>(team.size)});
    });
}

int on_reduce_scatter(const void* input, void* result, const int* shares, ompi_datatype_t* type,
                      ompi_op_t* operation, ompi_communicator_t* communicator,
                      mca_coll_base_module_t* module) noexcept {
    const Reduction reduction = reduction_of(input, result, 0, type, operation);
    if (!can_reduce(reduction, module, communicator))
        return state_of(module).reduce_scatter(input, result, shares, type, operation,
                                               communicator);
    return scatter_sums(reduction, shares, communicator);
}

int on_reduce_scatter_block(const void* input, void* result, int share, ompi_datatype_t* type,
                            ompi_op_t* operation, ompi_communicator_t* communicator,
                            mca_coll_base_module_t* module) noexcept {
    const Reduction reduction = reduction_of(input, result, 0, type, operation);
    if (!can_reduce(reduction, module, communicator)) {
        return state_of(module).reduce_scatter_block(input, result, share, type, operation,
                                                     communicator);
    }
    std::array<int, most_ranks_to_swap> shares{};
    shares.fill(share);
    return scatter_sums(reduction, shares.data(), communicator);
}

template <auto algorithm, auto fallback, int tag>
int on_rooted_blocks(const void* input, int input_count, ompi_datatype_t* input_type, void* result,
                     int count, ompi_datatype_t* type, int root, ompi_communicator_t* communicator,
                     mca_coll_base_module_t* module) noexcept {
    const TypedBuffer out{input, static_cast<std::size_t>(input_count), input_type};
    const TypedBuffer in{result, static_cast<std::size_t>(count), type};
    const bool receives = (communicator->c_my_rank == root) == (tag == MCA_COLL_BASE_TAG_GATHER);
    const std::size_t size = (receives ? in : out).size();
    // A rank whose count is 0 does not come here, so one with an empty datatype must leave too.
    if (size == 0) return OMPI_SUCCESS;
    // Open MPI can copy the root's own block within a GPU.
    if (size > longest_block && holds(accelerated, module, communicator)) {
        return (state_of(module).*fallback)(input, input_count, input_type, result, count, type,
                                            root, communicator);
    }
    return as_team(communicator, tag, false, [&](Team& team) { algorithm(team, out, in, root); });
}

int on_all_to_all(const void* input, int input_count, ompi_datatype_t* input_type, void* result,
                  int count, ompi_datatype_t* type, ompi_communicator_t* communicator,
                  mca_coll_base_module_t* module) noexcept {
    const TypedBuffer in{result, static_cast<std::size_t>(count), type};
    if (input == MPI_IN_PLACE || !suits_a_swap(in, communicator)) {
        return state_of(module).alltoall(input, input_count, input_type, result, count, type,
                                         communicator);
    }
    if (in.size() == 0) return OMPI_SUCCESS;
    const TypedBuffer out{input, static_cast<std::size_t>(input_count), input_type};
    return as_team(communicator, MCA_COLL_BASE_TAG_ALLTOALL, false, [&](Team& team) {
        swap_blocks(team, Blocks::in_a_row(out), Blocks::in_a_row(in), false);
    });
}

int on_all_gather(const void* input, int input_count, ompi_datatype_t* input_type, void* result,
                  int count, ompi_datatype_t* type, ompi_communicator_t* communicator,
                  mca_coll_base_module_t* module) noexcept {
    const Blocks in = Blocks::in_a_row({result, static_cast<std::size_t>(count), type});
    if (!suits_a_swap(in.first, communicator)) {
        return state_of(module).allgather(input, input_count, input_type, result, count, type,
                                          communicator);
    }
    if (in.first.size() == 0) return OMPI_SUCCESS;
    return as_team(communicator, MCA_COLL_BASE_TAG_ALLGATHER, false, [&](Team& team) {
        const bool in_place = input == MPI_IN_PLACE;
        const TypedBuffer out{input, static_cast<std::size_t>(input_count), input_type};
        swap_blocks(team, {in_place ? in[team.rank] : out}, in, in_place);
    });
}

// Modules are enabled from the lowest priority up.
int enable(mca_coll_base_module_t* module, ompi_communicator_t* communicator) noexcept {
    auto state = guarded([&] { return std::make_unique<State>(communicator->c_coll); });
    const bool complete = state->complete;
    state_slot(module).store(state.release(), std::memory_order_release);
    return complete ? OMPI_SUCCESS : OMPI_ERR_NOT_FOUND;
}

void construct(Collectives* module) {
    module->state = nullptr;
    module->coll_module_enable = enable;
    module->coll_barrier = on_barrier;
    module->coll_bcast = on_broadcast;
    module->coll_reduce = on_reduce;
    module->coll_allreduce = on_all_reduce;
    module->coll_alltoall = on_all_to_all;
    module->coll_allgather = on_all_gather;
}

void destruct(Collectives* module) { delete state_slot(module).load(std::memory_order_acquire); }

OBJ_CLASS_INSTANCE(Collectives, mca_coll_base_module_t, construct, destruct);

}  // namespace

mca_coll_base_module_t* new_collectives(ompi_communicator_t* communicator) {
    Collectives* const module = OBJ_NEW(Collectives);
    if (module == nullptr) throw std::bad_alloc();
    if (is_small(communicator)) {
        module->coll_gather = on_rooted_blocks<gather, &State::gather, MCA_COLL_BASE_TAG_GATHER>;
        module->coll_scatter =
            on_rooted_blocks<scatter, &State::scatter, MCA_COLL_BASE_TAG_SCATTER>;
        module->coll_reduce_scatter = on_reduce_scatter;
        module->coll_reduce_scatter_block = on_reduce_scatter_block;
    }
    return module;
}

void report_collectives(const ompi_communicator_t* communicator, const char* choice) {
    if (!pml().engine.commons().settings.report || communicator->c_my_rank != 0) return;
    pml().runtime.say_once("collectives", concat("collectives within a node: ", choice));
}

}  // namespace godwit::ompi
