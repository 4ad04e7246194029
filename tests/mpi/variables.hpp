#pragma once

#include <mpi.h>

#include <cstdint>
#include <map>
#include <string>

namespace mpi_tests {

// Godwit's MPI_T performance variables. Open MPI starts each counter at 0 when its handle is
// made, so they count from construction. Throws if one cannot be read.
class PerformanceVariables {
public:
    PerformanceVariables();
    PerformanceVariables(const PerformanceVariables&) = delete;
    PerformanceVariables& operator=(const PerformanceVariables&) = delete;
    ~PerformanceVariables();

    // By name, without "pml_godwit_".
    std::map<std::string, std::uint64_t> read() const;

private:
    MPI_T_pvar_session session_ = MPI_T_PVAR_SESSION_NULL;
    std::map<std::string, MPI_T_pvar_handle> handles_;
};

}  // namespace mpi_tests
