"""Prints results as tables, and judges them."""

import re
from collections import defaultdict
from itertools import pairwise
from statistics import geometric_mean, median

import jobs
from jobs import FLOOR, OURS, UCX
from results import Point, Results, contenders, size_text

BEHIND = 0.95
CLIFF = 1.25


def show(results: Results, brief: bool) -> None:
    """With `brief`, a sweep gets only its summary."""
    series = results.series()
    print(*(f"{key}: {value}" for key, value in results.machine.items()), sep="\n")
    _rows([points[0] for name, points in series.items() if name.startswith("rows/")])
    for family in ("scale/", "count/", "mpi/", "applications/"):
        points = [point for point in results.points.values() if point.name.startswith(family)]
        _figures([point for point in points if family != "mpi/" or not point.x])
    _pattern_means(list(results.points.values()))
    for name, points in series.items():
        if name.startswith(("sweep/", "loop/", "mpi/")) and points[0].x:
            _sweep(name, points, brief)
    if results.problems:
        print()
    for problem in results.problems:
        print("{job} on {contender}: {problem}".format_map(problem))


def _rows(points: list[Point]) -> None:
    if not points:
        return
    bars = {row["name"]: float(row["bar"]) for row in jobs.table()}
    print(f"\n{'':30}{OURS:>10}{UCX:>10}{FLOOR:>10} {'':7}{'speed-up':>11}{'bar':>6}")
    met = 0
    for point in points:
        speedup, bar = point.speedup(UCX), bars[point.name]
        verdict = "no ratio" if speedup is None else "short" if speedup < bar else ""
        met += not verdict
        values = _values(point, [OURS, UCX, FLOOR])
        print(
            f"{point.name:30}{values} {point.unit:7}{_ratio(speedup)}{bar:6g}  {verdict}".rstrip()
        )
    print(f"{met} of {len(points)} rows meet the bar")


def _figures(points: list[Point]) -> None:
    everyone = contenders(points)
    if points:
        print(
            f"\n{'':32}{'count':>6}", *(f"{who:>10}" for who in everyone), " " * 8, sep="", end=""
        )
        print(*(f"{'/' + peer:>11}" for peer in everyone[1:]), sep="")
    for point in points:
        ratios = "".join(_ratio(point.speedup(peer)) for peer in everyone[1:])
        print(f"{point.name:32}{point.x or '':>6}{_values(point, everyone)} {point.unit:7}{ratios}")


def _pattern_means(points: list[Point]) -> None:
    """Of the patterns in the table of docs/performance.md that have a floor."""
    ratios = defaultdict(list)
    for point in points:
        job = re.match(r"mpi/patterns_\d+(?=_(?!shift))", point.name)
        if job and (over_ucx := point.speedup(UCX)) and (over_floor := point.speedup(FLOOR)):
            ratios[job[0]].append((over_ucx, over_ucx / over_floor))
    for name, pairs in ratios.items():
        ours, floor = map(geometric_mean, zip(*pairs, strict=True))
        print(f"{name}: geometric mean over {UCX} {ours:.2f}, and the floor's {floor:.2f}")


def _sweep(name: str, points: list[Point], brief: bool) -> None:
    everyone = contenders(points)
    peers = everyone[1:]
    cliffs = {
        after.x: step for before, after in pairwise(points) if (step := _cliff(before, after))
    }
    print(f"\n{name} ({points[0].unit})")
    if not brief:
        print(*(f"{word:>10}" for word in ["bytes", *everyone]), sep="", end="")
        print(*(f"{'/' + peer:>11}" for peer in peers), sep="")
        for point in points:
            ratios = "".join(_ratio(point.speedup(peer)) for peer in peers)
            flags = "  behind" * _is_behind(point, UCX) + "  cliff" * (point.x in cliffs)
            print(f"{size_text(point.x):>10}{_values(point, everyone)}{ratios}{flags}")
    for peer in peers:
        known = {point.x: ratio for point in points if (ratio := point.speedup(peer))}
        if known:
            low, high, middle = min(known.values()), max(known.values()), median(known.values())
            print(f"  speed-up over {peer}: {low:.2f} to {high:.2f}, median {middle:.2f}")
    if behind := [point for point in points if _is_behind(point, UCX)]:
        print("  behind ucx:", ", ".join(map(_shortfall, behind)))
    if cliffs:
        print("  cliffs:", ", ".join(f"{size_text(x)} x{step:.2f}" for x, step in cliffs.items()))


def _is_behind(point: Point, peer: str) -> bool:
    return (point.speedup(peer) or 1) < BEHIND


def _shortfall(point: Point) -> str:
    """A question mark says that some round was not behind, so it may be noise."""
    doubt = "?" * (max(point.speedups(UCX)) >= BEHIND)
    return f"{size_text(point.x)} {point.speedup(UCX):.2f}{doubt}"


def _cliff(before: Point, after: Point) -> float | None:
    """How the time a message changed, if it grew faster than the size did, or if it fell."""
    first, second = before.value(OURS), after.value(OURS)
    if not first or not second:
        return None
    growth = after.x / before.x
    step = second / first if before.unit == "us" else growth * first / second
    return step if step > CLIFF * growth or step < 1 / CLIFF else None


def _values(point: Point, whose: list[str]) -> str:
    values = (point.value(who) for who in whose)
    return "".join(f"{'-':>10}" if value is None else f"{value:10.4g}" for value in values)


def _ratio(ratio: float | None) -> str:
    return f"{'-':>11}" if ratio is None else f"{ratio:11.2f}"
