"""What `oarlock.weights` offers, and weights as a session takes them."""

import json
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from oarlock import _core
from oarlock._errors import InputError

_Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
_Path: TypeAlias = str | os.PathLike[str]
WeightSource: TypeAlias = _Path | Mapping[str, Any]

_ENCODINGS = ("raw", "f32-to-bf16")


class Cache(Mapping[str, _Array]):
    """Read-only arrays by name, each read from its file when it is asked for. Thread-safe.

    Changing it changes neither the files nor the sessions that have been opened with it, and arrays
    that it has given stay valid.
    """

    __module__ = "oarlock.weights"

    def __init__(self, arrays: Mapping[str, Any] | None = None) -> None:
        self._native = _core.WeightCache()
        for name, array in ({} if arrays is None else arrays).items():
            self.update(name, array)

    def __getitem__(self, name: str) -> _Array:
        array = self._native.get(name) if isinstance(name, str) else None
        if array is None:
            raise KeyError(name)
        return array

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._native.has(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._native.names())

    def __len__(self) -> int:
        return self._native.size()

    def __reduce__(self) -> tuple[Any, ...]:
        return Cache, (dict(self),)

    def __repr__(self) -> str:
        return f"<oarlock.weights.Cache of {len(self)} tensors>"

    @property
    def metadata(self) -> Any:
        """What the manifest, or the header of a safetensors file, has under that name."""
        return json.loads(self._native.metadata())

    def update(self, name: str, array: Any, override: bool = False) -> None:
        """Keeps a copy of an array. Without `override`, a name that is taken is an error."""
        self._native.update(_to_name(name), _to_array(name, array), bool(override))

    def remove(self, name: str) -> None:
        """Forgets a name, if it is there."""
        self._native.remove(_to_name(name))

    def clear(self) -> None:
        self._native.clear()

    def select(self, *names: str) -> list[_Array]:
        """The arrays of these names, in this order."""
        return self._native.select(tuple(map(_to_name, names)))

    def select_numbered(self, prefix: str, count: int | None = None) -> list[_Array]:
        """`prefix_0`, `prefix_1` and so on: `count` of them, or all up to the first gap."""
        return self._native.select_numbered(_to_name(prefix), -1 if count is None else count)


def load(folder: _Path, *, verify: bool = True) -> Cache:
    """Opens a cache's folder or manifest, a safetensors file, or an index of such files.

    Nothing is read yet. With `verify`, a shard's checksum is compared when one of its tensors is
    first asked for.
    """
    cache = Cache()
    cache._native.load(_to_path(folder), bool(verify))
    return cache


def save(
    arrays: Mapping[str, Any] | Iterable[tuple[str, Any]],
    folder: _Path,
    shard_mb: float = 32,
    encoding: str = "raw",
    *,
    metadata: Any = None,
) -> None:
    """Writes a cache in place of the folder's, which stays whole if this fails or is killed.

    `arrays` may be a generator of (name, array): one is held at a time. No shard is larger than
    `shard_mb` MiB unless a single array is. The encoding "f32-to-bf16" rounds float32 to 16 bits.
    `metadata` is anything that JSON can hold.
    """
    if encoding not in _ENCODINGS:
        raise InputError(f"encoding must be 'raw' or 'f32-to-bf16', not {encoding!r}")
    if not (isinstance(shard_mb, Real) and 0 < float(shard_mb) < 2**40):
        raise InputError(f"shard_mb must be a positive number, not {shard_mb!r}")
    if not isinstance(arrays, Iterable) or isinstance(arrays, str | bytes | np.ndarray):
        raise InputError(f"arrays must be a dict from names to arrays, not {type(arrays).__name__}")
    try:
        text = json.dumps({} if metadata is None else metadata, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"metadata must be something that JSON can hold: {error}") from None

    shard_bytes = math.ceil(shard_mb * 2**20)
    # Other mappings may read an array each time that they are asked for it.
    held = arrays.values() if isinstance(arrays, dict) else ()
    total = sum(array.nbytes for array in held if isinstance(array, np.ndarray))
    writer = _core.CacheWriter(_to_path(folder), shard_bytes, encoding != "raw", text, total)
    try:
        if isinstance(arrays, Cache):
            for name in arrays:
                writer.add_from(name, arrays._native)
        else:
            for entry in arrays.items() if isinstance(arrays, Mapping) else arrays:
                if not isinstance(entry, tuple | list) or len(entry) != 2:
                    raise InputError(f"expected (name, array), not {type(entry).__name__}")
                writer.add(_to_name(entry[0]), _to_array(*entry))
        writer.commit()
    finally:
        writer.close()


def to_cache(source: WeightSource, verify: bool = True) -> Cache:
    """Whatever a session takes as weights."""
    if isinstance(source, Cache):
        return source
    if isinstance(source, Mapping):
        return Cache(source)
    if isinstance(source, str | os.PathLike):
        return load(source, verify=verify)
    raise InputError(
        f"weights must be a path or a dict from names to arrays, not {type(source).__name__}"
    )


def is_partial(source: WeightSource | None) -> bool:
    """A dict needs only what the model lacks, while files must have all that it uses."""
    return isinstance(source, Mapping) and not isinstance(source, Cache)


def _to_path(path: _Path) -> bytes:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"expected the path of a folder, not {type(path).__name__}")
    encoded = os.fsencode(path)
    if not encoded or b"\0" in encoded:
        raise InputError(f"{path!r} is not a valid path")
    return encoded


def _to_name(name: object) -> str:
    if isinstance(name, str):
        return name
    raise InputError(f"the name of a weight must be a string, not {name!r}")


def _to_array(name: str, array: object) -> object:
    if isinstance(array, np.ndarray | np.generic) or hasattr(array, "__dlpack__"):
        return array
    raise InputError(
        f"the weight {name!r} must be a numpy array or DLPack object, not {type(array).__name__}"
    )
