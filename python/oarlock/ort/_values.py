"""`OrtValue`: an array on the host, a tensor on a device, a sequence, or nothing."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import oarlock
from oarlock import _core
from oarlock.ort._enums import OrtAllocatorType, OrtMemType
from oarlock.ort._types import Array, dtype_of, dtype_of_memory, number_of, type_text

_HOST_DLPACK_DEVICE = (1, 0)


@dataclass(frozen=True)
class OrtMemoryInfo:
    name: str
    allocator_type: OrtAllocatorType
    device_id: int
    mem_type: OrtMemType


def device_named(device_type: str, device_id: int | None) -> str:
    kind = device_type.lower()
    if kind == "cpu":
        return kind
    if kind not in ("cuda", "gpu", "opencl"):
        raise RuntimeError(f"a device's type is 'cpu', 'cuda' or 'opencl', not {device_type!r}")
    return f"{'cuda' if kind == 'gpu' else kind}:{device_id or 0}"


class OrtValue:
    """Made by its class methods, and by runs. A value on the host shares its array's memory."""

    def __init__(self, contents: Any) -> None:
        # An array, a Tensor, a list of either, or None.
        self._contents = contents
        # Set once the caller knows where on a device it is. From then on it never moves.
        self._address: int | None = None

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        if not isinstance(numpy_obj, np.ndarray) or numpy_obj.dtype.kind in "OUST":
            raise RuntimeError("an OrtValue is made from a numpy array of numbers")
        dtype = dtype_of(numpy_obj.dtype.newbyteorder("="))
        array = np.asarray(numpy_obj, dtype, order="C")
        return cls(_move(array, device_named(device_type, device_id)))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(
        cls, data: Array, /, onnx_element_type: int
    ) -> "OrtValue":
        """Takes the array's bits as those of a type that numpy lacks."""
        dtype = dtype_of_memory(onnx_element_type)
        if dtype.itemsize != data.itemsize:
            raise RuntimeError(f"the elements of {data.dtype} and of {dtype} differ in size")
        return cls(np.asarray(data, order="C").view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: OrtMemoryInfo | None = None,
    ) -> "OrtValue":
        if memory_info is not None:
            device_type = "cuda" if memory_info.name == "Cuda" else "cpu"
            device_id = memory_info.device_id
        zeros = np.zeros(tuple(shape), dtype_of(element_type))
        return cls.ortvalue_from_numpy(zeros, device_type, device_id)

    @classmethod
    def from_dlpack(cls, data: Any, /) -> "OrtValue":
        """From an object that has `__dlpack__`, or from a capsule of host memory."""
        if not hasattr(data, "__dlpack__"):
            data = _HostCapsule(data)
        kind, index = data.__dlpack_device__()
        if kind == _HOST_DLPACK_DEVICE[0]:
            return cls.ortvalue_from_numpy(np.from_dlpack(data))
        value = cls(oarlock.tensor(data, f"cuda:{index}", copy=False))
        value._address = _core.address_of(value._contents)
        return value

    @classmethod
    def _at(cls, address: int, device: str, element_type: Any, shape: Sequence[int]) -> "OrtValue":
        """The caller's own memory, which must outlive the value."""
        dtype, sizes = dtype_of_memory(element_type), [operator.index(size) for size in shape]
        if any(size < 0 for size in sizes):
            raise RuntimeError(f"a buffer cannot have the shape {sizes}")
        if (count := math.prod(sizes)) == 0:
            return cls(_move(np.empty(sizes, dtype), device))
        if not address:
            raise RuntimeError(f"a buffer of the shape {sizes} cannot be at the null pointer")
        if device == "cpu":
            return cls(
                np.asarray(_HostMemory(address, count * dtype.itemsize)).view(dtype).reshape(sizes)
            )
        try:
            value = cls(_core.tensor_at(address, dtype.name, sizes, device))
        except oarlock.DeviceError as error:
            raise RuntimeError(str(error)) from None
        value._address = address
        return value

    def has_value(self) -> bool:
        return self._contents is not None

    def is_tensor(self) -> bool:
        return isinstance(self._contents, np.ndarray | oarlock.Tensor)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._contents, list)

    def is_sparse_tensor(self) -> bool:
        return False

    def shape(self) -> list[int]:
        return list(self._tensor().shape)

    def element_type(self) -> int:
        return number_of(self._tensor().dtype)

    def data_type(self) -> str:
        if self.is_tensor_sequence():
            return f"seq({type_text(self._contents[0].dtype if self._contents else None)})"
        return type_text(self._tensor().dtype)

    def tensor_size_in_bytes(self) -> int:
        return math.prod(self.shape()) * self._tensor().dtype.itemsize

    def device_name(self) -> str:
        return self._device().partition(":")[0]

    def numpy(self) -> Array:
        """On the host, a view of the value; from a device, a copy."""
        tensor = self._tensor()
        if isinstance(tensor, np.ndarray):
            return tensor.view()
        array = self._feed().numpy()
        if tensor.device == "cpu":
            # A Tensor cannot change, and whoever has the array may write to it.
            self._contents = array
        return np.asarray(array).view()

    def data_ptr(self) -> int:
        if self._device() == "cpu":
            return self.numpy().ctypes.data
        if self._address is None:
            # A result may share memory with weights or other results, so the caller gets a copy's.
            own = _move(self.numpy(), self._device())
            try:
                self._contents, self._address = own, _core.address_of(own)
            except oarlock.DeviceError as error:
                raise RuntimeError(str(error)) from None
        return self._address

    def update_inplace(self, data: "Array | OrtValue") -> None:
        source = data._feed() if isinstance(data, OrtValue) else data
        if not isinstance(source, np.ndarray | oarlock.Tensor):
            raise TypeError(f"data must be a numpy array or an OrtValue, not {type(data).__name__}")
        tensor = self._tensor()
        if source.dtype != tensor.dtype or math.prod(source.shape) != math.prod(tensor.shape):
            raise RuntimeError(f"{spell(source)} does not fit an OrtValue of {spell(tensor)}")
        if self._address is not None:
            _core.overwrite(self._feed(), np.asarray(source).tobytes())
        elif self._device() == "cpu":
            self.numpy()[...] = np.asarray(source).reshape(tensor.shape)
        else:
            fitted = source if source.shape == tensor.shape else np.reshape(source, tensor.shape)
            self._contents = _move(fitted, self._device())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return (self.numpy() if self._device() == "cpu" else self._feed()).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._tensor().__dlpack_device__()

    def _tensor(self) -> Array | oarlock.Tensor:
        if not isinstance(self._contents, np.ndarray | oarlock.Tensor):
            raise RuntimeError("this OrtValue holds no tensor")
        return self._contents

    def _device(self) -> str:
        return self._contents.device if isinstance(self._contents, oarlock.Tensor) else "cpu"

    def _feed(self) -> Any:
        if self._address is None:
            return self._contents
        # Borrowing anew waits for whatever the caller has begun to write there.
        tensor = self._contents
        return _core.tensor_at(self._address, tensor.dtype.name, list(tensor.shape), tensor.device)

    def _copy_to_host(self) -> Any:
        contents = self._feed()
        if isinstance(contents, list):
            return [np.array(item) for item in contents]
        return None if contents is None else np.array(contents)


def spell(tensor: Array | oarlock.Tensor) -> str:
    return f"{tensor.dtype}{list(tensor.shape)}"


def _move(source: Array | oarlock.Tensor, device: str) -> Any:
    if device == "cpu":
        return np.asarray(source)
    try:
        return oarlock.tensor(source, device)
    except oarlock.DeviceError as error:
        raise RuntimeError(str(error)) from None


class _HostMemory:
    def __init__(self, address: int, size: int) -> None:
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (size,),
            "data": (operator.index(address), False),
        }


@dataclass(frozen=True)
class _HostCapsule:
    capsule: object

    def __dlpack__(self, **options: object) -> object:
        return self.capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return _HOST_DLPACK_DEVICE
