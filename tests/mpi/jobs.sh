# shellcheck shell=bash
# Starts MPI jobs on Godwit and judges their output. ONLY=REGEX runs just the tests with such names.

. tests/support/suite.sh

use_godwit
build godwit-mpi-tests godwit-mpi-scenario
# shellcheck disable=SC2034 # for the suites
tests=$BUILD/godwit-mpi-tests scenario=$BUILD/godwit-mpi-scenario cma=process_vm_readv,process_vm_writev
export OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_MCA_odls_base_sigkill_timeout=0 TMPDIR=$SCRATCH
output=$SCRATCH/output launcher=(mpirun)
# With slots to spare, mpirun leaves mpi_yield_when_idle off.
# shellcheck disable=SC2034 # for the suites
roomy=(--host localhost:18 --bind-to none)

wanted() { [[ $1 =~ ${ONLY:-.} ]]; }
# one NAME COMMAND... and many NAME COMMAND... are check and tally.
one() { if wanted "$1"; then check "$@"; fi; }
many() { if wanted "$1"; then tally "$@"; fi; }

# job RANKS [PARAMETER=VALUE]... [MPIRUN_OPTION]... PROGRAM..., with pml_godwit_ left off the names.
job() {
    local options=(--oversubscribe -np "$1")
    shift
    while [[ $1 == [a-z]*=* ]]; do
        options+=(--mca "pml_godwit_${1%%=*}" "${1#*=}")
        shift
    done
    timeout --foreground -k 2 "${JOB_SECONDS:-120}" "${launcher[@]}" "${options[@]}" "$@"
}

# Launchers that run at once race for a folder that they share.
own_tmpdir() {
    export TMPDIR=$SCRATCH/tmp-$1
    mkdir "$TMPDIR"
}

has_model() { [[ -e $BUILD/transports/mlx5/transports.lo ]]; }
build_model() { build mlx5-model mlx5-model-preload.so; }

# on_model OPTIONS COMMAND...: the command's jobs run on the model of an mlx5 adapter.
on_model() {
    # shellcheck disable=SC2206 # several words
    local launcher=(contrib/on-mlx5-model $1 mpirun)
    "${@:2}"
}

complain() {
    echo "$*"
    return 1
}

# works JOB_ARGUMENT...: the job succeeds. Its output is kept for `says`.
# Open MPI 5.0 puts a null byte after each help message.
works() { job "$@" 2>&1 | tr -d '\0' | tee "$output"; }

works_silently() {
    works "$@"
    [[ ! -s $output ]] || complain "the job should have printed nothing"
}

# stops JOB_ARGUMENT...: the job fails, but neither hangs nor crashes nor sees wrong data.
stops() {
    local status=0
    works "$@" || status=$?
    ((status > 0 && status < 124)) || complain "the job ended with status $status"
    never 'HUNG|FAIL on rank|Signal:|terminate called'
}

# says COUNT REGEX: that many lines of the last job's output match.
says() {
    local found
    found=$(grep -acE -- "$2" "$output") || true
    ((found == $1)) || complain "$found lines instead of $1 match: $2"
}

never() { says 0 "$1"; }

# After a job with report=1.
carried_by() { grep -aqE "$1.* carries rank" "$output" || complain "$1 carried nothing"; }

# stops_with REGEX JOB_ARGUMENT...: one message for the whole job.
stops_with() {
    stops "${@:2}"
    says 1 "$1"
    says 1 '^godwit:'
}
