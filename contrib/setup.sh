# shellcheck shell=bash
# Brings a Debian machine and a checkout to the point where make can run. The working directory
# must be the source root.

# shellcheck source=contrib/common.sh
. contrib/common.sh

# Not g++: Debian's is too old, and configure asks for another.
build_packages=(autoconf autoconf-archive automake libgmock-dev libgtest-dev libhwloc-dev libibverbs-dev
    libopenmpi-dev libtool make openmpi-bin pkg-config)
# ccache stands in only for the names of Debian's compilers.
# shellcheck disable=SC2034 # for the scripts that source this one
test_packages=("${build_packages[@]}" ccache g++)
test_cxxflags='-O2 -g1'
test_build_options=(--enable-werror "CXXFLAGS=$test_cxxflags")

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Asks for root only when something is missing.
install_packages() {
    local package missing=()
    command -v dpkg-query >/dev/null || { echo "Not a Debian system; assuming that it has: $*" >&2 && return; }
    for package; do
        [[ $(dpkg-query -Wf '${db:Status-Status}\n' "$package" 2>/dev/null) =~ (^|$'\n')installed ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || command -v sudo >/dev/null || die "as root, run: apt-get install ${missing[*]}"
    echo "Installing ${missing[*]}"
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -y -o DPkg::Lock::Timeout=300)
    as_root "${apt[@]}" update || echo "apt-get update failed; trying the package lists as they are" >&2
    as_root "${apt[@]}" install --no-install-recommends "${missing[@]}" >/dev/null ||
        die "cannot install ${missing[*]}"
}

# configure_build DIR [CONFIGURE_ARGUMENT]...
# A folder that is already configured keeps its options.
configure_build() {
    local directory=$1 source_root=$PWD
    shift
    [[ ! -e config.status ]] || die "the source tree is configured in place; run make distclean first"
    [[ -x configure && -e Makefile.in ]] || autoreconf -i
    [[ ! -e $directory/Makefile ]] || return 0
    mkdir -p "$directory"
    (cd "$directory" && "$(realpath --relative-to=. "$source_root")/configure" -q "$@")
}

# Sets BUILD to the absolute path of the build that the tests and linters use.
configure_test_build() {
    BUILD=$(realpath -m "${BUILD:-build}")
    # Several suites compile the same sources again in another folder.
    export PATH=/usr/lib/ccache:$PATH CCACHE_DIR=${CCACHE_DIR:-$BUILD/ccache} CCACHE_NOHASHDIR=1
    # Precompiled headers are slow or uncached without these.
    export CCACHE_DEPEND=1 CCACHE_INODECACHE=1 CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_ctime,include_file_mtime
    configure_build "$BUILD" "${test_build_options[@]}"
}

# make_in DIR TARGET...
make_in() { make -s --no-print-directory -j"${JOBS:-$(nproc)}" -C "$@"; }
