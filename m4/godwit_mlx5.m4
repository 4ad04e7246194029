# Sets MLX5_LIBS and the conditional HAVE_MLX5. Needs GODWIT_CHECK_VERBS first.
# The declaration checked is the newest thing that the transports use.
AC_DEFUN([GODWIT_CHECK_MLX5], [
have_mlx5=no
AS_CASE([$have_verbs-$host_cpu], [yes-x86_64 | yes-aarch64], [
    PKG_CHECK_MODULES([MLX5], [libmlx5],
        [AC_CHECK_DECL([MLX5DV_CONTEXT_MASK_WR_MEMCPY_LENGTH], [have_mlx5=yes], [],
            [[#include <infiniband/mlx5dv.h>]])], [:])
    AS_IF([test "$have_mlx5" = no],
        [AC_MSG_WARN([libmlx5 is missing or too old, so mlx5 adapters will use verbs])])])
AM_CONDITIONAL([HAVE_MLX5], [test "$have_mlx5" = yes])
AC_MSG_NOTICE([building the mlx5 transports: $have_mlx5])
])
