#include "tests/gpu/device.hpp"

#include <dlfcn.h>

#include <cstring>

#include "tests/gpu/stand_in.hpp"
#include "tests/support/require.hpp"

namespace mpi_tests {
namespace {

using godwit::test::require;

class StandIn final : public Device {
public:
    std::shared_ptr<std::byte> allocate(std::size_t size) override {
        const auto memory = std::make_shared<std::byte[]>(size);
        return {memory, static_cast<std::byte*>(seen_from(true, memory.get()))};
    }
    void copy(void* to, const void* from, std::size_t size) override {
        std::memcpy(seen_from(false, to), seen_from(false, from), size);
    }
};

// The driver is loaded by name, so that this builds without CUDA's toolkit.
class Cuda final : public Device {
public:
    Cuda() : driver_(dlopen("libcuda.so.1", RTLD_NOW)) {
        require(driver_ != nullptr, "CUDA's driver is not installed");
        int device = 0;
        void* context = nullptr;
        call("cuInit", 0U);
        call("cuDeviceGet", &device, 0);
        call("cuDevicePrimaryCtxRetain", &context, device);
        call("cuCtxSetCurrent", context);
    }

    std::shared_ptr<std::byte> allocate(std::size_t size) override {
        std::byte* memory = nullptr;
        call("cuMemAlloc_v2", &memory, size);
        return {memory, [this](std::byte* unused) { call("cuMemFree_v2", unused); }};
    }
    void copy(void* to, const void* from, std::size_t size) override {
        call("cuMemcpy", to, from, size);
        // A copy from pageable memory returns once it is staged.
        call("cuCtxSynchronize");
    }

private:
    template <class... Arguments>
    void call(const char* name, Arguments... arguments) {
        const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(driver_, name));
        require(function != nullptr, "CUDA's driver has no ", name);
        const int result = function(arguments...);
        require(result == 0, name, " failed with error ", result);
    }

    void* driver_;
};

}  // namespace

std::unique_ptr<Device> open_device(const std::string& name) {
    if (name == "cuda") return std::make_unique<Cuda>();
    require(name == "stand-in", "no device is named ", name);
    return std::make_unique<StandIn>();
}

}  // namespace mpi_tests
