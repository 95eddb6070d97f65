"""Running a model."""

from collections.abc import Iterable, Mapping
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from oarlock import _core
from oarlock._errors import InputError
from oarlock._futures import Results, adapt_executor, start_run
from oarlock._profile import Profile
from oarlock._program import Model, Program, Shapes, compile


class _Shape(tuple[int | str, ...]):
    """Equals a tuple of the same sizes, as numpy's shapes are, or a list, as ONNX Runtime's are."""

    __slots__ = ()
    __hash__ = tuple.__hash__

    def __eq__(self, other: object) -> bool:
        return super().__eq__(tuple(other) if isinstance(other, list) else other)

    def __ne__(self, other: object) -> bool:
        return not self == other


@dataclass(frozen=True)
class ValueInfo:
    """An input or output. Of a sequence, `dtype` and `shape` describe the items."""

    name: str
    dtype: np.dtype[Any] | None
    """None if it is not known before a run. Strings are `object`."""
    shape: tuple[int | str, ...] | None
    """Sizes, the names of symbols, and "?" for a size without one. None if the rank is unknown."""
    type: str
    """For people: "float32[batch, 3]", "optional<sequence<int64[?]>>"."""


class Session(_core.Session):
    """A model that is ready to run, from any number of threads at once. Picklable.

    `model` is a path, the contents of an ONNX file, or a `Program`. `device`, `strict`, `optimize`
    and `shapes` are as for `compile`. At most `threads` threads work on one run. They come from
    `pool`: a registered pool's name, or an `Executor` of this process.
    """

    __module__ = "oarlock"

    def __init__(
        self,
        model: Model | Program,
        *,
        device: str = "cpu",
        strict: bool = False,
        optimize: bool = True,
        shapes: Shapes | None = None,
        threads: int | None = None,
        pool: str | Executor | None = None,
    ) -> None:
        limit = 0 if threads is None else _to_count("threads", threads)
        if isinstance(pool, Executor):
            native_pool: object
            native_pool, concurrency = adapt_executor(pool, limit)
        elif pool is None or isinstance(pool, str):
            native_pool, concurrency = pool, 0
        else:
            raise InputError(f"pool must be a name or a concurrent.futures.Executor, not {pool!r}")

        if not isinstance(model, Program):
            model = compile(model, device=device, strict=strict, optimize=optimize, shapes=shapes)
        elif shapes or (not optimize and model._options["optimize"]):
            raise InputError("a Program is compiled already: give optimize and shapes to compile()")
        elif device == "cpu":
            device = model._options["device"]

        super().__init__(model._native, device, limit, native_pool, concurrency)
        self._program = model
        self._on_executor = isinstance(pool, Executor)
        # An executor belongs to this process, so a pickled copy uses the default pool.
        name = pool if isinstance(pool, str) else None
        self._options: dict[str, Any] = {"device": device, "threads": threads, "pool": name}

    @property
    def inputs(self) -> list[ValueInfo]:
        """The inputs that have no default. Those that have an initializer may be fed too."""
        return [_describe(*row) for row in self._program._native.inputs()]

    @property
    def outputs(self) -> list[ValueInfo]:
        """The outputs in the graph's order, then the values named in `keep`."""
        return [_describe(*row) for row in self._program._native.outputs()]

    @property
    def metadata(self) -> dict[str, str]:
        """The file's `metadata_props`, and its producer, version and the like."""
        return self._program._native.metadata()

    def run_async(
        self,
        feeds: Mapping[str, Any],
        outputs: Iterable[str] | None = None,
        timeout: float | None = None,
    ) -> Future[Results]:
        """As `run`, on the pool. Cancelling the future stops the run, even after it has begun.

        Feeds that do not fit raise at once. The arrays are not copied: leave them unchanged until
        the future is done.
        """
        return start_run(partial(self._start, feeds, outputs, timeout), self._on_executor)

    def profile(
        self, feeds: Mapping[str, Any], *, runs: int = 1, timeout: float | None = None
    ) -> Profile:
        """Runs once to warm up, then `runs` times with every kernel timed."""
        return Profile(self._profile(feeds, _to_count("runs", runs), timeout))

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Session, **self._options), (self._program,)

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{value.name}: {value.type}" for value in values)
            for values in (self.inputs, self.outputs)
        )
        return f"<oarlock.Session ({inputs}) -> ({outputs}) on {self._options['device']}>"


def _describe(
    name: str, dtype: np.dtype[Any] | None, shape: Iterable[int | str] | None, text: str
) -> ValueInfo:
    return ValueInfo(name, dtype, None if shape is None else _Shape(shape), text)


def _to_count(argument: str, value: object) -> int:
    if isinstance(value, Integral) and 1 <= int(value) < 2**31:
        return int(value)
    raise InputError(f"{argument} must be a whole number from 1 up, not {value!r}")
