# Sets VERBS_CFLAGS, VERBS_LIBS, have_verbs and the conditional HAVE_VERBS.
# libibverbs 1.13 came with rdma-core 35, the first that says whether fork is safe.
AC_DEFUN([GODWIT_CHECK_VERBS], [
AC_ARG_WITH([verbs],
    [AS_HELP_STRING([--without-verbs], [leave out the RDMA transports even if rdma-core is there])])
have_verbs=no
AS_IF([test "$with_verbs" != no],
    [PKG_CHECK_MODULES([VERBS], [libibverbs >= 1.13], [have_verbs=yes], [
        missing="rdma-core 35 or later not found; install the package libibverbs-dev"
        AS_IF([test -n "$with_verbs"], [AC_MSG_ERROR([$missing])])
        AC_MSG_WARN([$missing. Without it, jobs cannot span hosts])])])
AM_CONDITIONAL([HAVE_VERBS], [test "$have_verbs" = yes])
AC_MSG_NOTICE([building the RDMA transports: $have_verbs])
])
