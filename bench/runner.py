"""Runs one command to its end or its deadline, and leaves no process of it behind."""

import os
import signal
import subprocess
import tempfile
from contextlib import suppress
from dataclasses import dataclass

from jobs import Command

SKIPPED = 77


@dataclass(frozen=True)
class Figure:
    name: str
    x: int
    value: float
    unit: str


@dataclass(frozen=True)
class Outcome:
    """The figures that came before a failure still count, as each was checked."""

    figures: list[Figure]
    problem: str | None
    skipped: bool


def run(command: Command, seconds: float) -> Outcome:
    with tempfile.TemporaryFile("a+", errors="replace") as log:
        try:
            process = subprocess.Popen(
                command.words,
                env=os.environ | {"UCX_NET_DEVICES": "lo"} | command.settings,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        except OSError as error:
            return Outcome([], str(error), skipped=False)
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            status = None
        finally:
            _stop(process)
        log.seek(0)
        lines = log.read().splitlines()
    fields = [line.split()[1:] for line in lines if line.startswith("figure ")]
    figures = [Figure(name, int(x), float(value), unit) for name, x, value, unit in fields]
    if status == 0 and figures:
        return Outcome(figures, None, skipped=False)
    others = [line.strip() for line in lines if line.strip("- ") and not line.startswith("figure ")]
    verdicts = [line for line in others if line.startswith(("FAIL", "SKIP"))]
    ending = f"no end in {seconds:g} s" if status is None else f"exit status {status}"
    problem = verdicts[0] if verdicts else "; ".join([ending, *others[:3]])
    if figures:
        problem += f" (after {figures[-1].name} {figures[-1].x or ''}".rstrip() + ")"
    return Outcome(figures, problem, skipped=status == SKIPPED)


def _stop(process: subprocess.Popen[bytes]) -> None:
    """An MPI launcher gets time to end its ranks, which are in process groups of their own."""
    for ending in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, ending)
            process.wait(5)
