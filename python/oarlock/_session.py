"""Running a model."""

import os
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from oarlock import _core
from oarlock._errors import DeviceError, InputError
from oarlock._futures import Results, adapt_executor, start_run
from oarlock._placement import (
    Device,
    Placement,
    Rules,
    name_of,
    open_devices,
    open_placed,
    to_placement,
    to_rules,
)
from oarlock._profile import Profile
from oarlock._program import (
    Model,
    Program,
    Shapes,
    check_quantize,
    compile,
    load_if_saved,
    signature_text,
)
from oarlock._weights import WeightSource, is_partial, to_cache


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

    `model` is an ONNX or `.oar` file, its contents, or a `Program`. `device`, `place`, `strict`,
    `optimize`, `shapes` and `quantize` are as for `compile`. At most `threads` threads work on one
    run. They come from `pool`: a registered pool's name, or an `Executor` of this process.

    `weights` take the place of the model's own, by name: a path or the result of `weights.load`,
    which must have all that the model uses, or a dict of arrays, which needs only what the model
    lacks. `verify=False` skips the checksums of files.
    """

    __module__ = "oarlock"

    def __init__(
        self,
        model: Model | Program,
        *,
        device: Device = "cpu",
        place: Rules | None = None,
        strict: bool = False,
        optimize: bool = True,
        shapes: Shapes | None = None,
        quantize: str | None = None,
        threads: int | None = None,
        pool: str | Executor | None = None,
        weights: WeightSource | None = None,
        verify: bool = True,
    ) -> None:
        limit = 0 if threads is None else to_count("threads", threads)
        if isinstance(pool, Executor):
            native_pool: object
            native_pool, concurrency = adapt_executor(pool, limit)
        elif pool is None or isinstance(pool, str):
            native_pool, concurrency = pool, 0
        else:
            raise InputError(f"pool must be a name or a concurrent.futures.Executor, not {pool!r}")

        model = load_if_saved(model, verify)
        if not isinstance(model, Program):
            model = compile(
                model,
                device=device,
                place=place,
                strict=strict,
                optimize=optimize,
                shapes=shapes,
                quantize=quantize,
            )
        elif shapes or (not optimize and model._options["optimize"]):
            raise InputError("a Program is compiled already: give optimize and shapes to compile()")
        elif place and not model._is_saved and to_rules(place) != model._options.get("place"):
            raise InputError("a Program is placed already: give place to compile()")
        elif strict and (warning := model._native.warning()):
            raise DeviceError(warning)
        check_quantize(model, quantize)
        opened = open_devices(device, place) + model._open_devices
        if place and model._is_saved:
            opened += open_placed(model._native, place)
        named = name_of(device)
        device = model._options["device"] if named == "cpu" else named

        cache = None if weights is None else to_cache(weights, verify)._native
        super().__init__(
            model._native,
            named if model._is_saved else device,  # What a file says, its caller has not named.
            limit,
            native_pool,
            concurrency,
            cache,
            is_partial(weights),
            bool(verify),
            opened,
        )
        model._warn_once()
        self._program = model
        self._on_executor = isinstance(pool, Executor)
        # An executor belongs to this process, so a pickled copy uses the default pool.
        name = pool if isinstance(pool, str) else None
        self._options: dict[str, Any] = {"device": device, "threads": threads, "pool": name}
        self._options |= {"place": to_rules(place), "verify": verify}
        # Weights from files are pickled as their path, and the others as arrays.
        if isinstance(weights, str | os.PathLike):
            self._options["weights"] = os.path.abspath(weights)
        self._has_arrays = isinstance(weights, Mapping)
        self._updated: set[str] = set()

    @property
    def inputs(self) -> list[ValueInfo]:
        """The inputs that have no default. Those that have an initializer may be fed too."""
        return [to_value_info(*row) for row in self._inputs()]

    @property
    def outputs(self) -> list[ValueInfo]:
        """The outputs in the graph's order, then the values named in `keep`."""
        return [to_value_info(*row) for row in self._outputs()]

    @property
    def metadata(self) -> dict[str, str]:
        """The file's `metadata_props`, and its producer, version and the like."""
        return self._metadata()

    @property
    def placement(self) -> Placement:
        """Each node's device, and the copies between nodes.

        It takes in the parts of a model that are compiled only in a run, once they have been.
        """
        return to_placement(self._placement())

    def run_async(
        self,
        feeds: Mapping[str, Any],
        outputs: Iterable[str] | None = None,
        timeout: float | None = None,
        resident: Iterable[str] = (),
    ) -> Future[Results]:
        """As `run`, on the pool. Cancelling the future stops the run, even after it has begun.

        Feeds that do not fit raise at once. The arrays are not copied: leave them unchanged until
        the future is done.
        """
        return start_run(partial(self._start, feeds, outputs, timeout, resident), self._on_executor)

    def profile(
        self,
        feeds: Mapping[str, Any],
        *,
        runs: int = 1,
        timeout: float | None = None,
        resident: Iterable[str] = (),
    ) -> Profile:
        """Runs once to warm up, then `runs` times with every kernel timed."""
        return Profile(self._profile(feeds, to_count("runs", runs), timeout, resident))

    def update_weights(self, weights: WeightSource) -> None:
        """Replaces some weights of a session that was opened with `weights=`, while runs go on.

        A run sees all of the old or all of the new, and after an error nothing has changed. Arrays
        are copied. A constant that is baked into the code cannot be given another value.
        """
        changes = to_cache(weights, self._options["verify"])
        self._updated.update(changes)
        self._update_weights(changes._native)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._has_arrays:
            return partial(Session, **self._options, weights=self._weights(None)), (self._program,)
        updates = self._weights(self._updated) or None
        return partial(Session, **self._options), (self._program,), updates

    def __setstate__(self, updates: dict[str, Any]) -> None:
        self.update_weights(updates)

    def __repr__(self) -> str:
        signature = signature_text(self._inputs(), self._outputs())
        return f"<oarlock.Session {signature} on {self._options['device']}>"

    def _repr_html_(self) -> str:
        from oarlock._display import show_session

        return show_session(self, self._options["device"], self._program)


def to_value_info(
    name: str, dtype: np.dtype[Any] | None, shape: Iterable[int | str] | None, text: str
) -> ValueInfo:
    return ValueInfo(name, dtype, None if shape is None else _Shape(shape), text)


def to_count(argument: str, value: object) -> int:
    if isinstance(value, Integral) and 1 <= int(value) < 2**31:
        return int(value)
    raise InputError(f"{argument} must be a whole number from 1 up, not {value!r}")
