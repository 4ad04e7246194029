# shellcheck shell=bash
# What `compare` and `programs` share: the stacks, their options, and how to launch each.

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
source_root=$(cd "$here/../.." && pwd)
# shellcheck source=contrib/common.sh
. "$source_root/contrib/common.sh"

build=$source_root/build other_build='' ompi5='' stack_list='' cores='' rounds='' samples_file=''

# shellcheck disable=SC2034 # for the scripts that source this one
stack_usage='  --build DIR        where Godwit was built (default: build)
  --ompi5 PREFIX     an Open MPI 5 with UCX, which adds the stacks ob1-5 and ucx-5
  --other DIR        a second build of Godwit, shown as the stack "other" and not scored
  --stacks LIST      some of godwit,other,ob1,ucx,ob1-5,ucx-5 (default: all that are at hand)
  --cores A,B        the two CPUs to use (default: the first two cores)
  --rounds N         times to go through the stacks; 0 reports on --samples-file alone
  --samples-file F   add the samples to those in F, and report on them all'

take_stack_option() {
    case $1 in
    --build) build=$2 ;;
    --other) other_build=$2 ;;
    --ompi5) ompi5=$2 ;;
    --stacks) stack_list=$2 ;;
    --cores) cores=$2 ;;
    --rounds) rounds=$2 ;;
    --samples-file) samples_file=$2 ;;
    *) die "unknown option $1; see --help" ;;
    esac
}

# Sets `stacks`, `work` and the defaults, once the options are in.
prepare_stacks() {
    local stack
    [[ $rounds =~ ^[0-9]+$ ]] || die "--rounds takes a number"
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    : "${samples_file:=$work/samples}"
    : "${stack_list:=godwit,${other_build:+other,}ob1,ucx${ompi5:+,ob1-5,ucx-5}}"
    : "${cores:=$(lscpu --parse=CPU,CORE | awk -F, '/^[0-9]/ && !seen[$2]++ && ++n <= 2 { print $1 }' | paste -sd,)}"
    stack_list=${stack_list,,}
    read -ra stacks <<<"${stack_list//,/ }"
    for stack in "${stacks[@]}"; do
        case $stack in
        godwit) keep_component godwit "$build" ;;
        other) keep_component other "${other_build:?the stack other needs --other DIR}" ;;
        ob1 | ucx) ;;
        ob1-5 | ucx-5) [[ -x $ompi5/bin/mpirun ]] || die "the stack $stack needs --ompi5 PREFIX" ;;
        *) die "no stack is named $stack; see --help" ;;
        esac
    done
}

# A copy, so that a rebuild does not change a run in progress.
keep_component() {
    [[ -e $2/.libs/mca_pml_godwit.so ]] || die "no mca_pml_godwit.so in $2/.libs; run make there, or see --help"
    mkdir "$work/$1"
    cp -P "$2"/.libs/mca_*_godwit.so "$work/$1"
}

# The prefix of an Open MPI's commands, which is empty for the one on PATH.
commands_of() { [[ $1 != *-5 ]] || echo "$ompi5/bin/"; }

# launch STACK RANKS MPIRUN_ARGUMENT...
launch() {
    local stack=$1 ranks=$2 options
    shift 2
    case $stack in
    godwit | other)
        options=(--mca pml godwit)
        # Open MPI 5 would pass the short name on to PMIx, which complains about every file there.
        local -x OMPI_MCA_opal_mca_base_component_path
        OMPI_MCA_opal_mca_base_component_path=$(component_path "$work/$stack")
        ;;
    ob1) options=(--mca pml ob1 --mca btl "self,vader") ;;
    ob1-5) options=(--mca pml ob1 --mca btl "self,sm") ;;
    # Without an adapter, pml/ucx steps aside unless told otherwise.
    ucx*) options=(--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any) ;;
    esac
    # This is what mpirun sets by itself on a machine with only the two cores.
    ((ranks <= 2)) || options+=(--oversubscribe --mca mpi_yield_when_idle 1)
    timeout --foreground 300 "$(commands_of "$stack")mpirun" --bind-to none -np "$ranks" "${options[@]}" "$@" </dev/null
}

# The stacks in the order for one round. It rotates, so that none always runs first.
stacks_for_round() {
    local first=$(($1 % ${#stacks[@]}))
    echo "${stacks[@]:first}" "${stacks[@]:0:first}"
}

# Compiles the benchmark for a stack's Open MPI unless that is done, and prints the program's path.
program_for() {
    local mpicc program flags
    mpicc=$(command -v "$(commands_of "$1")mpicc")
    program=$build/benchmark/${mpicc//\//_}/godwit-benchmark
    if [[ ! -x $program || -n $(find "$here" -name '*.?pp' -newer "$program") ]]; then
        echo "compiling the benchmark for $mpicc" >&2
        read -ra flags <<<"$("$mpicc" --showme:compile) $("$mpicc" --showme:link)"
        mkdir -p "${program%/*}"
        # One translation unit compiles fastest.
        printf '#include "%s"\n' "$here"/*.cpp base/error.cpp base/text.cpp |
            "${CXX:-g++}" -std=c++23 -O2 -pthread -DOMPI_SKIP_MPICXX -I"$source_root" -x c++ - -o "$program" "${flags[@]}" || return
    fi
    echo "$program"
}

# report FORMAT [AWK_OPTION]...
report() { awk -f "$here/report.awk" -v format="$1" -v stack_list="${stacks[*]}" "${@:2}" "$samples_file"; }

# write_table NAME: replaces what stands between <!-- NAME --> and <!-- end --> in performance.md.
write_table() {
    # shellcheck disable=SC2154 # the calling script sets both
    local page=$docs/performance.md rows=$row_list
    grep -qx "<!-- $1 -->" "$page" || die "$page has no line <!-- $1 -->"
    report markdown -v row_list="$rows" >"$work/table"
    sed -i -e "/^<!-- $1 -->$/,/^<!-- end -->$/{/^<!-- /!d}" -e "/^<!-- $1 -->$/r $work/table" "$page"
}
