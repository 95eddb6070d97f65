"""Types and shapes as ONNX Runtime spells them."""

from collections.abc import Sequence
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from oarlock._session import ValueInfo

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Size: TypeAlias = int | str | None

# By ONNX's number: its name there, and that of numpy or ml_dtypes.
_TYPES = {
    1: ("float", "float32"),
    2: ("uint8", "uint8"),
    3: ("int8", "int8"),
    4: ("uint16", "uint16"),
    5: ("int16", "int16"),
    6: ("int32", "int32"),
    7: ("int64", "int64"),
    8: ("string", "object"),
    9: ("bool", "bool"),
    10: ("float16", "float16"),
    11: ("double", "float64"),
    12: ("uint32", "uint32"),
    13: ("uint64", "uint64"),
    16: ("bfloat16", "bfloat16"),
    17: ("float8e4m3fn", "float8_e4m3fn"),
    18: ("float8e4m3fnuz", "float8_e4m3fnuz"),
    19: ("float8e5m2", "float8_e5m2"),
    20: ("float8e5m2fnuz", "float8_e5m2fnuz"),
    21: ("uint4", "uint4"),
    22: ("int4", "int4"),
    23: ("float4e2m1", "float4_e2m1fn"),
    24: ("float8e8m0", "float8_e8m0fnu"),
    25: ("uint2", "uint2"),
    26: ("int2", "int2"),
    27: ("float6e2m3", "float6_e2m3fn"),
    28: ("float6e3m2", "float6_e3m2fn"),
}
_NUMBERS = {name: number for number, (_, name) in _TYPES.items()}
_FIRST_OF_ML_DTYPES = 16
# ONNX Runtime packs these, and Oarlock gives each element a byte.
_NARROWER_THAN_A_BYTE = {21, 22, 23, 25, 26, 27, 28}


@cache
def number_of(dtype: np.dtype[Any]) -> int:
    if dtype.name not in _NUMBERS:
        raise RuntimeError(f"Oarlock has no tensors of {dtype}")
    return _NUMBERS[dtype.name]


def dtype_of(element_type: Any) -> np.dtype[Any]:
    """From ONNX's number, or from anything that numpy takes for a type."""
    if not isinstance(element_type, int):
        dtype: np.dtype[Any] = np.dtype(element_type)
        number_of(dtype)
        return dtype
    if element_type not in _TYPES:
        raise RuntimeError(f"Oarlock has no tensors of ONNX's element type {element_type}")
    if element_type >= _FIRST_OF_ML_DTYPES:
        import ml_dtypes  # noqa: F401 (It teaches numpy these names.)
    return np.dtype(_TYPES[element_type][1])


def dtype_of_memory(element_type: Any) -> np.dtype[Any]:
    """As `dtype_of`, for memory that was laid out for ONNX Runtime."""
    dtype = dtype_of(element_type)
    if dtype.hasobject or number_of(dtype) in _NARROWER_THAN_A_BYTE:
        raise RuntimeError(f"raw memory cannot hold {type_text(dtype)}; give a numpy array instead")
    return dtype


def type_text(dtype: np.dtype[Any] | None) -> str:
    return f"tensor({'undefined' if dtype is None else _TYPES[number_of(dtype)][0]})"


class NodeArg:
    """An input, an output or an initializer."""

    __slots__ = ("_dtype", "_is_sequence", "_shape", "name", "type")

    def __init__(
        self,
        name: str,
        dtype: np.dtype[Any] | None,
        shape: Sequence[Size] | None,
        is_sequence: bool = False,
        is_optional: bool = False,
    ) -> None:
        self.name = name
        text = f"seq({type_text(dtype)})" if is_sequence else type_text(dtype)
        self.type = f"optional({text})" if is_optional else text
        self._dtype = dtype
        self._shape = None if is_sequence or shape is None else tuple(shape)
        self._is_sequence = is_sequence

    @property
    def shape(self) -> list[Size]:
        """Sizes, names of symbols, and None for a size without one. Empty for an unknown rank."""
        return list(self._shape or ())

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape})"


def describe(value: ValueInfo) -> NodeArg:
    shape = None if value.shape is None else [None if s == "?" else s for s in value.shape]
    is_sequence = value.type.removeprefix("optional<").startswith("sequence<")
    return NodeArg(value.name, value.dtype, shape, is_sequence, value.type.startswith("optional<"))
