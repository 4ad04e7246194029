# shellcheck shell=bash
# Shared by the scripts in contrib/ and the test suites.

# Containers and CI run as root, which mpirun refuses by default.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1

die() {
    echo "${0##*/}: $*" >&2
    exit 1
}

# The value of mca_base_component_path that adds a folder to Open MPI's own.
component_path() { echo "$1:$(ompi_info --path pkglibdir --parsable | cut -d: -f3-)"; }
