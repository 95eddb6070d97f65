"""Small ONNX models for tests, as bytes."""

import numpy as np
from onnx import helper, numpy_helper, parser

OPSET = 21


def parse(graph, *, opset=OPSET, weights=None, metadata=None):
    """From ONNX's text form: `(float[n] x) => (float[n] y) { y = Relu(x) }`.

    `weights` maps names to the arrays that become initializers.
    """
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "custom": 1]>'
    model = parser.parse_model(f"{header} test {graph}")
    model.graph.initializer.extend(_initializers(weights))
    helper.set_model_props(model, metadata or {})
    return model.SerializeToString()


def declare(name, example):
    """A graph input of the type and shape of an array."""
    element = helper.np_dtype_to_tensor_dtype(example.dtype)
    return helper.make_tensor_value_info(name, element, example.shape)


def build(nodes, inputs, outputs, *, opset=OPSET, weights=None):
    """`inputs` maps names to example arrays. `outputs` are names, whose types are left open."""
    graph = helper.make_graph(
        nodes,
        "test",
        [declare(name, example) for name, example in inputs.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        _initializers(weights),
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def one_node(op_type, inputs, outputs=("y",), *, opset=OPSET, domain=None, **attributes):
    """A model of one node that takes all of `inputs`, in order."""
    node = helper.make_node(op_type, list(inputs), list(outputs), domain=domain, **attributes)
    return build([node], inputs, outputs, opset=opset)


def random(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def _initializers(weights):
    return [numpy_helper.from_array(np.asarray(w), name) for name, w in (weights or {}).items()]


RELU = parse("(float[n] x) => (float[n] y) { y = Relu(x) }")
TWO_OUTPUTS = parse("(float[n] x) => (float[n] a, float[n] b) { a = Relu(x) b = Neg(x) }")

# Adds 1 to x, `trips` times. With FOREVER trips it has to be stopped.
COUNTER = parse("""(int64 trips, float[1] x) => (float[1] y) {
    y = Loop(trips, "", x) <body = body(int64 i, bool go, float[1] a) => (bool on, float[1] b) {
        one = Constant<value = float[1] {1}>()
        on = Identity(go)
        b = Add(a, one)
    }>
}""")
FOREVER = 2**62


def counter_feeds(trips):
    return {"trips": np.array(trips, np.int64), "x": np.zeros(1, np.float32)}


MLP_WEIGHTS = {"w1": random(64, 256, seed=1) / 8, "w2": random(256, 32, seed=2) / 16}
MLP = parse(
    """(float[batch, 64] x) => (float[batch, 32] y) {
        [first] product = MatMul(x, w1)
        [activation] hidden = Relu(product)
        [second] y = MatMul(hidden, w2)
    }""",
    weights=MLP_WEIGHTS,
)


def mlp(x):
    """What MLP computes."""
    return np.maximum(x.astype(np.float64) @ MLP_WEIGHTS["w1"], 0) @ MLP_WEIGHTS["w2"]
