"""`IOBinding`: inputs and outputs that stay bound from run to run."""

import glob
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import oarlock
from oarlock._feeds import explain_unknown
from oarlock.ort._options import RunOptions
from oarlock.ort._types import Array
from oarlock.ort._values import OrtValue, device_named, spell

if TYPE_CHECKING:
    from oarlock.ort._session import InferenceSession


class IOBinding:
    """For one run at a time. Memory that is bound by its address must outlive the binding."""

    def __init__(self, session: "InferenceSession") -> None:
        self._session = session
        self._inputs: dict[str, OrtValue] = {}
        # The value that receives each output, or the device on which a run makes a new one.
        self._targets: dict[str, OrtValue | str] = {}
        self._made: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self.bind_ortvalue_input(name, OrtValue(arr_on_cpu))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        device = device_named(device_type, device_id)
        self.bind_ortvalue_input(name, OrtValue._at(buffer_ptr, device, element_type, shape))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        if name not in self._session._feedable:
            raise RuntimeError(explain_unknown("input", name, self._session._feedable))
        self._inputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        device = device_named(device_type, device_id)
        if buffer_ptr is None:
            self._targets[name] = device
        elif element_type is None or shape is None:
            raise ValueError(f"the buffer for {name!r} needs an element_type and a shape")
        else:
            self._targets[name] = OrtValue._at(buffer_ptr, device, element_type, shape)
        self._made.pop(name, None)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._targets[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were bound."""
        return [
            self._made.get(name, OrtValue(None)) if isinstance(target, str) else target
            for name, target in self._targets.items()
        ]

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [value._copy_to_host() for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._targets.clear()
        self._made.clear()

    def synchronize_inputs(self) -> None:
        """Nothing to do: a run waits for its inputs."""

    def synchronize_outputs(self) -> None:
        """Nothing to do: a run ends when its outputs are written."""

    def _run(self, options: RunOptions | None) -> None:
        if not self._targets:
            raise RuntimeError("no output is bound; call bind_output first")
        try:
            results = self._session._execute(
                list(self._targets), self._inputs, options, self._resident()
            )
            for name, target in self._targets.items():
                if isinstance(target, str):
                    self._made[name] = OrtValue(_place(results[name], target))
                else:
                    _store(name, results[name], target)
        except (oarlock.Error, ValueError) as error:
            raise RuntimeError(str(error)) from None

    def _resident(self) -> list[str]:
        """On the CPU too, since a cache that is bound as the next input then grows in place."""

        def stays(target: OrtValue | str) -> bool:
            if isinstance(target, str):
                return target == self._session._device
            return target._device() != "cpu"

        names = [name for name, target in self._targets.items() if stays(target)]
        return ["*"] if len(names) == len(self._targets) else [glob.escape(name) for name in names]


def _place(result: Any, device: str) -> Any:
    if isinstance(result, list):
        return [_place(item, device) for item in result]
    where = result.device if isinstance(result, oarlock.Tensor) else "cpu"
    if result is None or where == device:
        return result
    return np.asarray(result) if device == "cpu" else oarlock.tensor(result, device)


def _store(name: str, result: Any, target: OrtValue) -> None:
    buffer = target._tensor()
    if not isinstance(result, np.ndarray | oarlock.Tensor):
        raise RuntimeError(f"the output {name!r} is not a tensor, so bind it without a buffer")
    if (result.dtype, result.shape) != (buffer.dtype, buffer.shape):
        raise RuntimeError(
            f"the output {name!r} is {spell(result)}, but its buffer is {spell(buffer)}"
        )
    target.update_inplace(OrtValue(result))
