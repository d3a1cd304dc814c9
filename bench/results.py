"""Every sample of a run, and the JSON file that holds them. Medians and ratios are derived."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median

from jobs import OURS
from runner import Figure

LOWER_IS_BETTER = {"ns", "us", "ms", "MiB", "instr", "files"}


@dataclass
class Point:
    name: str
    x: int
    unit: str
    samples: dict[str, list[float | None]] = field(default_factory=dict)  # by contender and round

    def value(self, who: str) -> float | None:
        taken = [sample for sample in self.samples.get(who, []) if sample is not None]
        return median(taken) if taken else None

    def speedups(self, peer: str) -> list[float]:
        """One for each round in which both gave a figure. Above 1, Ferrywire is ahead."""
        pairs = zip(self.samples.get(OURS, []), self.samples.get(peer, []), strict=False)
        power = -1 if self.unit in LOWER_IS_BETTER else 1
        return [(ours / theirs) ** power for ours, theirs in pairs if ours and theirs]

    def speedup(self, peer: str) -> float | None:
        return median(ratios) if (ratios := self.speedups(peer)) else None


@dataclass
class Results:
    machine: dict[str, str] = field(default_factory=dict)
    points: dict[tuple[str, int], Point] = field(default_factory=dict)
    problems: list[dict[str, str]] = field(default_factory=list)

    def add(self, who: str, round_index: int, figure: Figure) -> None:
        fresh = Point(figure.name, figure.x, figure.unit)
        point = self.points.setdefault((figure.name, figure.x), fresh)
        samples = point.samples.setdefault(who, [])
        samples += [None] * (round_index - len(samples)) + [figure.value]

    def series(self) -> dict[str, list[Point]]:
        named: dict[str, list[Point]] = {}
        for point in self.points.values():
            named.setdefault(point.name, []).append(point)
        return {name: sorted(points, key=lambda point: point.x) for name, points in named.items()}

    def save(self, path: Path) -> None:
        """One point a line, so that the file can be searched and compared."""
        points = ",\n".join(json.dumps(asdict(point)) for point in self.points.values())
        head = f'"machine": {json.dumps(self.machine)},\n"problems": {json.dumps(self.problems)}'
        draft = path.with_name(path.name + ".draft")
        draft.write_text(f'{{{head},\n"points": [\n{points}\n]}}\n')
        draft.replace(path)

    def load(self, path: Path) -> None:
        """A point that is in several files is taken from the last."""
        saved = json.loads(path.read_text())
        self.machine |= saved["machine"]
        self.problems += saved["problems"]
        self.points |= {(each["name"], each["x"]): Point(**each) for each in saved["points"]}


def contenders(points: list[Point]) -> list[str]:
    """Ferrywire comes first."""
    return list(dict.fromkeys([OURS, *(who for point in points for who in point.samples)]))


def size_text(size: int) -> str:
    for unit, shift in [("M", 20), ("K", 10)]:
        if size % (1 << shift) == 0:
            return f"{size >> shift}{unit}"
    return str(size)
