#pragma once

// Open MPI's internal headers, made fit for C++. No other file includes them.

#include <cassert>
#include <cmath>
#include <complex>
#include <cstdlib>
#include <cstring>

#include <ompi_config.h>

// Several headers have no linkage guard, so one block covers them all.
#undef BEGIN_C_DECLS
#undef END_C_DECLS
#define BEGIN_C_DECLS
#define END_C_DECLS

extern "C" {

#include <opal/threads/thread_usage.h>
// Later inline functions pass it pointers that only C converts by itself.
#define opal_thread_compare_exchange_strong_ptr(address, expected, value) \
    opal_thread_compare_exchange_strong_ptr(address, (void**)(expected), value)

#include <ompi/communicator/communicator.h>
#include <ompi/datatype/ompi_datatype.h>
#include <ompi/mca/pml/base/base.h>
#include <ompi/mca/pml/base/pml_base_bsend.h>
#include <ompi/mca/pml/pml.h>
#include <ompi/message/message.h>
#include <ompi/proc/proc.h>
#include <ompi/request/request.h>
#include <opal/datatype/opal_convertor.h>
#include <opal/datatype/opal_datatype_internal.h>
#include <opal/mca/base/mca_base_pvar.h>
#include <opal/mca/pmix/pmix.h>
#include <opal/runtime/opal_progress.h>
#include <orte/util/show_help.h>

extern mca_pml_base_component_2_0_0_t mca_pml_godwit_component [[gnu::visibility("default")]];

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
