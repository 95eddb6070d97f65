"""Between the columns of a table and a model's feeds and results."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from oarlock._errors import InputError
from oarlock._feeds import explain_unknown
from oarlock._session import ValueInfo

Columns = Mapping[str, Any]


def to_feeds(
    batch: Columns, inputs: Iterable[ValueInfo], columns: Mapping[str, str]
) -> dict[str, Any]:
    """`columns` gives the column of each input that is not fed from the one of its own name."""
    feeds = {}
    for value in inputs:
        column = columns.get(value.name, value.name)
        if column in batch:
            feeds[value.name] = _to_feed(np.asarray(batch[column]), column, value)
        elif value.name in columns or not value.type.startswith("optional"):
            raise InputError(
                f"the input {value.name!r} {_explain_absent(column, batch)}; "
                f"name another with inputs={{{value.name!r}: COLUMN}}"
            )
    return feeds


def to_columns(results: Columns, columns: Mapping[str, str], rows: int) -> dict[str, Any]:
    """`columns` gives the column of each output."""
    for name in columns:
        if np.shape(results[name])[:1] != (rows,):
            raise InputError(
                f"the output {name!r} has the shape {list(np.shape(results[name]))}, which is not "
                f"one row for each of the batch's {rows}; leave it out with outputs="
            )
    return {column: results[name] for name, column in columns.items()}


def select(batch: Columns, names: Collection[str]) -> dict[str, Any]:
    for name in names:
        if name not in batch:
            raise InputError(f"keep= {_explain_absent(name, batch)}")
    return {name: batch[name] for name in names}


def check_names(role: str, names: Iterable[str], values: Iterable[ValueInfo]) -> None:
    known = [value.name for value in values]
    for name in names:
        if name not in known:
            raise InputError(explain_unknown(role, name, known))


def _explain_absent(column: str, batch: Columns) -> str:
    return f"needs a column {column!r}, but there are only {', '.join(map(repr, batch))}"


def _to_feed(array: np.ndarray[Any, Any], column: str, value: ValueInfo) -> np.ndarray[Any, Any]:
    # A column of lists arrives as an array of arrays.
    while array.dtype.hasobject and array.size and isinstance(array.flat[0], np.ndarray | list):
        try:
            array = np.stack(list(array.flat)).reshape(*array.shape, *np.shape(array.flat[0]))
        except ValueError:
            raise InputError(
                f"the rows of the column {column!r} differ in shape; pad them in preprocess()"
            ) from None
    wanted = value.dtype
    if wanted is None or wanted == array.dtype or wanted.hasobject:
        return array
    # A table's own types are usually the widest, so floats may round; integers must be exact.
    if array.dtype.kind in "biuf":
        with np.errstate(invalid="ignore"):
            converted = array.astype(wanted)
        if wanted.kind not in "biu" or np.array_equal(converted, array):
            return converted
    raise InputError(
        f"the column {column!r} has {array.dtype} values that the input {value.name!r} "
        f"({value.type}) cannot hold"
    )
