"""Generated models that isolate one cost of an engine each."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from bench.engines import Arrays


@dataclass(frozen=True)
class Workload:
    model: bytes
    feeds: Arrays


def _floats(name: str, shape: Sequence[int] | None) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def assemble(
    nodes: list[NodeProto],
    feeds: Arrays,
    weights: Arrays,
    result_shape: Sequence[int] | None = None,
) -> Workload:
    """A model whose result is that of the last node, and has the one type that the feeds have."""
    (element,) = {helper.np_dtype_to_tensor_dtype(array.dtype) for array in feeds.values()}
    inputs = [helper.make_tensor_value_info(name, element, feeds[name].shape) for name in feeds]
    outputs = [helper.make_tensor_value_info(nodes[-1].output[0], element, result_shape)]
    initializers = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = helper.make_graph(nodes, "bench", inputs, outputs, initializers)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return Workload(model.SerializeToString(), feeds)


def _workload(nodes: list[NodeProto], shape: Sequence[int], weights: Arrays) -> Workload:
    """A model from `x` to `y`, which have the same shape."""
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    return assemble(nodes, {"x": x}, weights, shape)


def _matrix(rng: np.random.Generator, width: int) -> NDArray[np.float32]:
    return rng.normal(0, width**-0.5, (width, width)).astype(np.float32)


def one_node() -> Workload:
    return _workload([helper.make_node("Relu", ["x"], ["y"])], [4], {})


def tiny_loop(trips: int) -> Workload:
    body = helper.make_graph(
        [
            helper.make_node("Add", ["sum", "x"], ["next_sum"]),
            helper.make_node("Identity", ["go"], ["next_go"]),
        ],
        "body",
        [
            helper.make_tensor_value_info("trip", TensorProto.INT64, []),
            helper.make_tensor_value_info("go", TensorProto.BOOL, []),
            _floats("sum", [4]),
        ],
        [helper.make_tensor_value_info("next_go", TensorProto.BOOL, []), _floats("next_sum", [4])],
    )
    loop = helper.make_node("Loop", ["trips", "true", "x"], ["y"], body=body)
    return _workload([loop], [4], {"trips": np.array(trips, np.int64), "true": np.array(True)})


def branches(count: int, depth: int, rows: int, width: int) -> Workload:
    """Independent stacks of dense layers over one input, added together at the end."""
    rng = np.random.default_rng(1)
    nodes, weights, ends = [], {}, []
    for branch in range(count):
        value = "x"
        for layer in range(depth):
            name = f"{branch}.{layer}"
            weights[f"w{name}"] = _matrix(rng, width)
            nodes.append(helper.make_node("MatMul", [value, f"w{name}"], [f"product{name}"]))
            value = f"layer{name}"
            nodes.append(helper.make_node("Relu", [f"product{name}"], [value]))
        ends.append(value)
    return _workload([*nodes, helper.make_node("Sum", ends, ["y"])], [rows, width], weights)


def deep_chain(node_count: int) -> Workload:
    """Residual blocks with weights of their own, one after another: as deep as it is large."""
    rng, width = np.random.default_rng(1), 4
    nodes: list[NodeProto] = []
    weights: dict[str, NDArray[Any]] = {}
    value, blocks = "x", node_count // 5
    for block in range(blocks):
        weights[f"w{block}"] = _matrix(rng, width)
        weights[f"b{block}"] = rng.standard_normal(width, np.float32)
        result = "y" if block == blocks - 1 else f"block{block}"
        nodes += [
            helper.make_node("MatMul", [value, f"w{block}"], [f"product{block}"]),
            helper.make_node("Add", [f"product{block}", f"b{block}"], [f"biased{block}"]),
            helper.make_node("Tanh", [f"biased{block}"], [f"branch{block}"]),
            helper.make_node("Add", [f"branch{block}", value], [f"sum{block}"]),
            helper.make_node("Softmax", [f"sum{block}"], [result]),
        ]
        value = result
    return _workload(nodes, [2, width], weights)
