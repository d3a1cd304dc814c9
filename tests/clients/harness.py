"""Runs jobs through `ferrywire run`, and proves from their reports which paths they took.

Clients fall back silently, so no job passes on its exit status alone. A job has a deadline, none
of the developer's settings, an ordinary user's means, and a network namespace of its own where
this machine allows one.
"""

import json
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
import unittest
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import round_trips

DIST = Path(os.environ["FERRYWIRE_DIST"])
RUN = [DIST / "bin/ferrywire", "run", "--"]
# MPICH otherwise joins the ranks of one machine by its own shared memory.
RUN_NOLOCAL = [DIST / "bin/ferrywire", "run", "--mpich-nolocal", "--"]
PROGRAMS = Path(__file__).parent / "programs"
# Settings with which Python finds the package and NumPy.
PACKAGE = {"PYTHONPATH": os.environ.get("FERRYWIRE_PYTHONPATH", "")}
SAME_MACHINE = {"self", "shm", "cma", "mapped"}

ENVIRONMENT = {
    "PATH": os.environ["PATH"] + ":/usr/sbin:/sbin",
    "UCX_NET_DEVICES": "lo",
    "HYDRA_IFACE": "lo",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "PRTE_MCA_prte_if_include": "lo",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    # There can be more ranks than cores.
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "MPIR_CVAR_CH4_PROGRESS_THROTTLE": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "OPENBLAS_NUM_THREADS": "1",
}

slow = unittest.skipUnless(
    os.environ.get("FERRYWIRE_CLIENTS") == "all", "left to `cargo xtask clients`"
)


@cache
def own_network() -> list[str]:
    """Words that give the command after them a network with only loopback, if that is allowed."""
    unshare = ["unshare", "--net"] + (["--map-root-user"] if os.geteuid() != 0 else [])
    words = [*unshare, "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
    allowed = shutil.which("unshare") and not subprocess.call(
        [*words, "true"], env=ENVIRONMENT, stderr=subprocess.DEVNULL
    )
    return words if allowed else []


# Open MPI 5's launcher will not use loopback where there is any other interface.
in_own_network = unittest.skipUnless(own_network(), "needs `ip`, and root or user namespaces")


class ClientTest(unittest.TestCase):
    # The command that sums a job's reports.
    ferrywire = DIST / "bin/ferrywire"

    def setUp(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="ferrywire")).resolve()
        self.addCleanup(shutil.rmtree, self.folder)
        # Words that make a command's namespaces, and the program that then drops its privileges.
        self.namespaces = own_network()
        self.ordinary = os.environ["FERRYWIRE_ORDINARY"]

    def execute(
        self,
        *command: object,
        status: int = 0,
        seconds: int = 120,
        privileged: bool = False,
        **settings: Any,
    ) -> str:
        """Returns all that the command printed."""
        means = [self.ordinary, "--keep-capabilities"] if privileged else [self.ordinary]
        words = [str(word) for word in (*self.namespaces, *means, *command)]
        folders = {"HOME": str(self.folder), "TMPDIR": str(self.folder)}
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            process = subprocess.Popen(
                words,
                env=ENVIRONMENT | folders | settings,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
            try:
                ended: int | str = process.wait(seconds)
            except subprocess.TimeoutExpired:
                ended = f"no end in {seconds} s"
            finally:
                stop(process)
            log.seek(0)
            output = log.read()
        self.assertEqual(ended, status, f"{settings} {shlex.join(words)}\n{output[-20000:]}")
        return output

    def job(
        self,
        *command: object,
        senders: int = 2,
        used: Collection[str] = ("shm",),
        allowed: Collection[str] = SAME_MACHINE,
        **settings: Any,
    ) -> str:
        """Executes a job in which at least `senders` processes must send through Ferrywire."""
        self.reports = Path(tempfile.mkdtemp(dir=self.folder))
        output = self.execute(*command, FERRYWIRE_REPORT=self.reports, **settings)
        self.assertTrue(any(self.reports.iterdir()), f"no process reported\n{output[-20000:]}")
        self.summary = json.loads(self.execute(self.ferrywire, "report", "--json", self.reports))
        paths = {row["path"] for row in self.summary["traffic"] if row["bytes"]}
        evidence = f"{self.summary}\n{output[-20000:]}"
        self.assertGreaterEqual(self.summary["senders"], senders, evidence)
        self.assertTrue(set(used) <= paths <= set(allowed), evidence)
        return output

    def timed_job(self, *command: object, **options: Any) -> str:
        """A job that times round trips, which must not stall. Returns the rest of its output."""
        output = self.job(*command, **options)
        self.assertRegex(output, round_trips.LINE)
        self.assertEqual(round_trips.stalled(output), [])
        return round_trips.LINE.sub("", output)

    def compile(self, compiler: object, source: str, *flags: object, **settings: Any) -> Path:
        program = self.folder / Path(source).stem
        self.execute(compiler, "-O1", "-Wall", PROGRAMS / source, "-o", program, *flags, **settings)
        return program


def stop(process: subprocess.Popen[bytes]) -> None:
    """Gives a launcher time to end its ranks, which are in process groups of their own."""
    for ending in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, ending)
            process.wait(5)
