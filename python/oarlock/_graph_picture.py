"""A program's kernels as a picture, from top to bottom."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from statistics import fmean
from typing import NamedTuple

from oarlock._markup import CHARACTER_WIDTH, Markup, colours, element, picture
from oarlock._text import counted, printable, scopes_of, shorten

_MOST_BOXES = 80
_FEWEST_BOXES = 12
_MOST_VALUES = 6
_DEEPEST_SCOPE = 8
_LONGEST_LABEL = 36
_BOX_HEIGHT, _ROW_HEIGHT, _GAP = 32, 52, 12


class Vertex(NamedTuple):
    """As in src/api/kernel_graph.h."""

    title: str
    type: str
    nodes: list[str]
    device: str | None
    inputs: list[int]
    control: int | None


@dataclass(eq=False)
class _Box:
    """Some consecutive vertices or, without any, a place where an edge passes through a row."""

    members: list[Vertex] = field(default_factory=list)
    lines: Sequence[str] = ()
    sources: list["_Box"] = field(default_factory=list)
    row: int = 0
    x: float = 0

    @property
    def width(self) -> float:
        return max((len(line) * CHARACTER_WIDTH + 16 for line in self.lines), default=0)


def draw(graph: Sequence[Vertex]) -> Markup:
    """Many kernels are drawn in groups, so the size of the picture is bounded."""
    boxes = _to_boxes(graph)
    _choose_rows(boxes)
    boxes += _route_long_edges(boxes)
    rows: defaultdict[int, list[_Box]] = defaultdict(list)
    for box in boxes:
        rows[box.row].append(box)
    for row in sorted(rows):
        _spread(rows[row])
    left = min((box.x - box.width / 2 for box in boxes), default=0) - _GAP
    for box in boxes:
        box.x -= left
    fills = colours(vertex.device for vertex in graph if vertex.device)
    return picture(
        "The program's kernels",
        max((box.x + box.width / 2 for box in boxes), default=0) + _GAP,
        len(rows) * _ROW_HEIGHT,
        [_draw_edges(boxes), *(_draw_box(box, fills) for box in boxes if box.members)],
    )


def _runs(indices: Sequence[int], keys: Sequence[object]) -> list[list[int]]:
    return [list(run) for _, run in groupby(indices, keys.__getitem__)]


def _pieces(indices: list[int], size: int) -> list[list[int]]:
    return [indices[start : start + size] for start in range(0, len(indices), size)]


def _group_values(graph: Sequence[Vertex], indices: list[int]) -> list[list[int]]:
    if len(indices) <= _MOST_VALUES:
        return _pieces(indices, 1)
    groups = _runs(indices, [scopes_of(vertex.title)[:1] for vertex in graph])
    return groups if len(groups) <= _MOST_VALUES else [indices]


def _group_kernels(graph: Sequence[Vertex], indices: list[int]) -> list[list[int]]:
    """By the innermost scopes that leave few enough groups, or else by number."""
    if len(indices) <= _MOST_BOXES:
        return _pieces(indices, 1)
    scopes: list[tuple[str, ...]] = []
    for vertex in graph:
        scopes.append(scopes_of(vertex.nodes[0]) if vertex.nodes else scopes[-1] if scopes else ())
    groups = [indices]
    for depth in range(_DEEPEST_SCOPE):
        keys = [(v.device, scope[:depth]) for v, scope in zip(graph, scopes, strict=True)]
        if len(finer := _runs(indices, keys)) <= _MOST_BOXES:
            groups = finer
    if len(groups) >= _FEWEST_BOXES:
        return groups
    size = math.ceil(len(indices) / (2 * _FEWEST_BOXES))
    return [piece for group in groups for piece in _pieces(group, size)]


def _to_boxes(graph: Sequence[Vertex]) -> list[_Box]:
    groups: list[list[int]] = []
    for run in _runs(
        range(len(graph)), [(v.device is None, not v.device and not v.inputs) for v in graph]
    ):
        groups += (_group_kernels if graph[run[0]].device else _group_values)(graph, run)
    has_devices = len({vertex.device for vertex in graph} - {None}) > 1
    boxes: list[_Box] = []
    box_of: dict[int, _Box] = {}
    for group in groups:
        members = [graph[index] for index in group]
        lines = [shorten(printable(line), _LONGEST_LABEL) for line in _label(members, has_devices)]
        sources = [box_of[i] for vertex in members for i in _needs(vertex) if i in box_of]
        boxes.append(_Box(members, lines, list(dict.fromkeys(sources))))
        box_of.update(dict.fromkeys(group, boxes[-1]))
    return boxes


def _needs(vertex: Vertex) -> list[int]:
    """The first kernels of a body hang below their If or Loop."""
    if vertex.control is None or any(index > vertex.control for index in vertex.inputs):
        return vertex.inputs
    return [*vertex.inputs, vertex.control]


def _label(members: list[Vertex], has_devices: bool) -> tuple[str, str]:
    first = members[0]
    if first.device is None:
        more = f"and {len(members) - 1:,} more"
        return first.title, first.type if len(members) == 1 else more
    devices = {vertex.device for vertex in members}
    place = f" on {first.device}" if has_devices and len(devices) == 1 else ""
    names = [vertex.nodes[0] for vertex in members if vertex.nodes]
    if len(members) == 1:
        fused = f" (+{len(first.nodes) - 1})" if len(first.nodes) > 1 else ""
        return first.title + place, "".join(names) + fused
    scope = []
    for parts in zip(*map(scopes_of, names), strict=False):
        if len(set(parts)) > 1:
            break
        scope.append(parts[0])
    start = f"from {names[0]}" if names else ""
    return "/".join(scope) or start, counted(len(members), "kernel") + place


def _choose_rows(boxes: list[_Box]) -> None:
    """Each goes below all that it reads, and then as near as it can to its first reader."""
    for box in boxes:
        box.row = max((source.row + 1 for source in box.sources), default=0)
    lowest: dict[_Box, int] = {}
    for box in reversed(boxes):
        box.row = lowest.get(box, box.row)
        for source in box.sources:
            lowest[source] = min(lowest.get(source, box.row), box.row - 1)


def _route_long_edges(boxes: list[_Box]) -> list[_Box]:
    """Edges that skip rows share a lane: those from one box, and the lone ones into one box."""
    long_edges = Counter(s for box in boxes for s in box.sources if box.row - s.row > 1)
    lanes: dict[tuple[_Box, bool, int], _Box] = {}
    for box in boxes:
        for position, source in enumerate(box.sources):
            above, merges = source, long_edges[source] == 1
            for row in range(source.row + 1, box.row):
                lane = lanes.setdefault((box if merges else source, merges, row), _Box(row=row))
                if above not in lane.sources:
                    lane.sources.append(above)
                above = lane
            box.sources[position] = above
        box.sources = list(dict.fromkeys(box.sources))
    return list(lanes.values())


def _spread(row: list[_Box]) -> None:
    """Moves each under what it reads, as nearly as it can without overlapping another."""
    for box in row:
        # Following a lane would make the main line of the graph drift towards it.
        near = [source for source in box.sources if source.members] or box.sources
        box.x = fmean(source.x for source in near) if near else 0
    row.sort(key=lambda box: box.x)
    offsets: list[float] = []
    end = 0.0
    for box in row:
        offsets.append(end + box.width / 2)
        end += box.width + _GAP
    # Neighbours that are in each other's way move as one, to the mean of their wishes by width.
    clusters: list[tuple[float, float, int]] = []
    for box, offset in zip(row, offsets, strict=True):
        shift, weight, count = box.x - offset, box.width + 1, 1
        while clusters and clusters[-1][0] > shift:
            other_shift, other_weight, other_count = clusters.pop()
            shift = (shift * weight + other_shift * other_weight) / (weight + other_weight)
            weight, count = weight + other_weight, count + other_count
        clusters.append((shift, weight, count))
    shifts = (shift for shift, _, count in clusters for _ in range(count))
    for box, offset, shift in zip(row, offsets, shifts, strict=True):
        box.x = offset + shift


def _top(box: _Box) -> int:
    return box.row * _ROW_HEIGHT + (_ROW_HEIGHT - _BOX_HEIGHT) // 2


def _draw_edges(boxes: list[_Box]) -> Markup:
    path = []
    for box in boxes:
        end, middle = _top(box), box.row * _ROW_HEIGHT
        through = "" if box.members else f"v{_BOX_HEIGHT}"
        for source in box.sources:
            a, b = round(source.x), round(box.x)
            path.append(f"M{a} {_top(source) + _BOX_HEIGHT}C{a} {middle} {b} {middle} {b} {end}")
            path.append(through)
    return element("path", d="".join(path), fill="none", stroke="#888")


def _draw_box(box: _Box, fills: dict[str, str]) -> Markup:
    first = box.members[0]
    is_mixed = any(vertex.device != first.device for vertex in box.members)
    frame = element(
        "rect",
        x=box.x - box.width / 2,
        y=_top(box),
        width=box.width,
        height=_BOX_HEIGHT,
        rx=3 if first.device else _BOX_HEIGHT // 2,
        fill=fills[first.device] if first.device and not is_mixed else "#fff",
        stroke="#888",
    )
    texts = (
        element("text", line, x=box.x, y=_top(box) + y, text_anchor="middle", fill=colour)
        for line, y, colour in zip(box.lines, (13, 26), ("#000", "#555"), strict=True)
    )
    return element("g", element("title", _tooltip(box.members)), frame, *texts)


def _tooltip(members: list[Vertex]) -> str:
    if len(members) == 1:
        title, type_, nodes, device, *_ = members[0]
        return "\n".join(filter(None, [title, type_, device, *nodes]))
    titles = Counter(vertex.title for vertex in members).most_common()
    return "\n".join(title if count == 1 else f"{title} ({count:,})" for title, count in titles)
