"""Checks that each C++ folder includes only what the architecture allows."""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tools.paths import ROOT

# A layer may include itself and the layers of lower rank. Equal ranks cannot see each other.
RANKS = {
    "base": 0,
    "core": 1,
    "program": 2,
    "compiler": 3,
    "runtime": 3,
    "rpc": 4,
    "backends": 5,
    "include": 6,
    "api": 7,
    "server": 8,
    "cli": 9,
    "python": 9,
}
SUFFIXES = {".c", ".cc", ".h", ".hpp", ".inc"}
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


@dataclass(frozen=True)
class Include:
    place: str
    layer: str
    header: str

    @property
    def target(self) -> str:
        folder = self.header.split("/")[0]
        return "include" if folder == "oarlock" else folder


def _sources(root: Path) -> Iterator[tuple[Path, str]]:
    """Each C++ file of the product, with its layer."""
    for top in ("src", "include", "python"):
        for path in sorted((root / top).rglob("*")):
            if path.suffix in SUFFIXES:
                relative = path.relative_to(root)
                yield relative, relative.parts[1] if top == "src" else top


def _includes(root: Path, path: Path, layer: str) -> Iterator[Include]:
    for number, line in enumerate((root / path).read_text().splitlines(), 1):
        if match := INCLUDE.match(line):
            yield Include(f"{path}:{number}", layer, match[1])


def _broken_rule(include: Include, runtime_users: set[str]) -> str | None:
    layer, target = include.layer, include.target
    if target in (".", "src") or ".." in include.header.split("/"):
        return "write the path relative to src/"
    if target == layer or target not in RANKS:
        return None
    if layer == "include":
        return "a public header may include only public headers"
    if RANKS[target] >= RANKS[layer]:
        return f"{layer}/ may not depend on {target}/"
    if layer != "api" and target == "backends":
        return "only api/ may name a back end"
    if layer != "api" and target == "compiler" and layer in runtime_users:
        return f"{layer}/ includes runtime/ too, and only api/ may name both"
    return None


def violations(root: Path) -> list[str]:
    found: list[str] = []
    includes: list[Include] = []
    for path, layer in _sources(root):
        if layer in RANKS:
            includes += _includes(root, path, layer)
        else:
            found.append(f"{path}: belongs to no layer; move it, or add one to tools/layering.py")
    runtime_users = {include.layer for include in includes if include.target == "runtime"}
    for include in includes:
        if rule := _broken_rule(include, runtime_users):
            found.append(f"{include.place}: includes {include.header}: {rule}")
    return found


if __name__ == "__main__":
    sys.exit("\n".join(violations(ROOT)) or None)
