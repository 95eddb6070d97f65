"""Compiling a model."""

import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

from oarlock import _core
from oarlock._errors import InputError, ModelError
from oarlock._feeds import to_names
from oarlock._placement import (
    Device,
    Placement,
    Rules,
    name_of,
    open_devices,
    to_placement,
    to_rules,
    warn,
)
from oarlock._quantization import Quantization, error_of
from oarlock._text import printable

Path: TypeAlias = str | os.PathLike[str]
Model: TypeAlias = Path | bytes | bytearray | memoryview
Shapes: TypeAlias = Mapping[str, Sequence[int]]


class Program:
    """A compiled model, from `compile` or `load`. Immutable, picklable, and free to share."""

    __module__ = "oarlock"

    def __init__(
        self, native: _core.Program, source: str | bytes, options: dict[str, Any], is_saved: bool
    ) -> None:
        self._native = native
        self._is_saved = is_saved
        # The ONNX model and the arguments of `compile`, or a saved file's folder and settings.
        self._source = source
        self._options = options
        self._open_devices: list[_core.OpenDevice] = []
        self._has_warned = False

    @property
    def placement(self) -> Placement:
        """Each node's device, and the copies between nodes."""
        return to_placement(self._native.placement())

    def _warn_once(self) -> None:
        if not self._has_warned and (warning := self._native.warning()):
            self._has_warned = True
            warn(warning)

    def text(self) -> str:
        """The final IR. Its form may change between releases."""
        return self._native.text()

    def bytecode(self) -> str:
        """The disassembly. Its form may change between releases."""
        return self._native.bytecode()

    def quantization(self, feeds: Mapping[str, Any] | None = None) -> Quantization:
        """What `quantize=` has saved and, given feeds, the error that it brings to each output.

        For the errors it compiles the model again as it is, and runs both.
        """
        from oarlock._session import Session

        if not (kind := self._options.get("quantize")):
            raise InputError("only a Program from compile(quantize=...) has this report")
        errors = {}
        if feeds is not None:
            source = self._native.file_contents() or self._source
            options: dict[str, Any] = self._options | {"quantize": None}
            exact = Session(compile(source, **options)).run(feeds)
            errors = {
                name: error_of(y, exact[name]) for name, y in Session(self).run(feeds).items()
            }
        return Quantization(kind, *self._native.quantization(), errors)

    def save(self, path: Path, weights: Path | None = None) -> None:
        """Writes one `.oar` file, whole or not at all. It holds the weights ready to map.

        With `weights`, a folder, they go to a sharded cache there instead, under their ONNX names.
        """
        folder = "" if weights is None else _to_target(weights, "weights")
        _core.save(self._native, _to_target(path, "path"), folder)

    def __reduce__(self) -> tuple[Any, ...]:
        if (contents := _core.saved_contents(self._native)) is not None:
            return _load, (contents, self._options["verify"], self._source)
        # Only a model with external data travels as its path.
        return partial(compile, **self._options), (self._native.file_contents() or self._source,)

    def __repr__(self) -> str:
        signature = signature_text(self._native.inputs(), self._native.outputs())
        return f"<oarlock.Program {signature} for {self._options['device']}>"

    def _repr_html_(self) -> str:
        from oarlock._display import show_program

        return show_program(self._native, self._options["device"])


def signature_text(*sides: "list[_core._Value]") -> str:
    lists = (", ".join(f"{name}: {text}" for name, _, _, text in side) for side in sides)
    return printable(" -> ".join(f"({each})" for each in lists))


def compile(
    model: Model,
    *,
    device: Device = "cpu",
    place: Rules | None = None,
    strict: bool = False,
    optimize: bool = True,
    shapes: Shapes | None = None,
    keep: Iterable[str] | None = None,
    quantize: str | None = None,
) -> Program:
    """Compiles an ONNX model, given as a path or as the contents of a file.

    `shapes` fixes the sizes of inputs, by name; a size of -1 stays as declared. `keep` names inner
    values to give as further outputs. `optimize=False` turns off every optional pass. `quantize`,
    "int8" or "int4", rounds the weights of matrix products and of large embedding tables.

    Nodes run on `device`, which need not be present, except as `place` says: `{pattern: device}`,
    where a pattern is a node's name, a glob over names or "op:Conv", and the last match wins. An
    operator that its device lacks runs on the CPU, with a warning; under `strict` it is an error.
    """
    source = to_source(model)
    name, rules = name_of(device), to_rules(place)
    sizes = to_shapes({} if shapes is None else shapes)
    kept = [str(name) for name in to_names([] if keep is None else keep, "keep")]
    kind = to_quantize(quantize)
    native = _core.compile(source, name, bool(optimize), sizes, kept, rules, bool(strict), kind)
    options = {
        "device": name,
        "place": rules,
        "strict": strict,
        "optimize": optimize,
        "shapes": sizes,
        "keep": kept,
        "quantize": quantize,
    }
    origin = os.path.abspath(source) if isinstance(source, str) else source
    program = Program(native, origin, options, is_saved=False)
    program._open_devices = open_devices(device, place)
    program._warn_once()
    return program


def load(path: Model, *, verify: bool = True) -> Program:
    """Opens a `.oar` file, given as a path or as its contents.

    `verify=False` skips the checksums of the weights. The bytecode is verified in any case.
    """
    source = to_source(path)
    folder = os.path.dirname(os.path.realpath(source)) if isinstance(source, str) else ""
    return _load(source, bool(verify), folder)


def load_if_saved(model: Model | Program, verify: bool) -> Model | Program:
    if isinstance(model, Program):
        return model
    source = to_source(model)
    return load(source, verify=verify) if _core.is_saved(source) else source


def _load(source: str | bytes, verify: bool, folder: str) -> Program:
    """`folder` is where the file is or was: weights that are kept apart are found from there."""
    native, device, optimize = _core.load(source, verify, folder)
    settings = {"device": device, "optimize": optimize, "verify": verify}
    return Program(native, folder, settings, is_saved=True)


def to_quantize(quantize: object) -> str:
    if quantize is None:
        return ""
    if isinstance(quantize, str) and quantize in ("int8", "int4"):
        return quantize
    raise InputError(f"quantize must be 'int8', 'int4' or None, not {quantize!r}")


def check_quantize(program: Program, quantize: object) -> None:
    if to_quantize(quantize) and quantize != program._options.get("quantize"):
        raise InputError("a Program is compiled already: give quantize to compile()")


def _to_target(path: object, argument: str) -> str:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"{argument} must be a path, not {type(path).__name__}")
    target = os.fsdecode(path)
    if not target or "\0" in target:
        raise InputError(f"{argument} must be a path, not {target!r}")
    return target


def to_source(model: object) -> str | bytes:
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    if not isinstance(model, str | os.PathLike):
        advice = "; pass model.SerializeToString()" if hasattr(model, "SerializeToString") else ""
        raise TypeError(f"a model is a path or bytes, not {type(model).__name__}{advice}")
    path = os.fsdecode(model)
    if "\0" in path:
        raise ModelError("the model's path holds a null character; pass a file's contents as bytes")
    return path


def to_shapes(shapes: Shapes) -> dict[str, list[int]]:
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
