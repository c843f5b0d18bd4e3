"""The README's chart of the headline results, all of which come from one CPU.

A headline suite records its speedups in the build folder. The suite `chart` lays those over the
results that the chart shows now, and writes both files of the manual again.
"""

import json
import re
import statistics
import sys
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path
from typing import TypedDict

import tilewright as tw
from benchmarks.settings import Settings

ROOT = Path(__file__).parents[1]
MEASURED = ROOT / "build/headlines.json"
PUBLISHED = ROOT / "docs/headlines.json"
CHART = ROOT / "docs/headlines.svg"

TITLES = {
    "deployed": "Twelve text, speech and detection models, with dynamic shapes",
    "networks": "Seven float32 networks, on one and two threads",
    "pytorch": "Seven networks under torch.compile, on two threads",
    "language": "SmolLM2-135M, from GGUF files",
}

# In pixels. Labels end at AXIS, where the bars start.
WIDTH, MARGIN, AXIS, LONGEST_BAR, ROW = 720, 16, 240, 410, 24


class Record(TypedDict):
    cpu: str
    speedups: dict[str, float]  # By the peer and its setting.


Records = dict[str, Record]  # By suite.


def host_cpu() -> str:
    """LLVM's name for it. A virtual machine's own name often hides the generation."""
    graph = tw.Graph()
    graph.output("y", tw.ops.relu(graph.input("x", (1,))))
    return str(re.findall(r"-mcpu=(\S+)", tw.compile(graph).target)[0])


def read(path: Path) -> Records:
    return dict(json.loads(path.read_text())) if path.exists() else {}


def replace(path: Path, text: str) -> None:
    draft = path.with_name(f"{path.name}.draft")
    draft.write_text(text, encoding="utf-8")
    draft.replace(path)


def write(path: Path, records: Records) -> None:
    replace(path, json.dumps(records, indent=2) + "\n")


def record(suite: str, bars: Mapping[str, Sequence[float]], settings: Settings) -> None:
    """Keeps each bar's geometric mean, unless the run was not the one that the chart describes."""
    if settings.networks or settings.threads != [1, 2] or not settings.rounds:
        return
    means = {label: round(statistics.geometric_mean(ratios), 2) for label, ratios in bars.items()}
    write(MEASURED, read(MEASURED) | {suite: Record(cpu=host_cpu(), speedups=means)})


def only_cpu(records: Records) -> str:
    cpus = {one["cpu"] for one in records.values()}
    if len(cpus) != 1:
        sources = ", ".join(f"{suite} on {one['cpu']}" for suite, one in records.items())
        raise ValueError(f"its results must all come from one CPU, but are: {sources}")
    return cpus.pop()


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" style="{style}">{escape(words)}</text>'


def bar(y: int, label: str, speedup: float, unit: float) -> list[str]:
    """`unit` is the length of the peer's speed, where a line crosses the bar."""
    return [
        text(AXIS - 8, y, f"vs {label}", "text-anchor:end"),
        f'<rect x="{AXIS}" y="{y - 13}" width="{speedup * unit:.0f}" height="16" fill="#3987c9"/>',
        f'<path d="M{AXIS + unit:.0f} {y - 17}v{ROW}" stroke="#222"/>',
        text(AXIS + max(speedup, 1) * unit + 6, y, f"{speedup:.2f}x", "font-weight:bold"),
    ]


def draw(records: Records) -> str:
    """Raises `ValueError` if the records mix CPUs."""
    heading = f"Tilewright's speedup with no tuning (CPU: {only_cpu(records)})"
    unit = LONGEST_BAR / max(1, *(max(one["speedups"].values()) for one in records.values()))
    y = MARGIN + 14
    shapes = [text(MARGIN, y, heading, "font-size:16px;font-weight:bold")]
    for suite, title in TITLES.items():
        if suite not in records:
            continue
        y += ROW + 10
        shapes.append(text(MARGIN, y, title, "font-weight:bold"))
        for label, speedup in records[suite]["speedups"].items():
            y += ROW
            shapes += bar(y, label, speedup, unit)
    y += ROW + 10
    shapes.append(text(MARGIN, y, "Geometric means. The line is the peer's speed.", "fill:#666"))
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + MARGIN}"'
        f' viewBox="0 0 {WIDTH} {y + MARGIN}" font-family="sans-serif" font-size="13" fill="#222">',
        f"<title>{escape(heading)}</title>",
        '<rect width="100%" height="100%" fill="#fff"/>',
        *shapes,
        "</svg>",
    ]
    return "\n".join(lines) + "\n"


def run(settings: Settings) -> bool:
    records = read(PUBLISHED) | read(MEASURED)
    try:
        picture = draw(records)
    except ValueError as error:
        print(f"The chart stays as it is: {error}.", file=sys.stderr)
        return False
    write(PUBLISHED, records)
    replace(CHART, picture)
    print(f"\nDrew {CHART} from {', '.join(records)}.")
    return True
