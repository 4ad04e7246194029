#pragma once

#include "component/engine/runtime.hpp"

namespace godwit::ompi {

class OpenMpiRuntime final : public Runtime {
public:
    Blob address_of(ProcessId peer) override;
    ProcessId member(void* communicator, Rank rank) override;
    std::string describe(ProcessId process) override;
    std::string name(void* communicator) override;
    void say_once(const std::string& topic, const std::string& text) override;
    bool shares_core() override;
};

// Sets aside the memory that `die` needs.
void reserve_last_words();

// Shows the exception that is being handled, once per job, and ends the job.
[[noreturn, gnu::cold]] void die() noexcept;

// Wraps everything that Open MPI calls: no exception may reach C.
template <class Body>
[[gnu::always_inline]] inline auto guarded(Body body) noexcept {
    try {
        return body();
    } catch (...) {
        die();
    }
}

}  // namespace godwit::ompi
