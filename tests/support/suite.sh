# shellcheck shell=bash
# What a script in tests/suites/ starts with. contrib/run-tests sets BUILD and RESULTS.

set -euo pipefail
# shellcheck source=contrib/setup.sh
. contrib/setup.sh
[[ -n ${BUILD:-} && -n ${RESULTS:-} ]] || die "run this suite with: contrib/run-tests ${0##*/}"

SCRATCH=$(mktemp -d)
trap 'rm -rf "$SCRATCH"' EXIT

# A rank waits only 2 s for mpirun to note its MPI_Finalize, and a busy mpirun then blames the rank.
export OMPI_MCA_orte_allowed_exit_without_sync=1

build() { make_in "$BUILD" "$@"; }

new_file() { mktemp -p "$SCRATCH"; }

# await PID...: waits for all, and fails if any did.
await() {
    local process failed=0
    for process; do wait "$process" || failed=1; done
    return $failed
}

# in_shards COUNT COMMAND...: deals a GoogleTest program's tests out to that many runs of it at once.
in_shards() {
    local shard status=0 runs=() logs=()
    for ((shard = 0; shard < $1; ++shard)); do
        logs+=("$(new_file)")
        GTEST_TOTAL_SHARDS=$1 GTEST_SHARD_INDEX=$shard "${@:2}" &>"${logs[shard]}" &
        runs+=($!)
    done
    await "${runs[@]}" || status=1
    cat "${logs[@]}"
    return $status
}

is_open_mpi_5() { [[ $(ompi_info --version) == *' v5.'* ]]; }

# Every later mpirun runs on the component in that folder. Debian 13's mpirun tampers with the short
# name of the path's variable, and Open MPI reads the long one first.
select_godwit_in() {
    OMPI_MCA_opal_mca_base_component_path=$(component_path "$1")
    export OMPI_MCA_pml=godwit OMPI_MCA_opal_mca_base_component_path
}

# essential_components [NAME]...: the files of these, and of the components without which Open MPI 4.1
# runs no job. Loading the others takes longer than many a test.
essential_components() {
    local name
    for name in allocator_basic bml_r2 btl_self coll_{basic,inter,libnbc,self,tuned} \
        errmgr_default_{app,hnp,orted} ess_{env,hnp,pmi} filem_raw grpcomm_direct iof_{hnp,orted} \
        odls_default oob_tcp osc_pt2pt plm_rsh pmix_ext3x reachable_weighted regx_fwd rmaps_round_robin \
        rml_oob routed_radix schizo_{ompi,orte} shmem_mmap state_{app,hnp,orted} topo_basic "$@"; do
        echo "${OMPI_MCA_opal_mca_base_component_path##*:}/mca_$name.so"
    done
}

use_godwit() {
    build mca_pml_godwit.la
    select_godwit_in "$BUILD/.libs"
}

# Sets `command_status` and `command_log`. The command runs in a subshell that stops at its first
# error, which `if` and `||` would prevent.
run_logged() {
    command_log=$(new_file)
    set +e
    (
        set -e
        "$@"
    ) >"$command_log" 2>&1 </dev/null
    command_status=$?
    set -e
}

# last_words COUNT: that many lines from the end of the command's log, without its routine ones.
last_words() { grep -avE '^(\[ +(RUN|OK) +\]|\[-+\]|ok |$)' "$command_log" | tail -n "$1" | sed 's/^/     /' || true; }

# record NAME PASSED FAILED SKIPPED [NOTE]
record() {
    echo "$2 $3 $4" >>"$RESULTS"
    if (($3)); then
        echo "FAIL $1${5:-}" | tee -a "$RESULTS.failures"
        # The last lines may show only one of several failures.
        grep -a '^FAIL' "$command_log" | head -n 20 | sed 's/^/     /' || true
        last_words 100
        last_words 20 >>"$RESULTS.failures"
    elif (($2)); then
        echo "ok   $1${5:-}"
    else
        echo "skip $1${5:-}"
    fi
}

# check NAME COMMAND...: one test, which passes if the command succeeds.
check() {
    run_logged "${@:2}"
    record "$1" $((command_status == 0)) $((command_status != 0)) 0
}

# skip NAME REASON
skip() { record "$1" 0 0 1 ": $2"; }

# tally NAME COMMAND...: many tests, counted from GoogleTest's summaries or, where the command prints
# any, from lines of "N passed, N failed[, N skipped]".
tally() {
    local passed failed skipped
    run_logged "${@:2}"
    read -r passed failed skipped < <(awk '
        /^[0-9]+ passed, [0-9]+ failed/ { own = 1; passed += $1; failed += $3; skipped += $5 }
        /^\[  (PASSED|FAILED|SKIPPED) +\] [0-9]+ test/ { gtest[$2] += $4 }
        END {
            if (own) print passed, failed, skipped
            else print gtest["PASSED"] + 0, gtest["FAILED"] + 0, gtest["SKIPPED"] + 0
        }' "$command_log")
    ((failed || (command_status == 0 && passed + skipped))) || failed=1
    record "$1" "$passed" "$failed" "$skipped" " ($passed passed, $failed failed, $skipped skipped)"
}
