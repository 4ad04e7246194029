// Messages to and from a GPU's memory: mpirun -np N godwit-gpu-cases cuda|stand-in [collectives]

#include <iostream>
#include <numeric>

#include "tests/gpu/device.hpp"
#include "tests/mpi/job.hpp"
#include "tests/support/require.hpp"

namespace mpi_tests {
namespace {

using godwit::test::require;

// A buffer on the host, or its twin on the device, guards and gaps included.
class Placed {
public:
    Placed(Device* device, Buffer buffer) : device_(device), buffer_(std::move(buffer)) {
        if (device_ != nullptr) twin_ = device_->allocate(buffer_.memory().size());
    }

    template <class Function, class... Rest>
    void call(Function function, Rest... rest) {
        function(data(), buffer_.count(), buffer_.type(), rest...);
    }

    void fill(std::uint64_t seed) {
        buffer_.fill(seed);
        upload();
    }
    void blank() {
        buffer_.blank();
        upload();
    }
    void require_intact(std::uint64_t seed) {
        const std::span memory = buffer_.memory();
        if (twin_) device_->copy(memory.data(), twin_.get(), memory.size());
        const std::string fault = buffer_.fault(seed);
        require(fault.empty(), current_note(), ": ", fault);
    }

private:
    void* data() {
        if (!twin_) return buffer_.data();
        return twin_.get() + (static_cast<std::byte*>(buffer_.data()) - buffer_.memory().data());
    }
    void upload() {
        const std::span memory = buffer_.memory();
        if (twin_) device_->copy(twin_.get(), memory.data(), memory.size());
    }

    Device* device_;
    Buffer buffer_;
    std::shared_ptr<std::byte> twin_;
};

void exchange_by_each_call(Placed out, Placed in) {
    auto next = [&, serial = 0](auto transfer) mutable {
        out.fill(seed_of(job.rank, ++serial));
        in.blank();
        MPI_Request request = MPI_REQUEST_NULL;
        transfer(request);
        wait(request);
        in.require_intact(seed_of(job.left, serial));
        if (request != MPI_REQUEST_NULL) MPI_Request_free(&request);
    };
    for (const auto send : {MPI_Send, MPI_Ssend, MPI_Bsend}) {
        next([&](MPI_Request& request) {
            in.call(MPI_Irecv, job.left, 0, job.comm, &request);
            out.call(send, job.right, 0, job.comm);
        });
    }
    next([&](MPI_Request& request) {
        in.call(MPI_Recv_init, job.left, 0, job.comm, &request);
        MPI_Start(&request);
        out.call(MPI_Send, job.right, 0, job.comm);
    });
    next([&](MPI_Request& request) {
        out.call(MPI_Isend, job.right, 0, job.comm, &request);
        in.call(MPI_Recv, job.left, 0, job.comm, MPI_STATUS_IGNORE);
    });
    next([&](MPI_Request& request) {
        out.call(MPI_Send_init, job.right, 0, job.comm, &request);
        MPI_Start(&request);
        MPI_Message message = MPI_MESSAGE_NULL;
        MPI_Mprobe(job.left, 0, job.comm, &message, MPI_STATUS_IGNORE);
        in.call(MPI_Mrecv, &message, MPI_STATUS_IGNORE);
    });
}

void exchange_between_all_places(Device& device, std::size_t size) {
    const AttachedBuffer attached(size, 4);
    const std::array<Device*, 2> places{nullptr, &device};
    for (const Layout sent : layouts) {
        for (const Layout received : layouts) {
            for (Device* const from : places) {
                for (Device* const to : places) {
                    watch("each call");
                    note("layouts ", static_cast<int>(sent), " to ", static_cast<int>(received),
                         ", on the device ", from != nullptr, " to ", to != nullptr);
                    exchange_by_each_call({from, Buffer(size, sent)}, {to, Buffer(size, received)});
                }
            }
        }
    }
}

// Blocking calls that answer each other take the shortest paths that there are.
void pass_around_the_ring(Device& device, std::size_t size) {
    if (job.size == 1) return;
    watch("around the ring");
    Placed token(&device, Buffer(size));
    for (std::uint64_t lap = 0; lap < 3; ++lap) {
        job.rank == 0 ? token.fill(lap) : token.blank();
        for (int turn = 0; turn < 20; ++turn) {
            if (job.rank == 0) token.call(MPI_Send, job.right, 0, job.comm);
            token.call(MPI_Recv, job.left, 0, job.comm, MPI_STATUS_IGNORE);
            if (job.rank != 0) token.call(MPI_Send, job.right, 0, job.comm);
        }
        token.require_intact(lap);
    }
}

void broadcast(Device& device, std::size_t size) {
    watch("broadcast");
    Placed data(&device, Buffer(size));
    job.rank == 0 ? data.fill(size) : data.blank();
    data.call(MPI_Bcast, 0, job.comm);
    data.require_intact(size);
}

void gather_at_all(Device& device, std::size_t size) {
    watch("allgather");
    const int count = static_cast<int>(size);
    const auto all = device.allocate(size * job.size + 1);
    std::vector<std::byte> blocks(size * job.size);
    write_pattern(blocks, size);
    device.copy(all.get() + size * job.rank, blocks.data() + size * job.rank, size);
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_BYTE, all.get(), count, MPI_BYTE, job.comm);
    device.copy(blocks.data(), all.get(), blocks.size());
    require(pattern_length(blocks, size) == blocks.size(), "wrong data in blocks of ", size);
}

void scatter_and_gather(Device& device, std::size_t size) {
    watch("scatter and gather");
    const int count = static_cast<int>(size);
    std::vector<std::byte> blocks(size * job.size);
    const auto dealt = device.allocate(blocks.size() + 1);
    const auto own = device.allocate(size + 1);
    const auto collected = device.allocate(blocks.size() + 1);
    write_pattern(blocks, size + 1);
    device.copy(dealt.get(), blocks.data(), blocks.size());
    MPI_Scatter(dealt.get(), count, MPI_BYTE, own.get(), count, MPI_BYTE, job.size - 1, job.comm);
    MPI_Gather(own.get(), count, MPI_BYTE, collected.get(), count, MPI_BYTE, 0, job.comm);
    if (job.rank != 0) return;
    device.copy(blocks.data(), collected.get(), blocks.size());
    require(pattern_length(blocks, size + 1) == blocks.size(), "wrong data in blocks of ", size);
}

// Only the datatype tells that the data is on the device. Fragments end inside its elements.
void exchange_by_absolute_address(Device& device) {
    watch("absolute address");
    constexpr int count = 30001;
    constexpr std::size_t size = count * sizeof(double);
    std::vector<double> sent(count);
    std::iota(sent.begin(), sent.end(), 0.1);
    const auto out = device.allocate(size);
    const auto in = device.allocate(size);
    device.copy(out.get(), sent.data(), size);
    const auto type_at = [&](const std::byte* data) {
        const auto address = reinterpret_cast<MPI_Aint>(data);
        return Datatype::make(MPI_Type_create_hindexed_block, 1, count, &address, MPI_DOUBLE);
    };
    MPI_Sendrecv(MPI_BOTTOM, 1, type_at(out.get()).get(), job.right, 0, MPI_BOTTOM, 1,
                 type_at(in.get()).get(), job.left, 0, job.comm, MPI_STATUS_IGNORE);
    std::vector<double> received(count);
    device.copy(received.data(), in.get(), size);
    require(received == sent, "wrong data at an absolute address");
}

}  // namespace
}  // namespace mpi_tests

int main(int argc, char** argv) {
    using namespace mpi_tests;
    const bool only_collectives = argc == 3 && argv[2] == std::string("collectives");
    if (argc != 2 && !only_collectives) {
        std::cerr << "usage: godwit-gpu-cases cuda|stand-in [collectives]\n";
        return 2;
    }
    const auto device = open_device(argv[1]);
    start_job();
    for (const std::size_t size : typical_sizes()) {
        broadcast(*device, size);
        gather_at_all(*device, size);
        scatter_and_gather(*device, size);
        if (only_collectives) continue;
        exchange_between_all_places(*device, size);
        pass_around_the_ring(*device, size);
    }
    exchange_by_absolute_address(*device);
    MPI_Finalize();
}
