"""What there is to measure. A job is one command for each contender; it prints many figures."""

import csv
import os
import re
import sysconfig
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).resolve().parent
OURS, UCX, FLOOR = "ferrywire", "ucx", "floor"

BUFFER_VARIANTS = ["reused", "fresh", "rewritten", "both_ways"]
GPU_VARIANTS = ["kernel", "busy_sender", "busy_receiver"]
GPU_KINDS = ["device", "pool", "virtual", "managed", "shareable_pool", "shareable_virtual"]


@dataclass(frozen=True)
class Command:
    words: list[str]
    settings: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Job:
    name: str
    commands: dict[str, Command]


@dataclass(frozen=True)
class Plan:
    """What the user asked for."""

    ferrywire: Path
    ucx: Path
    pattern: re.Pattern[str]
    smallest: int
    largest: int

    def wants(self, name: str) -> bool:
        return bool(self.pattern.search(name))


def table() -> list[dict[str, str]]:
    with (HERE / "rows.tsv").open() as file:
        return [
            row | {"name": f"rows/{row['name']}"} for row in csv.DictReader(file, delimiter="\t")
        ]


def rows(plan: Plan) -> Iterator[Job]:
    """Starting CUDA takes longer than a row, so GPU rows that need the same context share a run."""
    groups = defaultdict(list)
    for row in table():
        if plan.wants(row["name"]):
            test, kind, _ = row["bench"].split()
            alone = kind == "host" or "tcp" in row["name"]
            family = row["name"].split("_")[0]
            shared = f"{family}_tag_*" if test.startswith("tag") else f"{family}_rma_*"
            groups[row["name"] if alone else shared].append(row)
    for name, group in groups.items():
        words = [word for row in group for word in (row["name"], *row["bench"].split())]
        job = compare(plan, name, "rows", *["--gpu"] * ("gpu" in name or "mps" in name), *words)
        floors = [row for row in group if row["floor"] != "-"]
        if floors:
            words = [program("gpu_floor" if "mps" in name else "floor")]
            words += [word for row in floors for word in (row["name"], *row["floor"].split())]
            job.commands[FLOOR] = Command(words, job.commands[UCX].settings)
        yield job


def sweeps(plan: Plan) -> Iterator[Job]:
    every = [(path, "host", BUFFER_VARIANTS) for path in ["shm", "tcp"]]
    every += [(path, "device", BUFFER_VARIANTS + GPU_VARIANTS) for path in ["gpu", "mps"]]
    named = {
        f"sweep/{path}_{variant}": (kind, variant)
        for path, kind, variants in every
        for variant in variants
    }
    named |= {f"sweep/mps_{kind}": (kind, "reused") for kind in GPU_KINDS[1:]}
    for name, (kind, variant) in named.items():
        if plan.wants(name):
            sizes = str(plan.smallest), str(plan.largest)
            yield compare(plan, name, "sweep", name, kind, variant, *sizes)


def loops(plan: Plan) -> Iterator[Job]:
    """Ferrywire runs the loop both in stream order and with synchronisation, as UCX must."""
    sizes = [str(256 << shift) for shift in range(0, 17, 4)]
    for peers in ["pair", "self"]:
        if plan.wants(name := f"loop/gpu_{peers}"):
            ordered, synchronised = (
                compare(plan, name, "loop", name, peers, way, *sizes).commands
                for way in ["ordered", "synchronised"]
            )
            yield Job(name, synchronised | {OURS: ordered[OURS], "with_sync": synchronised[OURS]})


def channels(plan: Plan) -> Iterator[Job]:
    """The same loop on channels in a graph, beside each other way to run it."""
    ours, ucx, nccl = loading(plan.ferrywire), loading(plan.ucx), _nccl(plan)
    ways = {
        OURS: ("channels_graph", ours),
        UCX: ("synchronised", ucx),
        "graph_x1": ("channels_graph_of_1", ours),
        "no_graph": ("channels", ours),
        "tag_on": ("unattended", ours),
        "with_sync": ("synchronised", ours),
        "nccl": ("nccl_graph", nccl),
        "nccl_tcp": ("nccl_two_hosts", nccl),
    }
    sizes = [str(size) for size in [256, 64 << 10, 4 << 20]]
    for name in filter(plan.wants, ["loop/gpu_channel", "loop/mps_channel"]):
        commands = {
            who: Command([program("loop"), name, "pair", way, *sizes], settings)
            for who, (way, settings) in ways.items()
            if "mps" in name or settings is not nccl
        }
        yield Job(name, commands)


def _nccl(plan: Plan) -> dict[str, str]:
    """Finds NCCL on the path or in its wheel, and keeps it on loopback."""
    wheel = Path(sysconfig.get_path("purelib"), "nvidia/nccl/lib")
    return {
        "LD_LIBRARY_PATH": f"{loading(plan.ucx)['LD_LIBRARY_PATH']}:{wheel}",
        "NCCL_MULTI_RANK_GPU_ENABLE": "1",
        "NCCL_SOCKET_IFNAME": "=lo",
        "NCCL_NET": "Socket",
        "NCCL_IB_DISABLE": "1",
        "NCCL_NVLS_ENABLE": "0",
        "NCCL_RAS_ENABLE": "0",
    }


def scale(plan: Plan) -> Iterator[Job]:
    for ranks in ["64", "256"]:
        if plan.wants(name := f"scale/ranks_{ranks}"):
            yield compare(plan, name, "footprint", "scale/rank", ranks)
    endpoints = ["shm_idle", "tcp_idle", "shm_flush"]
    for test in [*endpoints, "match_posted", "match_unexpected", "threads", "startup"]:
        if plan.wants(name := f"scale/{test}"):
            yield compare(plan, name, "scale", name, test.split("_")[-1])


def instructions(plan: Plan) -> Iterator[Job]:
    if plan.wants(name := "count/instructions"):
        yield compare(plan, name, "instructions", name)


def compare(plan: Plan, name: str, binary: str, *arguments: str) -> Job:
    """The same binary on each library."""
    words = [program(binary), *arguments]
    folders = {OURS: plan.ferrywire, UCX: plan.ucx}
    path = {"UCX_TLS": "tcp,cuda_copy"} if "tcp" in name else {}
    return Job(name, {who: Command(words, path | loading(at)) for who, at in folders.items()})


def loading(folder: Path) -> dict[str, str]:
    """UCX's CUDA modules may need the toolkit's libraries, which are seldom on the path."""
    inherited = os.environ.get("LD_LIBRARY_PATH")
    folders = [str(folder), inherited, "/usr/local/cuda/lib64"]
    return {"LD_LIBRARY_PATH": ":".join(filter(None, folders))}


def program(name: str) -> str:
    return str(HERE / "bin" / name)
