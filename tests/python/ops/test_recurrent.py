"""RNN, GRU, LSTM, and the layers of linear-time models, beyond what the node tests cover."""

import numpy as np
import pytest

from single_node import Node, integers, normal

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
CELLS = [("RNN", {}), ("GRU", {}), ("GRU", {"linear_before_reset": 1}), ("LSTM", {})]


def layer(op, steps=5, batch=3, units=7, lengths=None, peepholes=False, dtype="f4", **options):
    directions = 2 if options.get("direction") == "bidirectional" else 1
    width = GATES[op] * units
    batch_first = options.get("layout")
    state = (batch, directions, units) if batch_first else (directions, batch, units)
    inputs = [
        normal(*((batch, steps) if batch_first else (steps, batch)), 6, dtype=dtype),
        normal(directions, width, 6, seed=1, dtype=dtype) / 2,
        normal(directions, width, units, seed=2, dtype=dtype) / units**0.5,
        normal(directions, 2 * width, seed=3, dtype=dtype) / 2,
        None if lengths is None else np.array(lengths, np.int32),
        normal(*state, seed=4, dtype=dtype),
    ]
    if op == "LSTM":
        inputs.append(normal(*state, seed=5, dtype=dtype))
    if peepholes:
        inputs.append(normal(directions, 3 * units, seed=6, dtype=dtype))
    outputs = 3 if op == "LSTM" else 2
    return Node(op, *inputs, outputs=outputs, hidden_size=units, opset=14, **options)


@pytest.mark.parametrize(("op", "options"), CELLS)
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("lengths", [None, [5, 2, 0]])
def test_directions_and_lengths(op, options, direction, lengths):
    layer(op, direction=direction, lengths=lengths, **options).matches_onnxruntime(1e-5)


@pytest.mark.parametrize(("op", "options"), CELLS[2:])
@pytest.mark.parametrize(("batch", "units"), [(1, 250), (9, 210), (61, 70)])
@pytest.mark.parametrize("direction", ["reverse", "bidirectional"])
def test_sizes_that_threads_share(op, options, batch, units, direction):
    lengths = integers(3, 5, batch)
    layer(op, 4, batch, units, lengths, direction=direction, **options).matches_onnxruntime(1e-5)


@pytest.mark.parametrize(("op", "options"), CELLS)
def test_batch_first_in_other_types(op, options):
    options = options | {"layout": 1, "direction": "bidirectional"}
    layer(op, dtype="f8", **options).matches_reference(1e-12)
    layer(op, dtype="f2", **options).matches_reference(1e-2)


@pytest.mark.parametrize(
    "options",
    [
        {"peepholes": True},
        {"clip": 0.4},
        {"input_forget": 1},
        {
            "activations": ["HardSigmoid", "LeakyRelu", "Softsign", "Sigmoid", "ScaledTanh", "Elu"],
            "activation_alpha": [0.3, 0.1, 0.9, 0.7],
            "activation_beta": [0.4, 1.2],
        },
    ],
)
def test_unusual_lstm_cells(options):
    layer("LSTM", direction="bidirectional", lengths=[5, 1, 3], **options).matches_onnxruntime(1e-5)


def test_other_unusual_cells():
    layer("GRU", clip=0.5, activations=["Sigmoid", "Softsign"]).matches_onnxruntime(1e-5)
    layer("RNN", clip=2.0, activations=["Relu"]).matches_onnxruntime(1e-5)


@pytest.mark.parametrize(("op", "options"), CELLS)
def test_no_steps_keep_the_state(op, options):
    node = layer(op, steps=0, **options)
    node.gives(normal(0, 1, 3, 7), *list(node.arrays.values())[4:])


@pytest.mark.parametrize("op", GATES)
def test_bad_lengths(op):
    layer(op, lengths=[5, 6, 1]).fails("sequence length")
    layer(op, lengths=[5, -1, 1]).fails("sequence length")
    layer(op, lengths=[5, 1]).fails(r"must have shape \[3\]|a size of 2 .* needs 3")
    node = layer(op, lengths=[5, 5, 1])
    node.arrays["x4"] = np.int64([5, 2**32 + 1, 1])
    node.fails("sequence length")


@pytest.mark.parametrize("rule", ["linear", "gated", "delta", "gated_delta"])
@pytest.mark.parametrize(("queries", "values", "decays"), [(4, 0, 1), (2, 6, 9)])
def test_linear_attention(rule, queries, values, decays):
    heads, tokens = values or 2, 6
    inputs = [
        normal(2, tokens, queries * 9),
        normal(2, tokens, 2 * 9, seed=1) / 3,
        normal(2, tokens, heads * 85, seed=2),
        normal(2, heads, 9, 85, seed=3),
        -np.abs(normal(2, tokens, heads * decays, seed=4)) if "gated" in rule else None,
        normal(2, tokens, heads, seed=5) if "delta" in rule else None,
    ]
    options = {"q_num_heads": queries, "kv_num_heads": 2, "v_num_heads": values}
    Node("LinearAttention", *inputs, outputs=3, update_rule=rule, **options).matches_reference(1e-5)


@pytest.mark.parametrize("length", [0, 2, 40])
def test_causal_conv(length):
    inputs = normal(2, 19, length), normal(19, 1, 3, seed=1), normal(19), normal(2, 19, 4, seed=2)
    node = Node("CausalConvWithState", *inputs, outputs=2, dilation=2, activation="silu")
    node.matches_reference(1e-5)
