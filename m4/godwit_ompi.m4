# Finds Open MPI and its internal headers. Sets MPI_CPPFLAGS and MPI_LIBS for MPI programs, and
# OMPI_CPPFLAGS, OMPI_CXXFLAGS and OMPI_LIBS for the component.
AC_DEFUN([GODWIT_CHECK_OMPI], [
AC_ARG_WITH([ompi], [AS_HELP_STRING([--with-ompi=PREFIX],
    [the Open MPI to build for (default: that of the mpicc on PATH)])])
AS_CASE([$with_ompi], [yes|no|""], [ompi_path=$PATH], [ompi_path=$with_ompi/bin])
AC_PATH_PROG([MPICC], [mpicc], [], [$ompi_path])
AC_PATH_PROG([MPIRUN], [mpirun], [], [$ompi_path])
AC_PATH_PROG([OMPI_INFO], [ompi_info], [], [$ompi_path])
AS_IF([test -z "$MPICC" || test -z "$OMPI_INFO" || ! "$MPICC" --showme:version >/dev/null 2>&1],
    [AC_MSG_ERROR([Open MPI not found; install the packages libopenmpi-dev and openmpi-bin, or use --with-ompi=PREFIX])])

MPI_CPPFLAGS=-DOMPI_SKIP_MPICXX
for dir in $("$MPICC" --showme:incdirs); do
    MPI_CPPFLAGS="$MPI_CPPFLAGS -isystem $dir"
    OMPI_CPPFLAGS="$OMPI_CPPFLAGS -isystem $dir -isystem $dir/openmpi"
done
MPI_LIBS=$("$MPICC" --showme:link)
OMPI_LIBS="$MPI_LIBS -lopen-rte -lopen-pal"

godwit_saved_cppflags=$CPPFLAGS
CPPFLAGS="$CPPFLAGS $OMPI_CPPFLAGS"
AC_CHECK_HEADER([ompi_config.h], [],
    [AC_MSG_ERROR([this Open MPI has no development headers; install the package libopenmpi-dev, or configure Open MPI --with-devel-headers])],
    [ ])
CPPFLAGS=$godwit_saved_cppflags

# Open MPI's inline free lists need the 16-byte compare-and-swap.
AX_CHECK_COMPILE_FLAG([-mcx16], [OMPI_CXXFLAGS=-mcx16])

AC_SUBST([MPI_CPPFLAGS])
AC_SUBST([MPI_LIBS])
AC_SUBST([OMPI_CPPFLAGS])
AC_SUBST([OMPI_CXXFLAGS])
AC_SUBST([OMPI_LIBS])
])
