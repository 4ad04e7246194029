#include "tests/mpi/variables.hpp"

#include <array>
#include <stdexcept>

namespace mpi_tests {

PerformanceVariables::PerformanceVariables() {
    const std::string prefix = "pml_godwit_";
    int provided = 0;
    int count = 0;
    MPI_T_init_thread(MPI_THREAD_SINGLE, &provided);
    MPI_T_pvar_session_create(&session_);
    MPI_T_pvar_get_num(&count);
    for (int index = 0; index < count; ++index) {
        std::array<char, 256> text{};
        int length = text.size();
        int continuous = 0;
        const int found =
            MPI_T_pvar_get_info(index, text.data(), &length, nullptr, nullptr, nullptr, nullptr,
                                nullptr, nullptr, nullptr, nullptr, &continuous, nullptr);
        const std::string name = text.data();
        if (found != MPI_SUCCESS || !name.starts_with(prefix)) continue;
        MPI_T_pvar_handle& handle = handles_[name.substr(prefix.size())];
        if (MPI_T_pvar_handle_alloc(session_, index, nullptr, &handle, &length) != MPI_SUCCESS ||
            continuous == 0) {
            throw std::runtime_error("cannot follow " + name);
        }
    }
}

PerformanceVariables::~PerformanceVariables() {
    MPI_T_pvar_session_free(&session_);
    MPI_T_finalize();
}

std::map<std::string, std::uint64_t> PerformanceVariables::read() const {
    std::map<std::string, std::uint64_t> values;
    for (const auto& [name, handle] : handles_) {
        if (MPI_T_pvar_read(session_, handle, &values[name]) != MPI_SUCCESS) {
            throw std::runtime_error("cannot read " + name);
        }
    }
    return values;
}

}  // namespace mpi_tests
