# Each folder adds its own files to these lists in its build.am.
ACLOCAL_AMFLAGS = -I m4
AM_CPPFLAGS = -I$(srcdir) $(HWLOC_CFLAGS) $(VERBS_CFLAGS)
AM_CXXFLAGS = -std=c++23 -pthread -fvisibility=hidden -fvisibility-inlines-hidden -fno-plt \
    -fPIC $(TUNING_CXXFLAGS) $(PRECOMPILED) \
    -Wall -Wextra -Wshadow -Wno-missing-field-initializers $(WERROR)
ARFLAGS = cr

bin_PROGRAMS =
check_PROGRAMS =
EXTRA_PROGRAMS =
TESTS =
CLEANFILES = $(EXTRA_PROGRAMS)
EXTRA_DIST = LICENSE

# Everything that needs no Open MPI.
noinst_LTLIBRARIES = libgodwit.la
libgodwit_la_SOURCES =
libgodwit_la_LIBADD = $(HWLOC_LIBS)

# Nothing refers to a transport, which registers itself, so programs take the whole archive.
LINK_ALL_OF_GODWIT = -Wl,--whole-archive,.libs/libgodwit.a,--no-whole-archive

include base/build.am
include transports/build.am
include transports/self/build.am
include transports/shm/build.am
include transports/ib/build.am
include transports/verbs/build.am
include transports/mlx5/build.am
include component/engine/build.am
include component/ompi/build.am

include contrib/build.am
include contrib/info/build.am
include contrib/packaging/build.am
include tests/unit/build.am
include tests/unit/transports/mlx5/build.am
include tests/support/mlx5_model/build.am
include tests/mpi/build.am
include tests/ompi5/build.am
include tests/gpu/build.am
include tests/labs/build.am
include contrib/precompiled/build.am
