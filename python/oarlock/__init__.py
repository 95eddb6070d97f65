"""A compiler and runtime for ONNX models.

session = oarlock.Session("model.onnx")
outputs = session.run({"x": x})
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from oarlock import _core, weights
from oarlock._core import Tensor
from oarlock._errors import Cancelled, DeviceError, Error, InputError, ModelError, RpcError, Timeout
from oarlock._operators import register_operator
from oarlock._placement import tensor
from oarlock._program import Program, compile, load
from oarlock._session import Session

__version__: str = _core.version

__all__ = [
    "Cancelled",
    "DeviceError",
    "Error",
    "InputError",
    "ModelError",
    "Program",
    "RpcError",
    "Session",
    "Tensor",
    "Timeout",
    "compile",
    "devices",
    "load",
    "register_operator",
    "rpc",
    "tensor",
    "weights",
]


def devices() -> list[str]:
    """The names of the devices present."""
    return _core.devices()


if _TYPE_CHECKING:
    from oarlock import rpc
else:

    def __getattr__(name: str) -> object:
        # These need other packages, or are slow to import.
        if name in ("backend", "ort", "ray", "rpc"):
            return _import_module(f"oarlock.{name}")
        raise AttributeError(f"module 'oarlock' has no attribute {name!r}")
