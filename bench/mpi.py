"""MPI programs on each way that Open MPI and MPICH have between the ranks of a machine."""

import os
import subprocess
from collections.abc import Iterator

from jobs import FLOOR, HERE, OURS, UCX, Command, Job, Plan, loading, program

INTERFACE = "PRTE_MCA_prte_if_include"

# Launchers stay on loopback, and leave pinning to the program, which respects the caller's cores.
LAUNCH = {
    "HYDRA_IFACE": "lo",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMP_NUM_THREADS": "1",
    "OMPI_MCA_btl": "self,sm",
    "OMPI_MCA_mpi_yield_when_idle": "0",
    INTERFACE: os.environ.get(INTERFACE, "lo"),
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}

# Each setting rules the other ways out, so that a job fails rather than measure one of them.
PEERS = {
    "openmpi": {
        UCX: {
            "OMPI_MCA_pml": "ucx",
            "OMPI_MCA_osc": "ucx",
            "OMPI_MCA_pml_ucx_tls": "any",
            "OMPI_MCA_pml_ucx_devices": "any",
        },
        "ob1": {"OMPI_MCA_pml": "ob1", "OMPI_MCA_osc": "^ucx"},
    },
    "mpich": {
        UCX: {"MPIR_CVAR_CH4_NETMOD": "ucx", "MPIR_CVAR_NOLOCAL": "1"},
        "libfabric": {
            "MPIR_CVAR_CH4_NETMOD": "ofi",
            "MPIR_CVAR_NOLOCAL": "1",
            "FI_PROVIDER": "shm",
        },
        "ch4_shm": {"MPIR_CVAR_CH4_NETMOD": "ucx", "MPIR_CVAR_NOLOCAL": "0"},
    },
}


def jobs(plan: Plan) -> Iterator[Job]:
    """A packed folder has no MPI, and so no jobs."""
    if not (HERE / "openmpi").exists():
        return
    sizes, cores = [str(plan.smallest), str(plan.largest)], len(os.sched_getaffinity(0))
    solver = [str(HERE / "applications/bin/python"), str(HERE / "applications.py")]
    # By name: the MPI's prefix, the ranks, the program, and what follows the name.
    every = {f"mpi/{library}": (library, 2, [program(library)], sizes) for library in PEERS}
    every["mpi/strided"] = ("openmpi", 2, [program("patterns")], sizes)
    for ranks in sorted({min(cores, 4), cores} - {1}):
        every[f"mpi/patterns_{ranks}"] = ("openmpi", ranks, [program("patterns")], [])
        for solve in ["fft", "petsc"]:
            every[f"applications/{solve}_{ranks}"] = ("applications", ranks, solver, [solve])
    for name, (prefix, ranks, words, arguments) in every.items():
        if plan.wants(name):
            launcher = [str((HERE / prefix).resolve() / "bin/mpiexec"), "-n", str(ranks)]
            peers = PEERS.get(prefix, PEERS["openmpi"])
            job = _compare(plan, name, [*launcher, *words, name, *arguments], peers)
            if words == [program("patterns")]:
                job.commands[FLOOR] = _on_floor(job.commands[UCX], arguments)
            yield job


def _compare(plan: Plan, name: str, words: list[str], peers: dict[str, dict[str, str]]) -> Job:
    run = [str(plan.ferrywire.parent / "bin/ferrywire"), "run", "--mpich-nolocal", "--"]
    alone, stock = _own_network(), LAUNCH | loading(plan.ucx)
    others = {who: Command(alone + words, stock | settings) for who, settings in peers.items()}
    return Job(name, {OURS: Command(alone + run + words, LAUNCH | peers[UCX]), **others})


def _on_floor(on_ucx: Command, arguments: list[str]) -> Command:
    """A run of all the patterns is told to leave out those that need more than messages."""
    bare = {"LD_PRELOAD": program("bare_ucp.so"), "OMPI_MCA_osc": "^ucx"}
    return Command(on_ucx.words + ([] if arguments else ["floor"]), on_ucx.settings | bare)


def _own_network() -> list[str]:
    """Open MPI's launcher takes loopback only where there is no other interface."""
    script = 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@"'
    words = [
        "unshare",
        "--net",
        *["--map-root-user"] * (os.geteuid() != 0),
        "sh",
        "-c",
        script,
        "-",
    ]
    refused = subprocess.call(["env", *words, "true"], stderr=subprocess.DEVNULL, timeout=30)
    return [] if refused else words
