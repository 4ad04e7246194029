# UNTESTED: this recipe has never been run under Spack. See docs/installing.md.

from pathlib import Path

from spack.package import AutotoolsPackage, conflicts, depends_on, license, version
from spack.util.environment import EnvironmentModifications


class Godwit(AutotoolsPackage):
    """A point-to-point component for Open MPI over shared memory, InfiniBand and RoCE."""

    # The checkout that holds this recipe.
    git = Path(__file__).resolve().parents[5].as_uri()
    version("main", branch="main")
    license("BSD-3-Clause")

    depends_on("c", type="build")
    depends_on("cxx", type="build")
    depends_on("autoconf", type="build")
    depends_on("autoconf-archive", type="build")
    depends_on("automake", type="build")
    depends_on("libtool", type="build")
    depends_on("pkgconfig", type="build")
    depends_on("googletest+gmock", type="test")
    depends_on("hwloc@2:")
    depends_on("rdma-core")
    # It must have been configured --with-devel-headers.
    depends_on("openmpi@4.1:5.0")
    conflicts("%gcc@:15", msg="Godwit needs GCC 16 or later")

    def configure_args(self) -> list[str]:
        return [f"--with-ompi={self.spec['openmpi'].prefix}"]

    def setup_run_environment(self, env: EnvironmentModifications) -> None:
        env.extend(EnvironmentModifications.from_sourcing_file(f"{self.prefix}/share/godwit/env.sh"))
