# shellcheck shell=bash
# For suites that test an installed Godwit.

. tests/support/suite.sh
build all godwit-mpi-tests
unset "${!OMPI_MCA_@}"

# The options of the test build, so that the compiler cache has every object already.
configure_and_make() {
    mkdir build
    (cd build && ../configure -q "${test_build_options[@]}" "$@")
    make_in build
}

# job_runs_on PML [MPIRUN_OPTION]...: a short job passes, and prints nothing on stderr.
job_runs_on() {
    (cd / && mpirun --mca pml "$1" "${@:2}" --oversubscribe -np 2 "$BUILD/godwit-mpi-tests" --light \
        --gtest_filter='Order.*') 2>"$SCRATCH/stderr" || { cat "$SCRATCH/stderr" && false; }
    ! grep . "$SCRATCH/stderr"
}
