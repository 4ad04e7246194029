# shellcheck shell=bash
# The host's side of the suites that run on Soft-RoCE.
. tests/support/suite.sh

# on_guests SCRIPT TARGET...: builds the targets, and runs a script of tests/labs/soft-roce/ on node0.
on_guests() {
    if [[ $(uname -m) != x86_64 ]]; then
        skip "$1" "the guests run this machine's programs, and are x86-64"
        return
    fi
    use_godwit
    build "${@:2}"

    # Guests can write only under their working directory, and read everything else from a cache.
    local status=0
    touch "$SCRATCH/results"
    env -C "$SCRATCH" "$PWD/contrib/rdma-vm" --hosts 2 --timeout 1500 -- \
        env -C "$PWD" BUILD="$BUILD" RESULTS="$SCRATCH/results" ONLY="${ONLY:-}" \
        VERBOSE="${VERBOSE:-}" "tests/labs/soft-roce/$1" || status=$?
    cat "$SCRATCH/results" >>"$RESULTS"
    return $status
}
