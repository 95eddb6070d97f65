"""How sessions, programs, placements and profiles show in a notebook."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from oarlock import _core
from oarlock._graph_picture import Vertex, draw
from oarlock._markup import (
    CHARACTER_WIDTH,
    Markup,
    card,
    colours,
    element,
    picture,
    scrolling,
    section,
    table,
)
from oarlock._text import counted, node_counts, printable, scopes_of, shorten

if TYPE_CHECKING:
    from oarlock._placement import Placement
    from oarlock._profile import KernelProfile, Profile
    from oarlock._program import Program

_WIDTH = 720
_BAR_HEIGHT = 20
_DEEPEST_SCOPE = 8


def show_session(session: _core.Session, device: str, program: "Program | None") -> str:
    """A session on a server has no program here, and showing it asks the server nothing."""
    parts = _signature(session._inputs(), session._outputs(), session._metadata())
    if program is not None:
        parts += _kernels(program._native, {program._options["device"]: device})
    return card("oarlock.Session", f"on {device}", *parts)


def show_program(program: _core.Program, device: str) -> str:
    signature = _signature(program.inputs(), program.outputs(), program.metadata())
    return card("oarlock.Program", f"for {device}", *signature, *_kernels(program, {}))


def _signature(
    inputs: "list[_core._Value]", outputs: "list[_core._Value]", metadata: dict[str, str]
) -> list[Markup]:
    roles = (("input", inputs), ("output", outputs))
    rows = [(role, name, text) for role, values in roles for name, _, _, text in values]
    parts = [table(("", "Name", "Type"), rows)]
    if metadata:
        parts.append(section("Metadata", table(("Key", "Value"), list(metadata.items()))))
    return parts


def _kernels(program: _core.Program, renamed: dict[str, str]) -> list[Markup]:
    graph = [Vertex(*row) for row in program.graph()]
    graph = [v._replace(device=renamed[v.device]) if v.device in renamed else v for v in graph]
    counts = Counter((vertex.title, vertex.device) for vertex in graph if vertex.device)
    rows = [(title, device, f"{count:,}") for (title, device), count in counts.most_common()]
    return [
        section(counted(counts.total(), "kernel"), table(("Kernel", "Device", "Count"), rows, 1)),
        section("Graph", scrolling(draw(graph)), is_open=True),
    ]


def show_placement(placement: "Placement") -> str:
    nodes, copies, fallbacks = placement.nodes, placement.copies, placement.fallbacks
    shares = Counter(nodes.values())
    parts = [scrolling(_lanes(nodes))] if nodes else []
    if copies:
        rows = [
            (
                c.value,
                c.source,
                c.target,
                c.reason,
                c.type,
                "?" if c.bytes is None else f"{c.bytes:,}",
            )
            for c in copies
        ]
        headings = ("Value", "From", "To", "Reason", "Type", "Bytes")
        title = counted(len(copies), "copy", "copies")
        parts.append(section(title, table(headings, rows, 1), is_open=True))
    if fallbacks:
        lacking = table(("Node", "Device that lacks it"), list(fallbacks.items()))
        parts.append(section(counted(len(fallbacks), "fallback"), lacking, is_open=True))
    # If the list is cut short, the exceptions are what should be left.
    rarest_first = sorted(nodes.items(), key=lambda entry: shares[entry[1]])
    parts.append(section("Nodes", table(("Node", "Device"), rarest_first)))
    return card("Placement", node_counts(nodes), *parts)


def _lanes(nodes: dict[str, str]) -> Markup:
    """A lane for each device, with the nodes in the file's order from left to right."""
    fills = colours(nodes.values())
    cells = min(len(nodes), _WIDTH // 4)
    names: defaultdict[str, defaultdict[int, list[str]]] = defaultdict(lambda: defaultdict(list))
    for position, (name, device) in enumerate(nodes.items()):
        names[device][position * cells // len(nodes)].append(name)
    margin = max(map(len, names)) * CHARACTER_WIDTH + 8
    shapes = []
    for lane, (device, filled) in enumerate(names.items()):
        top = lane * _BAR_HEIGHT
        shapes.append(element("text", device, x=0, y=top + 14, fill="currentColor"))
        for cell, members in filled.items():
            more = f" and {len(members) - 1:,} more" if len(members) > 1 else ""
            left, width = margin + cell * _WIDTH / cells, _WIDTH / cells
            shapes.append(_bar(members[0], more, left, top, width, fills[device]))
    return picture("Each node's device", margin + _WIDTH, len(names) * _BAR_HEIGHT, shapes)


def _bar(label: str, detail: str, left: float, top: int, width: float, fill: str) -> Markup:
    frame = element(
        "rect", x=left, y=top, width=max(width - 1, 1.0), height=_BAR_HEIGHT - 1, fill=fill
    )
    parts = [element("title", label, detail), frame]
    if (room := int((width - 8) / CHARACTER_WIDTH)) >= 4:
        text = shorten(printable(label), room)
        parts.append(element("text", text, x=left + 4, y=top + 14, fill="#000"))
    return element("g", *parts)


def show_profile(profile: "Profile") -> str:
    runs, total = max(profile.runs, 1), _seconds(profile.kernels)

    def figures(kernels: Sequence["KernelProfile"]) -> list[str]:
        seconds = _seconds(kernels)
        amounts = sum(k.flops for k in kernels), sum(k.bytes for k in kernels)
        return [
            f"{sum(k.calls for k in kernels) / runs:,.7g}",
            f"{seconds / runs * 1e3:.3f}",
            f"{seconds / total:.1%}" if total else "-",
            *(f"{amount / seconds / 1e9:.1f}" if amount and seconds else "-" for amount in amounts),
        ]

    kinds: defaultdict[tuple[str, str], list[KernelProfile]] = defaultdict(list)
    for k in profile.kernels:
        place = k.device if k.backend == k.device else f"{k.device} ({k.backend})"
        kinds[k.kernel, place].append(k)
    slowest_kinds = sorted(kinds.items(), key=lambda entry: -_seconds(entry[1]))
    by_kernel = [(*kind, *figures(kernels)) for kind, kernels in slowest_kinds]
    by_node = [
        (
            k.node + (f" (+{len(k.nodes) - 1})" if k.nodes[1:] else ""),
            k.kernel,
            k.shapes,
            *figures([k]),
        )
        for k in sorted(profile.kernels, key=lambda k: -k.seconds)
    ]
    columns = ("Calls", "ms", "Share", "GFLOP/s", "GB/s")
    return card(
        "Profile",
        f"{profile.seconds / runs * 1e3:.3f} ms a run, {total / runs * 1e3:.3f} ms in kernels, "
        f"over {counted(profile.runs, 'run')}",
        *([scrolling(_icicle(profile.kernels, runs))] if total else []),
        table(("Kernel", "Device", *columns), by_kernel, len(columns)),
        section("By node", table(("Node", "Kernel", "Shapes", *columns), by_node, len(columns))),
    )


def _seconds(kernels: Sequence["KernelProfile"]) -> float:
    return sum(kernel.seconds for kernel in kernels)


def _icicle(kernels: Sequence["KernelProfile"], runs: int) -> Markup:
    """Time as width: the kinds of kernel on top, and below them the model's scopes, nested."""
    total = _seconds(kernels)
    fills = colours(kernel.kernel for kernel in sorted(kernels, key=lambda k: -k.seconds))

    def bars(
        paths: list[tuple[tuple[str, ...], "KernelProfile"]], left: float, row: int
    ) -> Iterator[tuple[int, Markup]]:
        scopes: defaultdict[str, list[tuple[tuple[str, ...], KernelProfile]]] = defaultdict(list)
        for path, kernel in paths:
            if path:
                scopes[path[0]].append((path[1:], kernel))
        slivers: list[KernelProfile] = []
        for scope, inner in scopes.items():
            members = [kernel for _, kernel in inner]
            width = _seconds(members) / total * _WIDTH
            if width < 3:
                slivers += members
                continue
            yield row, bar(scope, members, left, row)
            yield from bars(inner, left, row + 1)
            left += width
        if _seconds(slivers) / total * _WIDTH >= 3:
            yield row, bar(counted(len(slivers), "quick kernel"), slivers, left, row)

    def bar(label: str, members: list["KernelProfile"], left: float, row: int) -> Markup:
        seconds, kinds = _seconds(members), {kernel.kernel for kernel in members}
        detail = f"\n{seconds / runs * 1e3:.3f} ms, {seconds / total:.1%}"
        fill = fills[members[0].kernel] if len(kinds) == 1 else fills["cpu"]
        return _bar(label, detail, left, row * _BAR_HEIGHT, seconds / total * _WIDTH, fill)

    scoped = [(scopes_of(k.node)[:_DEEPEST_SCOPE] or (k.kernel,), k) for k in kernels]
    drawn = [*bars([((k.kernel,), k) for k in kernels], 0.0, 0), *bars(scoped, 0.0, 2)]
    height = (max(row for row, _ in drawn) + 1) * _BAR_HEIGHT
    return picture("Time by kernel and by node", _WIDTH, height, (shape for _, shape in drawn))
