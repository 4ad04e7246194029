# shellcheck shell=bash
# For suites that test an installed Godwit.

. tests/support/suite.sh
build all godwit-mpi-tests
unset "${!OMPI_MCA_@}"
launcher=(mpirun)

# with_environment PREFIX COMMAND...
with_environment() {
    # shellcheck source=/dev/null
    . "$1/share/godwit/env.sh"
    "${@:2}"
}

# job_runs_on PML [MPIRUN_OPTION]...: the MPI tests that CASES picks pass, with nothing on stderr.
job_runs_on() {
    timeout --foreground -k 2 60 env -C / "${launcher[@]}" --mca pml "$1" "${@:2}" --oversubscribe -np 2 \
        "$BUILD/godwit-mpi-tests" --light --gtest_filter="${CASES:-Order.*}" 2>"$SCRATCH/stderr" ||
        { cat "$SCRATCH/stderr" && false; }
    ! grep . "$SCRATCH/stderr"
}

finds_both_components() { [[ $(ompi_info | grep -cE 'MCA (coll|pml): godwit') == 2 ]]; }

# Without btl/tcp, which on some networks warns under any PML.
job_runs_on_ob1() { job_runs_on ob1 --mca btl self,vader; }
