"""Measures Ferrywire beside UCX. bench/README.md has the method."""

import argparse
import os
import platform
import re
import shlex
import signal
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import jobs
import mpi
import mps
import plots
import tables
from jobs import HERE, OURS, Command, Job, Plan
from results import Results
from runner import run


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    results = Results()
    if options.read:
        for path in options.read:
            try:
                results.load(path)
            except (OSError, ValueError, KeyError, TypeError) as error:
                parser.error(f"cannot read results from {path}: {error}")
        kept = results.points.items()
        results.points = {key: point for key, point in kept if options.pattern.search(point.name)}
    else:
        for folder in (options.lib, options.ucx):
            if not (folder / "libucp.so.0").exists():
                parser.error(f"there is no libucp.so.0 in {folder}")
        if options.out and not options.out.parent.is_dir():
            parser.error(f"there is no folder {options.out.parent}")
        if options.smallest > options.largest:
            parser.error("--smallest is above --largest")
        folders = options.lib.resolve(), options.ucx.resolve()
        plan = Plan(*folders, options.pattern, options.smallest, options.largest)
        families = [jobs.rows, jobs.sweeps, jobs.loops, jobs.channels]
        families += [jobs.scale, jobs.instructions, mpi.jobs]
        chosen = [job for family in families for job in family(plan)]
        if not chosen:
            parser.error(f"no job matches {options.pattern.pattern}; --list names them")
        if options.list:
            print(*(job.name for job in chosen), sep="\n")
            return 0
        results.machine = _machine()
        for job in _prepared(chosen):
            _measure(job, options.rounds, options.timeout, results)
            if options.out:
                results.save(options.out)
    tables.show(results, options.brief)
    if options.plots:
        plots.write(results, options.plots)
    failed = any(problem["contender"] == OURS for problem in results.problems)
    return int(failed or not results.points)


def _prepared(chosen: list[Job]) -> Iterator[Job]:
    """Those that need MPS come last, and share one daemon."""
    multiplexed = [job for job in chosen if "/mps_" in job.name]
    yield from (job for job in chosen if job not in multiplexed)
    if multiplexed and not mps.is_installed():
        print(f"the mps jobs are skipped: there is no {mps.CONTROL}", file=sys.stderr)
    elif multiplexed:
        with mps.daemon() as more:
            for job in multiplexed:
                each = job.commands.items()
                yield Job(
                    job.name, {who: Command(at.words, at.settings | more) for who, at in each}
                )


def _measure(job: Job, rounds: int, seconds: float, results: Results) -> None:
    """Contenders take turns to go first. One that fails sits out the job's other rounds."""
    commands = dict(job.commands)
    spent = dict.fromkeys(commands, 0.0)
    for index in range(rounds):
        for who in list(commands)[:: -1 if index % 2 else 1]:
            start = time.monotonic()
            outcome = run(commands[who], seconds)
            spent[who] += time.monotonic() - start
            if outcome.skipped:
                print(f"{job.name}: {outcome.problem}", file=sys.stderr)
                return
            for figure in outcome.figures:
                results.add(who, index, figure)
            if outcome.problem:
                print(f"{job.name} on {who}: {outcome.problem}", file=sys.stderr)
                problem = {"job": job.name, "contender": who, "problem": outcome.problem}
                results.problems.append(problem)
                del commands[who]
    times = ", ".join(f"{who} {total:.1f} s" for who, total in spent.items())
    print(f"{job.name}: {times}", file=sys.stderr)


def _machine() -> dict[str, str]:
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    gpus = Path("/proc/driver/nvidia/gpus").glob("*/information")
    gpu = re.search(r"Model:\s*(.*)", "".join(path.read_text() for path in gpus))
    return {
        "cpu": cpu[1] if cpu else platform.machine(),
        "cores": ",".join(map(str, sorted(os.sched_getaffinity(0)))),
        **({"gpu": gpu[1]} if gpu else {}),
        "kernel": platform.release(),
        "arguments": shlex.join(sys.argv[1:]),
    }


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="bench", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add(
        "pattern", nargs="?", default="", type=regex, help="run what matches, as in 'sweep/shm|gpu'"
    )
    add("--list", action="store_true", help="name the jobs instead of running them")
    add("--rounds", type=positive, default=5, metavar="N", help="runs of each contender (5)")
    add("--smallest", type=size, default=1, metavar="SIZE", help="where sweeps start (1)")
    add("--largest", type=size, default="256M", metavar="SIZE", help="where sweeps end (256M)")
    add("--timeout", type=positive, default=120, metavar="SECONDS", help="for one run (120)")
    add("--lib", type=Path, default=HERE / "lib", metavar="DIR", help="Ferrywire's libraries")
    add("--ucx", type=Path, default=HERE / "ucx", metavar="DIR", help="UCX's libraries")
    add("--out", type=Path, metavar="FILE", help="save every sample as JSON")
    add("--read", type=Path, action="append", metavar="FILE", help="show saved samples instead")
    add("--plots", type=Path, metavar="DIR", help="draw each sweep as an SVG file")
    add("--brief", action="store_true", help="show only the summary of each sweep")
    return parser


def regex(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text}: {error}") from error


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise ValueError(text)
    return number


def size(text: str) -> int:
    shift = {"K": 10, "M": 20}.get(text[-1:].upper(), 0)
    return positive(text[:-1] if shift else text) << shift


if __name__ == "__main__":
    # Unwinding is what ends the children, which are in sessions of their own.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit("interrupted")
