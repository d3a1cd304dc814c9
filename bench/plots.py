"""Draws each sweep as one SVG file: latency beside bandwidth, on logarithmic axes."""

from collections.abc import Iterator
from html import escape
from math import ceil, floor, log2, log10
from pathlib import Path

from results import Point, Results, contenders, size_text

WIDTH, HEIGHT = 400, 260
LEFT, RIGHT, TOP, BOTTOM = 52, 380, 44, 224
COLOURS = ["#d55e00", "#0072b2", "#009e73", "#777777"]
TITLES = {"us": "latency in µs, lower is better", "GB/s": "bandwidth in GB/s, higher is better"}


def write(results: Results, folder: Path) -> None:
    sweeps: dict[str, list[list[Point]]] = {}
    for name, points in results.series().items():
        if name.startswith(("sweep/", "mpi/")) and len(points) > 1:
            sweeps.setdefault(name.rsplit("_", 1)[0], []).append(points)
    folder.mkdir(parents=True, exist_ok=True)
    for name, panels in sweeps.items():
        (folder / f"{name.replace('/', '-')}.svg").write_text(
            "\n".join(_picture(name, panels)) + "\n", encoding="utf-8"
        )


def _picture(name: str, panels: list[list[Point]]) -> Iterator[str]:
    box = f'width="{WIDTH * len(panels)}" height="{HEIGHT}"'
    yield f'<svg xmlns="http://www.w3.org/2000/svg" {box} font-family="sans-serif" font-size="11">'
    yield f'<rect {box} fill="white"/>'
    for index, points in enumerate(panels):
        yield f'<g transform="translate({index * WIDTH})">'
        yield _text(LEFT, 16, f"{name.split('/')[1]}: {TITLES[points[0].unit]}", "start")
        yield from _panel(points)
        yield "</g>"
    yield "</svg>"


def _panel(points: list[Point]) -> Iterator[str]:
    curves = {
        who: [(log2(point.x), log10(value)) for point in points if (value := point.value(who))]
        for who in contenders(points)
    }
    heights = [y for curve in curves.values() for _, y in curve]
    low, high = floor(min(heights)), floor(max(heights)) + 1
    first, last = log2(points[0].x), log2(points[-1].x)

    def across(x: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * (x - first) / (last - first), 1)

    def up(y: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * (y - low) / (high - low), 1)

    for decade in range(low, high + 1):
        yield f'<path d="M{LEFT} {up(decade)}H{RIGHT}" stroke="#ddd"/>'
        yield _text(LEFT - 5, up(decade) + 4, f"{10.0**decade:g}", "end")
    for power in range(ceil(first), floor(last) + 1, ceil((last - first) / 7)):
        yield f'<path d="M{across(power)} {TOP}V{BOTTOM}" stroke="#ddd"/>'
        yield _text(across(power), BOTTOM + 14, size_text(1 << power), "middle")
    yield _text((LEFT + RIGHT) / 2, HEIGHT - 7, "bytes a message", "middle")
    for index, (who, curve) in enumerate(curves.items()):
        colour = COLOURS[index % len(COLOURS)]
        path = " ".join(f"{across(x)},{up(y)}" for x, y in curve)
        yield f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="1.5"/>'
        yield f'<path d="M{LEFT + 82 * index} 30h14" stroke="{colour}" stroke-width="3"/>'
        yield _text(LEFT + 82 * index + 18, 34, who, "start")


def _text(x: float, y: float, words: str, anchor: str) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'
