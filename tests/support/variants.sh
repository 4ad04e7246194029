# shellcheck shell=bash
# For suites that compile Godwit again with other flags, in a folder of their own under $BUILD.

. tests/support/suite.sh

# build_variant NAME FLAGS [CONFIGURE_ARGUMENT]...
# Sets VARIANT to a folder that holds the component and the unit tests.
build_variant() {
    configure_build "$BUILD/$1" CXXFLAGS="-O0 $2" "${@:3}"
    make_in "$BUILD/$1" -f "$PWD/tests/support/combined.mk" combined/{godwit-unit-tests,mca_pml_godwit.so}
    [[ -z ${BUILD_ONLY:-} ]] || exit 0
    VARIANT=$BUILD/$1/combined
}

# sanitized_mpi_tests RUNTIME RANKS [ARGUMENT]...
# The MPI tests know nothing of Godwit, so the plain build of them will do under the sanitized
# component once the sanitizer's runtime is loaded first.
sanitized_mpi_tests() {
    select_godwit_in "$VARIANT"
    mpirun --oversubscribe -np "$2" env LD_PRELOAD="$(g++ -print-file-name="$1")" \
        "$BUILD/godwit-mpi-tests" --light "${@:3}"
}

# variant_unit_tests [LAUNCHER]...: a share of the unit tests on each core.
variant_unit_tests() { in_shards "${JOBS:-$(nproc)}" "$@" "$VARIANT/godwit-unit-tests"; }
