#pragma once

// Ordering between this core and an adapter. No software model can show a mistake here.
//
// On x86-64, ordinary memory keeps loads and stores in the order needed, and only the compiler must
// be held back. The doorbell register is write-combining memory, which keeps no order at all.
namespace godwit::mlx5 {

#if defined(__x86_64__)
#define GODWIT_BARRIER(x86_64, aarch64) asm volatile(x86_64 ::: "memory")
#elif defined(__aarch64__)
#define GODWIT_BARRIER(x86_64, aarch64) asm volatile(aarch64 ::: "memory")
#else
#error "the mlx5 transports need barriers for this architecture"
#endif

// Or the adapter could follow a record to a request that is not in memory yet.
inline void requests_before_record() { GODWIT_BARRIER("", "dmb oshst"); }

// Or the adapter could hear the doorbell, find the old record, and go back to sleep.
inline void record_before_doorbell() { GODWIT_BARRIER("sfence", "dsb st"); }

// Or the doorbell could linger in the write-combining buffer, and merge with the next one.
inline void flush_doorbell() { GODWIT_BARRIER("sfence", "dsb st"); }

// Or a completion's fields and its packet could be read from before the adapter wrote them.
inline void ownership_before_contents() { GODWIT_BARRIER("", "dmb oshld"); }

// Or the adapter could overwrite a completion or a buffer that is still being read, or follow a
// link between receives that is not in memory yet.
inline void use_before_release() { GODWIT_BARRIER("", "dmb osh"); }

#undef GODWIT_BARRIER

}  // namespace godwit::mlx5
