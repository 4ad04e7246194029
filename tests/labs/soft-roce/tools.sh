# shellcheck shell=bash
# What the Soft-RoCE cases are made of. All of it runs on guest node0.

on_both() {
    on-host node1 "$*"
    eval "$*"
}

# Under emulation, loading every component of Open MPI would take longer than most cases.
files=$(essential_components io_ompio fs_ufs fbtl_posix fcoll_vulcan sharedfp_lockedfile | xargs)
on_both "mkdir -p /run/components && cp -s -f -t /run/components $files"
export OMPI_MCA_opal_mca_base_component_path=$BUILD/.libs:/run/components
export OMPI_MCA_osc=pt2pt OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_MCA_orte_base_help_aggregate=0

# Ranks have an ordinary user's limits: ulimit -l binds, and so do Yama and userfaultfd's sysctl.
# They give way to rxe's kernel threads, which must answer in time as an adapter would.
as_user=(nice -n 19 setpriv --bounding-set "-ipc_lock,-sys_ptrace")

# setting NAME=VALUE...: sets pml_godwit_NAME for the rest of the case.
setting() {
    local assignment
    for assignment; do export "OMPI_MCA_pml_godwit_$assignment"; done
}

# launch COMMAND...: $RANKS ranks (default 2), on $HOSTS or else spread over both guests.
# Launchers that run at once would race for a folder that they shared.
launch() {
    local ranks=${RANKS:-2}
    local hosts=${HOSTS:-node0:$((ranks / 2)),node1:$((ranks / 2))}
    timeout -k 5 "${LIMIT:-120}" mpirun -n "$ranks" -H "$hosts" --mca orte_tmpdir_base "/run/job-$BASHPID" \
        "${as_user[@]}" "$@" </dev/null
}

lab_job() { launch "$BUILD/godwit-lab-job" "$@"; }

# Runs a command and shows its output, which `said` and `never_said` then search.
capture() {
    output=$("$@" 2>&1) && status=0 || status=$?
    echo "$output"
    return "$status"
}
said() { grep -qE -- "$1" <<<"$output" || die "expected to see: $1"; }
never_said() { ! grep -E -- "$1" <<<"$output" || die "did not expect to see: $1"; }

# counter NAME: rank 0's value at the end of the last captured lab job.
counter() { awk -v name="$1" '$1 == name { n = $2 } END { print n + 0 }' <<<"$output"; }

# The job must end by itself, with an error and no wrong data. In recovery mode mpirun exits with 0.
capture_failure() {
    ! capture "$@" || [[ -n ${OMPI_MCA_orte_enable_recovery:-} ]] || die "the job should have failed"
    ((status != 124 && status != 137)) || die "the job hung"
    never_said 'WRONG|[Ss]egmentation'
}

# together COMMAND NAME VALUE...: runs COMMAND VALUE with each setting at once, since they mostly wait.
together() {
    local value jobs=()
    for value in "${@:3}"; do
        (
            setting "$2=$value"
            "$1" "$value"
        ) &
        jobs+=($!)
    done
    await "${jobs[@]}"
}

# What node0 has sent on a link: packets or bytes.
sent() { cat "/sys/class/net/$1/statistics/tx_$2"; }

# Two more devices on this guest, rxea and rxeb, at the ends of one cable. Traffic between the queue
# pairs of one device would bypass the link.
add_cabled_devices() {
    local end host=0
    ip link add vetha address 52:54:00:77:03:01 mtu 4200 type veth \
        peer name vethb address 52:54:00:77:03:02 mtu 4200
    for end in a b; do
        host=$((host + 1))
        echo 1 >/proc/sys/net/ipv4/conf/veth$end/accept_local
        ip address add 10.77.3.$host/24 dev veth$end
        ip link set veth$end up
        rdma link add rxe$end type rxe netdev veth$end
    done
}

# Undoes whatever a case did to the network.
mend_network() {
    on_both 'tc qdisc del dev roce0 root; rdma link delete rxe1; ip link set roce0 up' &>/dev/null || true
    [[ ! -e /sys/class/net/vetha ]] || ip link delete vetha
}

# verdict check|tally NAME COMMAND...: one case, printed in one piece with its time.
verdict() {
    local started=$SECONDS text=$SCRATCH/verdict-$BASHPID
    "$@" >"$text"
    [[ -z ${VERBOSE:-} ]] || grep -q ^FAIL "$text" || cat "${command_log:?}" >>"$text"
    sed "1s/\$/ [$((SECONDS - started)) s]/" "$text"
}

# run check|tally NAME COMMAND...: one case, unless $ONLY leaves it out.
run() {
    [[ $2 =~ ${ONLY:-.} ]] || return 0
    verdict "$@"
    [[ $2 != @(netem|patience|failure|devices)/* ]] || mend_network
}

# start check|tally NAME COMMAND...: a case that runs beside others until `finish`. A guest has one CPU,
# so its ranks yield at every idle poll, and its time limits leave room for the others.
started_cases=()
start() {
    [[ $2 =~ ${ONLY:-.} ]] || return 0
    OMPI_MCA_mpi_yield_when_idle=1 LIMIT=500 verdict "$@" &
    started_cases+=($!)
}

finish() {
    await "${started_cases[@]}"
    started_cases=()
    mend_network
}
