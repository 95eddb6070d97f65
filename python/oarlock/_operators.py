"""Custom operators. python/bindings/operators.cc is the other side."""

import operator
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from oarlock import _core
from oarlock._errors import InputError
from oarlock._session import ValueInfo, to_value_info

_Type: TypeAlias = tuple[str, list[int | str] | None] | None


def register_operator(
    domain: str,
    name: str,
    function: Callable[..., Any] | None,
    *,
    infer: Callable[..., Any] | None = None,
) -> None:
    """Makes `function` the ONNX operator `name` of `domain`, for sessions opened from now on.

    `function(*inputs, **attributes)` gets read-only arrays, and gives an array or a tuple with one
    for each output. None unregisters the operator.

    `infer(*inputs, **attributes)` gets entries like those of `Session.inputs`, and gives one of
    them or `(dtype, shape)`, or a list with one for each output. A size is a number, one from an
    input's shape, or None if it depends on the data. Without `infer`, the nodes after this one are
    compiled in the first run.
    """
    if not isinstance(domain, str) or not isinstance(name, str):
        raise InputError(f"an operator's domain and name are strings, not {domain!r} and {name!r}")
    for argument, value in (("function", function), ("infer", infer)):
        if value is not None and not callable(value):
            raise InputError(f"{argument} must be callable or None, not {value!r}")
    _core.register_operator(
        domain,
        name,
        None if function is None else partial(_compute, function),
        None if infer is None else partial(_infer, infer),
    )


def _compute(
    function: Callable[..., Any], inputs: list[Any], attributes: dict[str, Any], count: int
) -> tuple[Any, ...]:
    given = function(*inputs, **attributes)
    if given is None:
        raise TypeError("the function gave None; for an empty optional, give (None,)")
    results = given if isinstance(given, tuple) else (given,)
    if len(results) < count:
        raise ValueError(f"the node has {count} outputs, but the function gave {len(results)}")
    return results


def _infer(infer: Callable[..., Any], rows: list[Any], attributes: dict[str, Any]) -> list[_Type]:
    given = infer(*(row and to_value_info(*row) for row in rows), **attributes)
    is_several = isinstance(given, list | tuple) and all(
        isinstance(entry, ValueInfo | tuple | None) for entry in given
    )
    return [_to_type(entry) for entry in (given if is_several else [given])]


def _to_type(entry: Any) -> _Type:
    match entry:
        case None | ValueInfo(dtype=None) | (None, _):
            return None
        case ValueInfo(dtype=dtype, shape=shape) | (dtype, shape):
            element = np.dtype(dtype)
            name = "string" if element.kind in "OUST" else element.name
            return name, None if shape is None else [_to_size(size) for size in shape]
    raise TypeError(f"infer must give an input's entry or (dtype, shape), not {entry!r}")


def _to_size(size: Any) -> int | str:
    return -1 if size is None else size if isinstance(size, str) else operator.index(size)


def explain(error: Exception) -> str:
    """The exception, and then where in the application's code it was raised."""
    frames = traceback.extract_tb(error.__traceback__)
    where = traceback.format_list([frame for frame in frames if frame.filename != __file__])
    return "".join([*traceback.format_exception_only(error), *where]).rstrip()
