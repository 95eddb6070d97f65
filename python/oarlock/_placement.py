"""Devices, and where a model's nodes run."""

import sys
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from oarlock import _core
from oarlock._errors import InputError
from oarlock._text import counted, node_counts


class NamedDevice(Protocol):
    """An object that stands for a device. If the name cannot open it, `_open` is the device."""

    @property
    def name(self) -> str: ...


Device: TypeAlias = str | NamedDevice
Rules: TypeAlias = Mapping[str, Device]


@dataclass(frozen=True)
class Copy:
    """A value that goes from one node's device to another's."""

    value: str
    source: str
    target: str
    reason: str
    type: str
    """For people: "float32[batch, 3]"."""
    bytes: int | None
    """None if it depends on the run."""


@dataclass(frozen=True)
class Placement:
    """Where each node runs, and what is copied for that."""

    nodes: dict[str, str]
    """The device of every ONNX node, by name."""
    copies: list[Copy]
    """Between nodes. Inputs and outputs are moved as each run needs, and weights once."""
    fallbacks: dict[str, str]
    """The nodes that run on the CPU, each with the device that lacks it."""

    def __repr__(self) -> str:
        copies = counted(len(self.copies), "copy", "copies")
        fallbacks = counted(len(self.fallbacks), "fallback")
        return f"<oarlock placement: {node_counts(self.nodes)}; {copies}, {fallbacks}>"

    def _repr_html_(self) -> str:
        from oarlock._display import show_placement

        return show_placement(self)


def to_placement(report: "_core._Placement") -> Placement:
    nodes, copies, fallbacks = report
    return Placement(nodes, [Copy(*row) for row in copies], fallbacks)


def name_of(device: object, argument: str = "device") -> str:
    name = device if isinstance(device, str) else getattr(device, "name", None)
    if not isinstance(name, str):
        raise InputError(f"{argument} must be a name such as 'cpu', not {device!r}")
    return name


def to_rules(place: object) -> dict[str, str]:
    if place is None:
        return {}
    if not isinstance(place, Mapping) or not all(isinstance(pattern, str) for pattern in place):
        raise InputError(f"place must be a dict from patterns to devices, not {place!r}")
    return {pattern: name_of(device, f"place[{pattern!r}]") for pattern, device in place.items()}


def open_devices(device: Device, place: Rules | None = None) -> list[_core.OpenDevice]:
    held = (getattr(each, "_open", None) for each in (device, *(place or {}).values()))
    return [each for each in held if isinstance(each, _core.OpenDevice)]


def open_placed(saved: _core.Program, place: Rules) -> list[_core.OpenDevice]:
    """A saved program gets no server's device that its caller has not opened for it."""
    _core.check_place(saved, to_rules(place))
    names = {name_of(device) for device in place.values() if not open_devices(device)}
    return [_core.open_device(name) for name in names if name.startswith("rpc:")]


def warn(message: str) -> None:
    """Warns in the name of the first caller outside this package."""
    level, frame = 2, sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__package__") in ("oarlock", "oarlock.ort"):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, stacklevel=level)


def tensor(array: object, device: Device = "cpu", *, copy: bool = True) -> _core.Tensor:
    """Puts a numpy array, a DLPack object or a `Tensor` on a device.

    With `copy=False`, dense memory that is on that device already is shared instead: leave it
    unchanged while the result lives.
    """
    return _core.tensor(array, name_of(device), next(iter(open_devices(device)), None), not copy)
