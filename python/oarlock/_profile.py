"""Where the time of a run goes."""

import json
import os
from dataclasses import dataclass

from oarlock import _core
from oarlock._text import printable


@dataclass(frozen=True)
class KernelProfile:
    """One kernel of the program. Its figures are summed over its calls in all runs."""

    kernel: str
    node: str
    """The main ONNX node of `nodes`, which are all those whose work the kernel does."""
    nodes: list[str]
    backend: str
    device: str
    shapes: str
    calls: int
    seconds: float
    flops: float
    bytes: float


class Profile:
    """What `Session.profile` measured. It prints as a table."""

    runs: int
    seconds: float
    kernels: list[KernelProfile]

    def __init__(self, native: _core.Profile) -> None:
        self._native = native
        report = json.loads(native.json())
        self.runs = report["runs"]
        self.seconds = report["seconds"]
        self.kernels = [KernelProfile(**row) for row in report["kernels"]]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a Chrome trace, with a lane for each thread of each device."""
        self._native.save(os.fsencode(path))

    def __repr__(self) -> str:
        return printable(self._native.table().rstrip())

    def _repr_html_(self) -> str:
        from oarlock._display import show_profile

        return show_profile(self)
