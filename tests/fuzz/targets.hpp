#pragma once

#include "tests/fuzz/damage.hpp"

// Where there is damage, a target may end with an Error, as the job would. It may not crash, hang,
// touch memory that is not its own or break a contract.

namespace godwit::test {

void fuzz_packets(Damage& damage);
void fuzz_addresses(Damage& damage);
void fuzz_rdma_addresses(Damage& damage);

void fuzz_ring(Damage& damage);
void fuzz_door(Damage& damage);

void fuzz_datagrams(Damage& damage);
// These two need an RDMA device.
void fuzz_connecting(Damage& damage);
void fuzz_connection(Damage& damage);

// The input is lines of NAME=VALUE.
void fuzz_parameters(Bytes input);
std::vector<Blob> parameter_seeds();

}  // namespace godwit::test
