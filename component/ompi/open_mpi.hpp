#pragma once

// Open MPI's internal headers, made fit for C++. No other file includes them.

#include <cassert>
#include <cmath>
#include <complex>
#include <cstdlib>
#include <cstring>

#include <ompi_config.h>

// On AArch64 4.1 writes its atomics in assembly, which it hides from C++. The compiler's own work
// on the same words.
#if OMPI_MAJOR_VERSION < 5 && defined(__aarch64__)
#undef OPAL_ASSEMBLY_BUILTIN
#define OPAL_ASSEMBLY_BUILTIN OPAL_BUILTIN_GCC
#endif

// Several headers have no linkage guard, so one block covers them all.
#undef BEGIN_C_DECLS
#undef END_C_DECLS
#define BEGIN_C_DECLS
#define END_C_DECLS

extern "C" {

// Later inline functions pass these two pointers that only C converts by itself.
#if OMPI_MAJOR_VERSION >= 5
#include <opal/class/opal_hash_table.h>
#define opal_hash_table_get_value_ptr(table, key, size, value) \
    opal_hash_table_get_value_ptr(table, key, size, (void**)(value))
#else
#include <opal/threads/thread_usage.h>
#define opal_thread_compare_exchange_strong_ptr(address, expected, value) \
    opal_thread_compare_exchange_strong_ptr(address, (void**)(expected), value)
#endif

#include <ompi/communicator/communicator.h>
#include <ompi/datatype/ompi_datatype.h>
#include <ompi/mca/coll/base/coll_base_functions.h>
#include <ompi/mca/coll/base/coll_tags.h>
#include <ompi/mca/pml/base/base.h>
#include <ompi/mca/pml/base/pml_base_bsend.h>
#include <ompi/mca/pml/pml.h>
#include <ompi/message/message.h>
#include <ompi/proc/proc.h>
#include <ompi/request/request.h>
#include <ompi/runtime/params.h>
#include <opal/datatype/opal_convertor.h>
#include <opal/datatype/opal_datatype_internal.h>
#include <opal/mca/base/mca_base_pvar.h>
#include <opal/mca/base/mca_base_vari.h>
#include <opal/runtime/opal.h>
#include <opal/runtime/opal_params.h>
#include <opal/runtime/opal_progress.h>

// What only one series has is weak. The component then loads under the other series too, so it can
// say what is wrong there, and does not disturb jobs that use another PML.
#if OMPI_MAJOR_VERSION >= 5
#include <ompi/mca/bml/base/base.h>
#include <opal/mca/accelerator/base/base.h>
#include <opal/mca/pmix/pmix-internal.h>
#pragma weak PMIx_Fence_nb
#pragma weak PMIx_Finalize
#pragma weak PMIx_Get
#pragma weak PMIx_Info_destruct
#pragma weak PMIx_Info_load
#pragma weak PMIx_Log
#pragma weak PMIx_Put
#pragma weak PMIx_Value_free
#pragma weak PMIx_Value_unload
#pragma weak ompi_ftmpi_enabled
#pragma weak opal_accelerator_base_selected_component
#pragma weak opal_finalize_append_cleanup
#pragma weak opal_pmix_convert_jobid
#define GODWIT_COLL_VERSION MCA_COLL_BASE_VERSION_2_4_0
#define GODWIT_PML_VERSION MCA_PML_BASE_VERSION_2_1_0
using PmlComponent = mca_pml_base_component_2_1_0_t;
#else
#include <opal/mca/pmix/pmix.h>
#if OPAL_CUDA_SUPPORT
#include <opal/mca/common/cuda/common_cuda.h>
#endif
#pragma weak ompi_group_get_proc_ptr_raw
#pragma weak opal_pmix
#pragma weak opal_pmix_pdata_t_class
#pragma weak opal_value_t_class
#pragma weak opal_value_unload
#pragma weak orte_process_info
#define GODWIT_COLL_VERSION MCA_COLL_BASE_VERSION_2_0_0
#define GODWIT_PML_VERSION MCA_PML_BASE_VERSION_2_0_0
using PmlComponent = mca_pml_base_component_2_0_0_t;
#endif

extern PmlComponent mca_pml_godwit_component [[gnu::visibility("default")]];
extern mca_coll_base_component_t mca_coll_godwit_component [[gnu::visibility("default")]];

}  // extern "C"

namespace godwit::ompi {

// Open MPI's reference counting macros as functions, which keeps their casts in one place.
template <class Object>
[[gnu::always_inline]] inline void retain(Object* object) {
    OBJ_RETAIN(object);
}
template <class Object>
[[gnu::always_inline]] inline void release(Object* object) {
    OBJ_RELEASE(object);
}

}  // namespace godwit::ompi
