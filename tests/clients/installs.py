"""What an installed Ferrywire must do, with the checkout and its build folder out of reach."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import building
from harness import DIST, PROGRAMS, SAME_MACHINE, ClientTest

CHECKOUT = Path(__file__).resolve().parents[2]
UCX = Path(os.environ["FERRYWIRE_UCX"])
HEADERS = CHECKOUT / "crates/ferrywire-ucp/include"
PACKAGE = CHECKOUT / "python/ferrywire"
# What each of the Python examples prints.
EXAMPLES = {
    "first_message": "received 0.0 1.0 2.0 3.0 4.0",
    "kv_pull": "pulled 3 pages of 8 layers by (cma|mapped)",
    "broadcast": "3 replicas have the weights",
}

# Covers the first two arguments with empty folders, and becomes the rest.
HIDE = 'for at in "$1" "$2"; do [ ! -d "$at" ] || mount -t tmpfs none "$at" || exit; done; '
HIDE += 'shift 2; exec "$@"'


class InstallTest(ClientTest):
    def setUp(self) -> None:
        super().setUp()
        unshare = ["unshare", "--mount"] + (["--map-root-user"] if os.geteuid() != 0 else [])
        hidden = [*unshare, "sh", "-c", HIDE, "-", str(DIST.parent), str(CHECKOUT)]
        if not shutil.which("unshare") or subprocess.call([*hidden, "true"]):
            self.skipTest("hiding the checkout needs root or user namespaces")
        self.namespaces = [*self.namespaces, *hidden]
        self.ordinary = shutil.copy(self.ordinary, str(self.folder))
        self.environment = self.folder / "environment"

    def tool(self, *command: object, seconds: int = 600, **settings: str) -> str:
        """Runs a tool that needs the user's registries, and so their network and settings."""
        own = {name: value for name, value in os.environ.items() if name != "CARGO_TARGET_DIR"}
        words = [str(word) for word in command]
        done = subprocess.run(
            words,
            env=own | settings,
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=seconds,
        )
        self.assertEqual(done.returncode, 0, f"{words}\n{done.stdout}{done.stderr}")
        return done.stdout

    def pip(self, *arguments: object, seconds: int = 600) -> None:
        """Pip, for this test's virtual environment."""
        if not self.environment.exists():
            self.tool(sys.executable, "-m", "venv", "--without-pip", self.environment)
        python = self.environment / "bin/python"
        self.tool(sys.executable, "-m", "pip", "--python", python, *arguments, seconds=seconds)

    def unpack(self, tarball: Path) -> Path:
        """Returns the tree, under another name than the one that it came with."""
        self.tool("tar", "-xf", tarball)
        return (self.folder / tarball.name.removesuffix(".tar.gz")).rename(self.folder / "moved")

    def check_command(self, prefix: Path) -> dict[str, Any]:
        """Returns the doctor's checks by name."""
        self.ferrywire = prefix / "bin/ferrywire"
        self.assertIn("were checked", self.job(self.ferrywire, "perf", "--seconds", "0.005"))
        self.assertIn("Provided by: Ferrywire", self.execute(self.ferrywire, "info"))
        path = f"{self.environment}/bin:{os.environ['PATH']}:/usr/sbin:/sbin"
        found = json.loads(self.execute(self.ferrywire, "doctor", "--json", PATH=path))
        return {check["name"]: check for check in reversed(found["checks"])}

    def check_whole(self, prefix: Path, libraries: str, mpi: str = "mpich==5.0.2") -> None:
        """The command, the libraries under mpi4py, and what a C program builds with."""
        wheels = [mpi, "mpi4py==4.1.2", "cmake==4.4.4"]
        self.pip("install", "--only-binary", ":all:", "--no-compile", *wheels)
        checks = self.check_command(prefix)
        libucp = prefix / libraries / "libucp.so.0"
        self.assertEqual(checks["libraries"]["detail"], f"{libucp} loads")
        family = checks["mpich" if mpi.startswith("mpich") else "open_mpi"]
        self.assertIn(f"{self.environment}/bin, with UCX", family["detail"])

        program = shutil.copy(PROGRAMS / "mpi4py_pair.py", self.folder)
        shutil.copy(PROGRAMS / "trips.py", self.folder)
        job = [self.environment / "bin/mpiexec", "-n", 2, self.environment / "bin/python", program]
        output = self.timed_job(self.ferrywire, "run", "--mpich-nolocal", "--", *job)
        self.assertEqual(output, f"{libucp}\n")
        self.assertGreaterEqual(self.summary["bytes_sent"], 2 << 20)

        [installed] = prefix.glob("include/**/ucp")
        for header in HEADERS.rglob("*.h"):
            copy = installed.parent / header.relative_to(HEADERS)
            self.assertEqual(copy.read_bytes(), header.read_bytes())
        self.assertTrue((prefix / "include/ferrywire.h").is_file())
        if shutil.which("pkg-config"):
            self.check_linking(prefix, libucp)
            building.check_pkg_config(self, prefix, libucp)
        if shutil.which("make"):
            building.check_cmake(self, self.environment / "bin/cmake", prefix, libucp)

    def check_wheel(self, mpi: str = "mpich==5.0.2") -> None:
        """All that pip has put into the environment, and that it can take it out again."""
        self.assertEqual(list(self.environment.glob("lib/libuc*")), [])
        self.assertEqual(list(self.environment.glob("include/uc*")), [])
        self.check_whole(self.environment, "libexec/ferrywire", mpi)
        self.check_package()
        self.check_install_call()
        self.pip("uninstall", "--yes", "ferrywire")
        left = self.environment.rglob("*ferrywire*")
        self.assertEqual([file for file in left if file.is_file()], [])

    def check_package(self) -> None:
        [package] = self.environment.glob("lib/python*/site-packages/ferrywire")
        names = [
            {file.name for file in folder.iterdir() if file.is_file()}
            for folder in (package, PACKAGE)
        ]
        self.assertEqual(names[0], names[1] | {"_native.abi3.so"})
        self.pip("install", "--only-binary", ":all:", "--no-compile", "numpy==2.4.6")
        for name, printed in EXAMPLES.items():
            example = shutil.copy(CHECKOUT / f"examples/{name}.py", self.folder)
            python = self.environment / "bin/python"
            output = self.job(python, example, senders=1, used=(), allowed=SAME_MACHINE | {"tcp"})
            self.assertRegex(output, rf"\A{printed}\n\Z")

    def check_install_call(self) -> None:
        """The job of `check_whole`, from an environment that is not active, and with no `run`."""
        script = "import ferrywire; ferrywire.install(); import mpi4py_pair"
        job = [self.environment / "bin/mpiexec", "-n", 2, self.environment / "bin/python", "-c"]
        # MPICH otherwise joins the ranks of one machine by its own shared memory.
        output = self.timed_job(*job, script, MPIR_CVAR_NOLOCAL="1")
        self.assertEqual(output, f"{self.environment}/libexec/ferrywire/libucp.so.0\n")
        self.assertGreaterEqual(self.summary["bytes_sent"], 2 << 20)

    def check_linking(self, prefix: Path, libucp: Path) -> None:
        source = shutil.copy(PROGRAMS / "linked.c", self.folder)
        shutil.copytree(UCX / "include", self.folder / "ucx", dirs_exist_ok=True)
        for package in ("ferrywire", "ferrywire-ucx"):
            script = f"""cc {source} -Iucx -o linked $(pkg-config --cflags --libs {package}) \\
                -Wl,-rpath,$(pkg-config --variable=libdir {package}) && ./linked && ldd linked"""
            printed = self.execute("sh", "-c", script, PKG_CONFIG_PATH=prefix / "lib/pkgconfig")
            self.assertTrue(printed.startswith("1.22.0\n"), printed)
            found = printed.split("libucp.so.0 => ")[1].split()[0]
            self.assertEqual(Path(found).resolve(), libucp)
