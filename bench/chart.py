"""Draws the models' speed-ups from the JSON of `python -m bench --json`, as SVG."""

import argparse
import json
import statistics
from collections.abc import Mapping
from html import escape
from pathlib import Path

from tools.zoo.catalogue import MODELS

LABEL_WIDTH, PLOT_WIDTH, MARGIN = 230, 440, 44
ROW_HEIGHT = 20
# Longer bars are cut off, so that the narrow leads can be told apart.
LARGEST_SHOWN = 2.0
WIN, LOSS, INK = "#2b7bba", "#c8553d", "#222"


def _x(speedup: float) -> float:
    return LABEL_WIDTH + PLOT_WIDTH * min(speedup, LARGEST_SHOWN) / LARGEST_SHOWN


def _text(x: float, y: float, text: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(text)}</text>'


def draw(speedups: Mapping[str, float], title: str) -> str:
    width = LABEL_WIDTH + PLOT_WIDTH + MARGIN
    bottom = MARGIN + ROW_HEIGHT * len(speedups)
    shapes = [f'<rect width="{width}" height="100%" fill="white"/>', _text(8, 22, title)]
    for row, (name, speedup) in enumerate(speedups.items()):
        top = MARGIN + ROW_HEIGHT * row
        shapes += [
            _text(LABEL_WIDTH - 8, top + 12, name, "end"),
            f'<rect x="{LABEL_WIDTH}" y="{top}" width="{_x(speedup) - LABEL_WIDTH:.0f}"'
            f' height="{ROW_HEIGHT - 5}" fill="{WIN if speedup >= 1 else LOSS}"/>',
            _text(max(_x(speedup), _x(1)) + 5, top + 12, f"{speedup:.2f}"),
        ]
    shapes += [
        f'<path d="M{_x(1):.0f} {MARGIN - 6}V{bottom}" stroke="{INK}"/>',
        _text(_x(1), bottom + 14, "the faster peer", "middle"),
    ]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + 24}"'
        f' font-family="sans-serif" font-size="12" fill="{INK}">\n' + "\n".join(shapes) + "\n</svg>"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.chart", description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    speedups = {
        row["case"]: row["speedup"]
        for row in json.loads(args.results.read_text())["results"]
        if row["case"].split("/")[0] in MODELS and row["threads"] == args.threads
    }
    if not speedups:
        parser.error(f"{args.results} has no model's latency on {args.threads} threads")
    mean = statistics.geometric_mean(speedups.values())
    title = f"Speed-up over the faster of ONNX Runtime and OpenVINO, on {args.threads} threads"
    print(draw(speedups, f"{title}. Geometric mean: {mean:.2f}"))


if __name__ == "__main__":
    main()
