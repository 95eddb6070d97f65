"""Compiling a model."""

import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

from oarlock import _core
from oarlock._errors import InputError, ModelError
from oarlock._feeds import to_names

Model: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview
Shapes: TypeAlias = Mapping[str, Sequence[int]]


class Program:
    """A compiled model, from `compile`. Immutable and picklable; sessions may share it."""

    __module__ = "oarlock"

    def __init__(self, native: _core.Program, source: str | bytes, options: dict[str, Any]) -> None:
        self._native = native
        self._source = source
        self._options = options

    def text(self) -> str:
        """The final IR. Its form may change between releases."""
        return self._native.text()

    def bytecode(self) -> str:
        """The disassembly. Its form may change between releases."""
        return self._native.bytecode()

    def __reduce__(self) -> tuple[Any, ...]:
        # Only a model with external data travels as its path.
        return partial(compile, **self._options), (self._native.file_contents() or self._source,)


def compile(
    model: Model,
    *,
    device: str = "cpu",
    strict: bool = False,
    optimize: bool = True,
    shapes: Shapes | None = None,
    keep: Iterable[str] | None = None,
) -> Program:
    """Compiles an ONNX model, given as a path or as the contents of a file.

    `shapes` fixes the sizes of inputs, by name; a size of -1 stays as declared. `keep` names inner
    values to give as further outputs. `optimize=False` turns off every optional pass. `strict`
    forbids moving an operator that `device` lacks to the CPU, which itself lacks none.
    """
    source = _to_source(model)
    if not isinstance(device, str):
        raise InputError(f"device must be a name such as 'cpu', not {device!r}")
    sizes = _to_shapes({} if shapes is None else shapes)
    kept = [str(name) for name in to_names([] if keep is None else keep, "keep")]
    native = _core.compile(source, device, bool(optimize), sizes, kept)
    options = {
        "device": device,
        "strict": strict,
        "optimize": optimize,
        "shapes": sizes,
        "keep": kept,
    }
    return Program(native, os.path.abspath(source) if isinstance(source, str) else source, options)


def _to_source(model: object) -> str | bytes:
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    if not isinstance(model, str | os.PathLike):
        advice = "; pass model.SerializeToString()" if hasattr(model, "SerializeToString") else ""
        raise TypeError(f"a model is a path or bytes, not {type(model).__name__}{advice}")
    path = os.fsdecode(model)
    if "\0" in path:
        raise ModelError("the model's path holds a null character; pass a file's contents as bytes")
    return path


def _to_shapes(shapes: Shapes) -> dict[str, list[int]]:
    if not isinstance(shapes, Mapping):
        raise InputError(f"shapes must be a dict from input names to sizes, not {shapes!r}")
    return {str(name): _to_sizes(name, shape) for name, shape in shapes.items()}


def _to_sizes(name: str, shape: Sequence[int]) -> list[int]:
    try:
        sizes = [operator.index(size) for size in shape]
        if all(-1 <= size < 2**63 for size in sizes):
            return sizes
    except TypeError:
        pass
    raise InputError(f"shapes[{name!r}] must list sizes, or -1 to leave one open, not {shape!r}")
