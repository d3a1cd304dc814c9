"""For Spack 1.0 or later: `spack repo add packaging/spack/spack_repo/ferrywire`."""

from pathlib import Path

from spack.package import (
    EnvironmentModifications,
    Executable,
    Prefix,
    Spec,
    depends_on,
    install_tree,
    license,
    requires,
    version,
)
from spack_repo.builtin.build_systems.generic import Package


class Ferrywire(Package):
    """GPU-aware point-to-point communication, and a drop-in for UCX's libucp. It loads the GPU
    and RDMA libraries at run time, so it has no variants for them."""

    # The checkout that holds this file.
    git = Path(__file__).resolve().parents[6].as_uri()

    license("MIT OR Apache-2.0")

    version("main", branch="main")

    requires("platform=linux")

    depends_on("c", type="build")
    depends_on("rust@1.93:", type="build")
    depends_on("tar", type="build")

    sanity_check_is_file = ("bin/ferrywire", "lib/libucp.so.0", "include/ucp/api/ucp.h")

    def setup_build_environment(self, env: EnvironmentModifications) -> None:
        env.set("CARGO_HOME", f"{self.stage.path}/cargo")
        env.unset("CARGO_TARGET_DIR")

    def install(self, spec: Spec, prefix: Prefix) -> None:
        Executable("cargo")("xtask", "dist")
        install_tree("target/dist", prefix)

    def setup_dependent_build_environment(
        self, env: EnvironmentModifications, dependent_spec: Spec
    ) -> None:
        """A package that depends on this one finds it when it looks for UCX."""
        for variable in ("PKG_CONFIG_PATH", "CMAKE_PREFIX_PATH"):
            env.prepend_path(variable, self.prefix.lib.join("ferrywire-ucx"))
