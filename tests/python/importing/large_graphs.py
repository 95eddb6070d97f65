"""Graphs of about `count` nodes, in shapes that tempt a compiler to recurse or to take square time.

Each function gives the model, its feeds and its last output.
"""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

X = np.array([[[1, -2, 3, 4], [5, 6, -7, 8]]], np.float32)
_SYMBOLIC = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", 2, "length"])
_CONDITION = helper.make_tensor_value_info("c", TensorProto.BOOL, [])
_WEIGHTS = {
    "zero": np.array([0]),
    "one": np.array([1]),
    "two": np.array([2]),
    "end": np.array([2**62]),
    "pads": np.array([0, 0, 1, 0, 0, 0]),
    "flat": np.array([0, -1]),
    "folded": np.array([0, 2, -1]),
    "identity": np.eye(2, dtype=np.float32)[..., None],
    "unit": np.float32(1),
    "yes": np.array(True),
}


def _node(op_type, inputs, output, **attributes):
    return helper.make_node(op_type, inputs, [output], **attributes)


def _graph(nodes, inputs, outputs, weights=None):
    outputs = [helper.make_empty_tensor_value_info(name) for name in outputs]
    tensors = [numpy_helper.from_array(np.asarray(w), n) for n, w in (weights or {}).items()]
    return helper.make_graph(nodes, "large", inputs, outputs, tensors)


def _model(nodes, *, inputs=(), outputs=None, weights=None):
    outputs = outputs or nodes[-1].output
    graph = _graph(nodes, [_SYMBOLIC, *inputs], outputs, _WEIGHTS | (weights or {}))
    opsets = [helper.make_opsetid("", 21)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def _chain(count, *links, start="x"):
    """Repeats the links: each an operator, its further inputs and its attributes."""
    nodes = []
    for i in range(count - count % (2 * len(links))):
        op_type, inputs, attributes = links[i % len(links)]
        nodes.append(_node(op_type, [f"v{i - 1}" if i else start, *inputs], f"v{i}", **attributes))
    return nodes


_NEGATE = ("Neg", [], {})
_PAD = ("Pad", ["pads"], {})
_DROP_FIRST = ("Slice", ["one", "end", "two"], {})


def _identity(*links):
    return lambda count: (_model(_chain(count, *links)), {"x": X}, X)


def shrinking(count):
    links = [_DROP_FIRST, ("Slice", ["zero", "end", "two", "two"], {})]
    return _model(_chain(count, *links)), {"x": X}, X[..., :0]


def strided_convolutions(count):
    return _model(_chain(count, ("Conv", ["identity"], {"strides": [2]}))), {"x": X}, X[..., :1]


def reversed_order(count):
    nodes = _chain(count, _NEGATE)
    return _model(nodes[::-1], outputs=nodes[-1].output), {"x": X}, X


def constant_chain(count):
    nodes = _chain(count, _NEGATE, ("Transpose", [], {}), start="w")
    nodes.append(_node("Add", ["x", nodes[-1].output[0]], "y"))
    return _model(nodes, weights={"w": X}), {"x": X}, 2 * X


def constant_nodes(count):
    nodes = [_node("Constant", [], f"k{i}", value_float=float(i)) for i in range(count)]
    nodes.append(_node("Max", ["x", *(f"k{i}" for i in range(count))], "y"))
    return _model(nodes), {"x": X}, np.full_like(X, count - 1)


def _fan(count):
    """Distinct values that each equal x."""
    nodes = [_node("Neg", ["x"], "minus")]
    nodes += [_node("Max", ["minus", f"w{i}"], f"v{i}") for i in range(count)]
    weights = {f"w{i}": np.full(4, -10 - i, np.float32) for i in range(count)}
    return nodes, weights, [f"v{i}" for i in range(count)]


def huge_concat(count):
    nodes, weights, names = _fan(count)
    nodes.append(_node("Concat", names, "y", axis=0))
    return _model(nodes, weights=weights), {"x": -X}, np.tile(X, (count, 1, 1))


def huge_sum(count):
    nodes, weights, names = _fan(count)
    return _model([*nodes, _node("Sum", names, "y")], weights=weights), {"x": -X}, count * X


def many_outputs(count):
    nodes, weights, names = _fan(count)
    return _model(nodes, outputs=names, weights=weights), {"x": -X}, X


def many_inputs(count):
    names = [f"x{i}" for i in range(count)]
    inputs = [helper.make_tensor_value_info(n, TensorProto.FLOAT, [n, 2, None]) for n in names]
    model = _model([_node("Concat", names, "y", axis=0)], inputs=inputs)
    return model, dict.fromkeys(["x", *names], X), np.tile(X, (count, 1, 1))


def _if(source, output):
    branches = {
        name: _graph([_node(op_type, [source], output + name)], [], [output + name])
        for name, op_type in [("then_branch", "Identity"), ("else_branch", "Neg")]
    }
    return _node("If", ["c"], output, **branches)


def branches_between_slices(count):
    """The sizes grow ever more involved, and each region needs them."""
    nodes = []
    for i in range(count // 6):
        nodes += [
            _node("Pad", [f"v{i - 1}" if i else "x", "pads"], f"p{i}", mode="edge"),
            _node("Slice", [f"p{i}", "zero", "end", "two", "two"], f"s{i}"),
            _node("Slice", [f"s{i}", "zero", "two", "two"], f"t{i}"),
            _if(f"t{i}", f"v{i}"),
        ]
    return _model(nodes, inputs=[_CONDITION]), {"x": X, "c": np.array(True)}, X[..., :2]


def many_loops(count):
    nodes = []
    for i in range(count // 2):
        inputs = [helper.make_empty_tensor_value_info(f"{name}{i}") for name in ("i", "go", "a")]
        body = _graph([_node("Neg", [f"a{i}"], f"b{i}")], inputs, [f"go{i}", f"b{i}"])
        nodes.append(_node("Loop", ["two", "yes", f"v{i - 1}" if i else "x"], f"v{i}", body=body))
    return _model(nodes), {"x": X}, X


def deferred_again_and_again(count):
    """Each Squeeze has to see the sizes of a value that only the part before it can compute."""
    links = [("Compress", ["keep"], {"axis": 0}), ("Squeeze", [], {}), ("Unsqueeze", ["zero"], {})]
    keep = helper.make_tensor_value_info("keep", TensorProto.BOOL, [1])
    nodes = _chain(count, *links, *[_NEGATE] * 30)
    return _model(nodes, inputs=[keep]), {"x": X, "keep": np.array([True])}, X


def many_fed_axes(count):
    names = [f"axes{i}" for i in range(count)]
    inputs = [helper.make_tensor_value_info(name, TensorProto.INT64, [1]) for name in names]
    nodes = [
        _node("ReduceMax", [f"v{i - 1}" if i else "x", name], f"v{i}")
        for i, name in enumerate(names)
    ]
    return _model(nodes, inputs=inputs), {"x": X} | dict.fromkeys(names, np.array([0])), X


SHAPES = {
    "elementwise": _identity(_NEGATE, ("Mul", ["unit"], {})),
    "pads_and_slices": _identity(_PAD, _DROP_FIRST),
    "convolutions": _identity(("Conv", ["identity"], {}), _NEGATE),
    "transposes_and_reshapes": _identity(
        ("Transpose", [], {"perm": [0, 2, 1]}),
        ("Transpose", [], {"perm": [0, 2, 1]}),
        ("Reshape", ["flat"], {}),
        ("Reshape", ["folded"], {}),
    ),
    "transposed_elementwise": _identity(("Transpose", [], {}), _NEGATE),
} | {
    shape.__name__: shape
    for shape in (
        *(shrinking, strided_convolutions, reversed_order, constant_chain, constant_nodes),
        *(huge_concat, huge_sum, many_outputs, many_inputs, branches_between_slices, many_loops),
        *(deferred_again_and_again, many_fed_axes),
    )
}
