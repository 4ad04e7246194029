# shellcheck shell=bash
# Real MPI programs from Debian's packages, each of which checks its own result. Each run_*
# function adds the tests of one package.

. tests/support/suite.sh
use_godwit
export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
cd "$SCRATCH" || exit
libraries=/usr/lib/$(gcc -print-multiarch)

launch() { timeout --foreground -k 5 120 mpirun --oversubscribe -np "$@"; }

# Keeps the output in the file `out` as well as in the test's log.
capture() { launch "$@" 2>&1 | tee out; }

hpcc_verifies() {
    cp /usr/share/doc/hpcc/examples/_hpccinf.txt hpccinf.txt
    launch 4 hpcc
    grep -x Success=1 hpccoutf.txt
    [[ $(grep -cE '^MPIRandomAccess(_LCG)?_Errors=0$' hpccoutf.txt) == 2 ]]
    ! grep FAILED hpccoutf.txt
}
run_hpcc() { check hpcc hpcc_verifies; }

netpipe_verifies() {
    # shellcheck disable=SC2086 # several flags in one word
    capture 2 NPopenmpi -i -n 20 -u 8388608 -o np.out $1
    (($(grep -c 'Integrity check passed' out) >= 40))
    ! grep -i fail out
}
run_netpipe() {
    local flags
    for flags; do check "netpipe $flags" netpipe_verifies "$flags"; done
}

blacs_verifies() {
    cp /usr/share/scalapack/BLACS/*.dat .
    sed -i "/Run AUX/s/'T'/'F'/" bt.dat # AUX ends in a deliberate MPI_Abort
    capture 4 "$libraries/scalapack/openmpi-tests/xCbtest"
    grep 'THERE WERE NO FAILURES' out
}
solver_verifies() {
    cp /usr/share/scalapack/*.dat .
    capture 4 "$libraries/scalapack/openmpi-tests/$1"
    grep -E '[1-9][0-9]* tests completed and passed' out
    grep -E '^ +0 tests completed and failed' out
}
run_scalapack() {
    local solver
    check blacs blacs_verifies
    for solver; do check "scalapack $solver" solver_verifies "$solver"; done
}

petsc_matches() {
    local examples=(/usr/share/petsc/*/share/petsc/examples/src) program=./${1//\//_}
    local source=${examples[0]}/$1 expected=$2 ranks=$3
    # shellcheck disable=SC2046 # a list of flags
    [[ -x $program ]] || mpicc -O1 "$source.c" -o "$program" $(pkg-config --cflags --libs petsc) -lm
    launch "$ranks" "$program" "${@:4}" | diff -w - "${source%/*}/output/$expected.out"
}
run_petsc() {
    local lu=(-da_grid_x 20 -da_grid_y 20 -pc_type lu -pc_factor_mat_solver_type)
    install_packages "libpetsc$(pkg-config --modversion petsc | cut -d. -f1,2)-dev-examples"
    check "petsc multigrid" petsc_matches snes/tutorials/ex19 ex19_2 4 \
        -da_refine 3 -snes_converged_reason -pc_type mg -mat_fd_type ds
    check "petsc superlu" petsc_matches snes/tutorials/ex19 ex19_superlu 2 "${lu[@]}" superlu_dist
    check "petsc mumps" petsc_matches snes/tutorials/ex19 ex19_superlu 3 "${lu[@]}" mumps
    check "petsc ibarrier" petsc_matches sys/tests/ex8 ex8_1 4 -verbose -build_twosided ibarrier
    check "petsc star forest" petsc_matches vec/is/sf/tutorials/ex1 ex1_2_basic 4 -test_reduce -sf_type basic
}

lammps_prints() {
    cp "/usr/share/lammps/examples/$2"/* .
    capture "$1" lmp -in "in.$2" -log none
    tr -s ' ' <out | grep -F -- "$3"
}
# The package ships no logs, so these are the values under pml/ob1.
run_lammps() {
    check "lammps melt" lammps_prints 2 melt '250 1.6645597 -4.7774327 0 -2.2812174'
    check "lammps peptide" lammps_prints 4 peptide 'TotEng = -5251.36'
    check "lammps balance" lammps_prints 4 balance 'for 10000 steps with 361 atoms'
}

futures_echo() {
    cat >echo_pool.py <<'END'
from mpi4py import MPI
from mpi4py.futures import MPIPoolExecutor

if __name__ == "__main__":
    assert MPI.Query_thread() == MPI.THREAD_MULTIPLE
    payloads = [bytes([i]) * (1 << i % 23) for i in range(230)]
    with MPIPoolExecutor() as pool:
        assert list(pool.map(bytes, payloads)) == payloads
    print("OK")
END
    capture 3 /usr/bin/python3 -m mpi4py.futures echo_pool.py
    grep -x OK out
}
run_mpi4py() { check "mpi4py futures" futures_echo; }

run_h5py() {
    check "h5py MPI-IO" launch 2 /usr/bin/python3 -m pytest -q -p no:cacheprovider --only-mpi \
        /usr/lib/python3/dist-packages/h5py/_debian_h5py_mpi/tests/test_file.py
}

coarray_verifies() {
    capture "$2" "$libraries"/open-coarrays/openmpi/bin/OpenCoarrays-*-tests/"$1"
    grep -i 'test passed' out
}
run_coarrays() {
    local test
    for test in syncimages:4 syncimages2:4 duplicate_syncimages:4 sync_team:8 teams_subset:3 co_sum_test:4 \
        co_reduce_test:4 co_broadcast_derived_type_test:4 strided_get:2 send_array:2; do
        check "coarrays ${test%:*}" coarray_verifies "${test%:*}" "${test#*:}"
    done
}
