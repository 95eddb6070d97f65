"""The exceptions, which ONNX Runtime has only here. Its other names are found here too."""

import sys as _sys
from typing import Any as _Any

from oarlock.ort._errors import (
    EngineError,
    EPFail,
    Fail,
    InvalidArgument,
    InvalidGraph,
    InvalidProtobuf,
    ModelLoaded,
    NoModel,
    NoSuchFile,
    NotFound,
    NotImplemented,
    RuntimeException,
)

__all__ = [
    "EPFail",
    "EngineError",
    "Fail",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelLoaded",
    "NoModel",
    "NoSuchFile",
    "NotFound",
    "NotImplemented",
    "RuntimeException",
]


def __getattr__(name: str) -> _Any:
    package = _sys.modules["oarlock.ort"]
    if name in getattr(package, "__all__", ()):
        return getattr(package, name)
    raise AttributeError(f"oarlock.ort, which stands in for ONNX Runtime, has no {name!r}")
