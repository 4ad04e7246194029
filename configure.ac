AC_PREREQ([2.69])
AC_INIT([Godwit], [0.1.0], [], [godwit])
AC_CONFIG_SRCDIR([transports/transport.hpp])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AM_INIT_AUTOMAKE([1.16 foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

m4_ifndef([AX_CHECK_COMPILE_FLAG], [m4_fatal([install the package autoconf-archive])])
m4_ifndef([PKG_CHECK_MODULES], [m4_fatal([install the package pkg-config])])
m4_ifndef([LT_INIT], [m4_fatal([install the package libtool])])

: "${CXXFLAGS=-O2 -g}"
AC_PROG_CXX
AC_LANG([C++])
AC_CACHE_CHECK([for GCC 16 or later], [godwit_cv_recent_gcc],
    [AC_COMPILE_IFELSE([AC_LANG_SOURCE([static_assert(__GNUC__ >= 16);])],
        [godwit_cv_recent_gcc=yes], [godwit_cv_recent_gcc=no])])
AS_IF([test "$godwit_cv_recent_gcc" = no],
    [AC_MSG_ERROR([$CXX is not GCC 16 or later; put its g++ first on PATH, or set CXX (see docs/installing.md)])])
# Open MPI's inline free lists need the 16-byte compare-and-swap. Without the second flag, x86
# prefetches only for reading. Merging scalar stores into vector stores makes the message paths longer.
AX_APPEND_COMPILE_FLAGS([-mcx16 -mprfchw -fno-tree-slp-vectorize], [TUNING_CXXFLAGS], [-Werror])
AC_SUBST([TUNING_CXXFLAGS])
AM_PROG_AR
LT_INIT([disable-static pic-only])
# The component must load into programs that have an older libstdc++, so it carries its own.
# libtool names that library itself, and so ignores -static-libstdc++.
postdeps_CXX=$(echo "$postdeps_CXX" | sed 's/-lstdc++/-l:libstdc++.a/')
PKG_PROG_PKG_CONFIG
AS_IF([test -z "$PKG_CONFIG"], [AC_MSG_ERROR([install the package pkg-config])])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
AS_IF([test "$enable_werror" = yes], [AC_SUBST([WERROR], [-Werror])])

AC_SUBST([VERSION_CPPFLAGS], ["m4_bpatsubst(AC_PACKAGE_VERSION, [\(.*\)\.\(.*\)\.\(.*\)],
    [-DGODWIT_MAJOR=\1 -DGODWIT_MINOR=\2 -DGODWIT_RELEASE=\3])"])

GODWIT_CHECK_OMPI
PKG_CHECK_MODULES([HWLOC], [hwloc >= 2], [],
    [AC_MSG_ERROR([hwloc 2 not found; install the package libhwloc-dev])])
GODWIT_CHECK_VERBS
GODWIT_CHECK_MLX5
PKG_CHECK_MODULES([GTEST], [gtest_main gmock], [have_gtest=yes], [have_gtest=no
    AC_MSG_WARN([make check needs the packages libgtest-dev and libgmock-dev])])
AM_CONDITIONAL([HAVE_GTEST], [test "$have_gtest" = yes])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
