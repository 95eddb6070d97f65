"""What `oarlock.backend` offers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend.base import Backend, BackendRep, namedtupledict

from oarlock._errors import DeviceError, InputError
from oarlock._session import Session

# ONNX's test runner passes these along with the options that are meant for the back end.
_RUNNER_OPTIONS = ("rtol", "atol")


def _by_name(names: Sequence[str], inputs: Any) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    values = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(values) != len(names):
        raise InputError(f"expected {len(names)} inputs {list(names)}, but got {len(values)}")
    return dict(zip(names, values, strict=True))


def _declare(name: str, value: Any) -> onnx.ValueInfoProto:
    is_sequence = isinstance(value, list | tuple)
    if value is None or (is_sequence and not value):
        return helper.make_empty_tensor_value_info(name)
    array = np.asarray(value[0] if is_sequence else value)
    dtype = np.dtype(object) if array.dtype.kind in "UST" else array.dtype.newbyteorder("=")
    element = helper.np_dtype_to_tensor_dtype(dtype)
    if is_sequence:
        return helper.make_tensor_sequence_value_info(name, element, None)
    return helper.make_tensor_value_info(name, element, array.shape)


class _Prepared(BackendRep):
    def __init__(self, session: Session) -> None:
        self._session = session
        self._inputs = [value.name for value in session.inputs]
        self._outputs = [value.name for value in session.outputs]
        self._tuple = namedtupledict("Outputs", self._outputs)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes the inputs in order or by name. The outputs can be indexed in both ways."""
        results = self._session.run(_by_name(self._inputs, inputs), **kwargs)
        return self._tuple(*(results[name] for name in self._outputs))


class _Backend(Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.upper() in ("CPU", "CPU:0")

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: Any, device: str = "CPU", **kwargs: Any) -> _Prepared:
        """`model` is a `ModelProto` or anything that `Session` takes, as are the options."""
        if not cls.supports_device(device):
            raise DeviceError(f"unknown device {device!r}; this back end has 'CPU'")
        if isinstance(model, onnx.ModelProto):
            model = model.SerializeToString()
        options = {name: value for name, value in kwargs.items() if name not in _RUNNER_OPTIONS}
        return _Prepared(Session(model, **options))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs one node at `opset_version`, by default the newest. Output types are inferred."""
        feeds = _by_name([name for name in node.input if name], inputs)
        graph = helper.make_graph(
            [node],
            node.op_type,
            [_declare(name, value) for name, value in feeds.items()],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        newest = onnx.defs.onnx_opset_version() if node.domain in ("", "ai.onnx") else 1
        opset = helper.make_opsetid(node.domain, kwargs.pop("opset_version", newest))
        model = helper.make_model(graph, opset_imports=[opset])
        return cls.prepare(model, device, **kwargs).run(feeds)


is_compatible = _Backend.is_compatible
prepare = _Backend.prepare
run_model = _Backend.run_model
run_node = _Backend.run_node
supports_device = _Backend.supports_device
