#pragma once

#include <cstddef>
#include <memory>
#include <string>

namespace mpi_tests {

// Memory that the processor cannot read or write.
class Device {
public:
    virtual ~Device() = default;

    virtual std::shared_ptr<std::byte> allocate(std::size_t size) = 0;
    // Either address may be the host's. The copy is complete on return.
    virtual void copy(void* to, const void* from, std::size_t size) = 0;
};

// "cuda" is the first GPU, and "stand-in" needs mca_accelerator_standin.so.
std::unique_ptr<Device> open_device(const std::string& name);

}  // namespace mpi_tests
