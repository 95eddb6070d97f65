"""Writes docs/operators.md from the importer's own table."""

from collections import defaultdict

from onnx import defs

from oarlock import _core
from tools.paths import ROOT

PAGE = ROOT / "docs/operators.md"

INTRODUCTION = """\
# Operators

`make docs` generates this page from the importer's table.

Each operator has the meaning that it has at the file's own opset. The attributes listed are those
of all opsets together; a node with any other is refused, as its meaning is not known. A model's own
functions are inlined. `oarlock inspect MODEL` lists all that a model uses and Oarlock lacks, and
[onnx_known_failures.toml](../tests/python/onnx_known_failures.toml) lists the cases of ONNX's test
suite that do not pass, with the reasons.
"""


def _missing(supported: set[str]) -> list[str]:
    standard = {schema.name for schema in defs.get_all_schemas() if schema.domain == ""}
    return sorted(standard - supported)


def render() -> str:
    domains: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for domain, name, attributes in _core.operators():
        domains[domain][name] = sorted(attributes)
    lines = [INTRODUCTION]
    for domain, operators in domains.items():
        lines += [f"## {domain or 'ai.onnx'}", ""]
        if domain == "":
            missing = ", ".join(_missing(set(operators))) or "none"
            lines += [f"Not supported, as of opset {defs.onnx_opset_version()}: {missing}.", ""]
        lines += ["| Operator | Attributes |", "| --- | --- |"]
        lines += [f"| {name} | {', '.join(attributes)} |" for name, attributes in operators.items()]
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(render())
