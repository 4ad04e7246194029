# Finds Open MPI and its internal headers. Sets MPI_CPPFLAGS and MPI_LIBS for MPI programs,
# OMPI_CPPFLAGS and OMPI_LIBS for code that includes the internal headers, and OPAL_LIBS for a
# program that uses Open MPI's parameters without MPI.
AC_DEFUN([GODWIT_CHECK_OMPI], [
AC_ARG_WITH([ompi], [AS_HELP_STRING([--with-ompi=PREFIX],
    [the Open MPI to build for (default: that of the mpicc on PATH)])])
AS_CASE([$with_ompi], [yes|no|""], [ompi_path=$PATH], [ompi_path=$with_ompi/bin])
AC_PATH_PROG([MPICC], [mpicc], [], [$ompi_path])
AC_PATH_PROG([MPIRUN], [mpirun], [], [$ompi_path])
AC_PATH_PROG([OMPI_INFO], [ompi_info], [], [$ompi_path])
AS_IF([test -z "$MPICC" || test -z "$OMPI_INFO" || ! "$MPICC" --showme:version >/dev/null 2>&1],
    [AC_MSG_ERROR([Open MPI not found; install the packages libopenmpi-dev and openmpi-bin, or use --with-ompi=PREFIX])])

AC_MSG_CHECKING([Open MPI's release])
ompi_release=$("$OMPI_INFO" --version | sed -n 's/^Open MPI v//p')
AC_MSG_RESULT([$ompi_release])
AS_CASE([$ompi_release], [4.1.*|5.0.*], [],
    [AC_MSG_ERROR([$OMPI_INFO is from Open MPI $ompi_release; Godwit needs 4.1 or 5.0 (use --with-ompi=PREFIX)])])

MPI_CPPFLAGS=-DOMPI_SKIP_MPICXX
for dir in $("$MPICC" --showme:incdirs); do
    MPI_CPPFLAGS="$MPI_CPPFLAGS -isystem $dir"
    OMPI_CPPFLAGS="$OMPI_CPPFLAGS -isystem $dir -isystem $dir/openmpi"
done
MPI_LIBS=$("$MPICC" --showme:link)
OPAL_LIBS="$MPI_LIBS -lopen-pal"

godwit_saved_cppflags=$CPPFLAGS
CPPFLAGS="$godwit_saved_cppflags $OMPI_CPPFLAGS"
AC_CHECK_HEADER([ompi_config.h], [],
    [AC_MSG_ERROR([this Open MPI has no development headers; install the package libopenmpi-dev, or configure Open MPI --with-devel-headers])],
    [ ])
AC_PREPROC_IFELSE([AC_LANG_SOURCE([[#include <opal_config.h>
#if OPAL_USE_C11_ATOMICS
#error
#endif]])], [],
    [AC_MSG_ERROR([this Open MPI uses C11 atomics, which C++ cannot share; configure Open MPI --disable-c11-atomics])])
AS_CASE([$ompi_release], [5.*], [_GODWIT_CHECK_OMPI_5],
    [AC_CHECK_LIB([mca_common_cuda], [mca_common_cuda_stage_one_init], [OMPI_LIBS=-lmca_common_cuda], [], [$OPAL_LIBS])])
CPPFLAGS=$godwit_saved_cppflags

AC_SUBST([MPI_CPPFLAGS])
AC_SUBST([MPI_LIBS])
AC_SUBST([OMPI_CPPFLAGS])
AC_SUBST([OMPI_LIBS])
AC_SUBST([OPAL_LIBS])
])

# 5.0's headers include PMIx's, which lie beside them if Open MPI built its own PMIx, and three that
# Open MPI does not install.
AC_DEFUN([_GODWIT_CHECK_OMPI_5], [
AC_CHECK_HEADER([pmix.h], [], [
    PKG_CHECK_MODULES([PMIX], [pmix >= 4.2], [OMPI_CPPFLAGS="$OMPI_CPPFLAGS $(echo " $PMIX_CFLAGS" | sed 's/ -I/ -isystem /g')"],
        [AC_MSG_ERROR([PMIx not found; install the package libpmix-dev, or point PKG_CONFIG_PATH at the PMIx that Open MPI uses])])],
    [ ])
OMPI_CPPFLAGS="$OMPI_CPPFLAGS -idirafter \$(srcdir)/component/ompi/missing"
])
