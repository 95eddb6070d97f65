"""Models whose initializers are in other files, or in the caller's memory."""

import os
import tempfile
from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from oarlock.ort._errors import Fail
from oarlock.ort._header import GRAPH_INITIALIZER, MODEL_GRAPH, TENSOR_NAME, Header
from oarlock.ort._types import Array, dtype_of_memory
from oarlock.ort._values import spell
from oarlock.ort._wire import Bytes, Message, encode, fields, map_file

_DIMS, _TYPE, _RAW_DATA, _EXTERNAL_DATA, _DATA_LOCATION = 1, 2, 9, 13, 14
_LARGEST_MESSAGE = 2**32 - 1

_Pieces: TypeAlias = list[Bytes]


def inline(
    header: Header, arrays: Mapping[str, Array], files: Mapping[str, memoryview], folder: str | None
) -> bytes:
    """The model with the external initializers of its main graph inside it.

    Each comes from `arrays` by its name, or else from `files` or `folder` by its location.
    """
    known = {each.text(TENSOR_NAME) for each in header.initializers() if _is_external(each)}
    for name in arrays.keys() - known:
        raise Fail(f"the model has no external initializer {name!r}; try add_initializer")
    opened = dict(files)

    def contents_of(tensor: Message) -> Bytes:
        name, place = tensor.text(TENSOR_NAME), tensor.table(_EXTERNAL_DATA)
        if name in arrays:
            return _raw_data(name, tensor, arrays[name])
        location = _location_of(tensor)
        try:
            if location not in opened:
                opened[location] = map_file(_inside(folder, location))
            rest = opened[location][int(place.get("offset", 0)) :]
            return rest[: int(place["length"])] if "length" in place else rest
        except (OSError, ValueError) as error:
            raise Fail(f"cannot read the initializer {name!r} from {location!r}: {error}") from None

    def inline_tensor(message: memoryview) -> _Pieces:
        tensor = Message(message)
        if not _is_external(tensor):
            return [message]
        kept = [field for field in fields(message) if field[0] < _EXTERNAL_DATA]
        pieces = [piece for field in kept for piece in encode(*field)]
        return pieces + encode(_RAW_DATA, contents_of(tensor))

    def rewrite(message: memoryview, path: tuple[int, ...]) -> _Pieces:
        if not path:
            return inline_tensor(message)
        pieces: _Pieces = []
        for number, value in fields(message):
            if number == path[0] and isinstance(value, memoryview):
                pieces += encode(number, rewrite(value, path[1:]))
            else:
                pieces += encode(number, value)
        return pieces

    pieces = rewrite(header.contents, (MODEL_GRAPH, GRAPH_INITIALIZER))
    if sum(map(len, pieces)) > _LARGEST_MESSAGE:
        raise Fail("external initializers of over 4 GB must be in files beside the model")
    return b"".join(pieces)


def save_copy(header: Header, folder: str | None, target: str) -> None:
    """Writes the model as it is, and puts its external data beside it."""
    destination = os.path.dirname(os.path.abspath(target))
    if folder is not None and not os.path.samefile(folder, destination):
        for location in {
            _location_of(each) for each in header.initializers() if _is_external(each)
        }:
            copy = _inside(destination, location)
            os.makedirs(os.path.dirname(copy), exist_ok=True)
            _replace(copy, map_file(os.path.join(folder, location)))
    _replace(target, header.contents)


def _is_external(tensor: Message) -> bool:
    return tensor.integer(_DATA_LOCATION) == 1


def _location_of(tensor: Message) -> str:
    return os.path.normpath(tensor.table(_EXTERNAL_DATA).get("location", ""))


def _inside(folder: str | None, location: str) -> str:
    if folder is None:
        raise ValueError("the options do not give that file, and the model has no folder")
    root = os.path.realpath(folder)
    path = os.path.realpath(os.path.join(root, location))
    if os.path.commonpath([root, path]) != root:
        raise ValueError(f"{location!r} leads out of {folder!r}")
    return path


def _raw_data(name: str, tensor: Message, array: Array) -> memoryview:
    dtype, shape = dtype_of_memory(tensor.integer(_TYPE)), tensor.integers(_DIMS)
    if (array.dtype, list(array.shape)) != (dtype, shape):
        raise Fail(
            f"the initializer {name!r} is {dtype}{shape}, but {spell(array)} is given for it"
        )
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _replace(path: str, contents: Bytes) -> None:
    """In one step, because a session may have the old file mapped."""
    with tempfile.TemporaryDirectory(dir=os.path.dirname(path) or ".", prefix=".") as scratch:
        with open(os.path.join(scratch, "new"), "wb") as file:
            file.write(contents)
        os.replace(file.name, path)
