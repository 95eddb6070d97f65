"""A compiler and runtime for ONNX models.

session = oarlock.Session("model.onnx")
outputs = session.run({"x": x})
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from oarlock import _core
from oarlock._errors import Cancelled, DeviceError, Error, InputError, ModelError, Timeout
from oarlock._program import Program, compile
from oarlock._session import Session

__version__: str = _core.version

__all__ = [
    "Cancelled",
    "DeviceError",
    "Error",
    "InputError",
    "ModelError",
    "Program",
    "Session",
    "Timeout",
    "compile",
    "devices",
]


def devices() -> list[str]:
    """The names of the devices present."""
    return _core.devices()


if not _TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "backend":  # It needs the onnx package, which nothing else does.
            return _import_module("oarlock.backend")
        raise AttributeError(f"module 'oarlock' has no attribute {name!r}")
