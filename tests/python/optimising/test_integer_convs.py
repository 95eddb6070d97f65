"""Quantised convolutional networks stay in 8 bits from layer to layer, and keep their meaning."""

import os

import numpy as np
import onnx
import pytest
from onnx import helper

import oarlock
from both_ways import DEVICE
from eight_bit_checks import assert_near
from models import build, random
from operator_check import by_ort
from saved_files import reloaded

GPU = os.environ.get("OARLOCK_TEST_DEVICE", "opencl:0")
BYTES = [np.uint8, np.int8]
CONV = "integer_conv"
# Kernels that only bring the input and the output into another order.
LAYOUT = {"copy"}


class Network:
    """Built node by node from its input `x`. Each method gives the name of its result."""

    def __init__(self, dtype, *shape):
        self.dtype, self.rng = dtype, np.random.default_rng(0)
        self.nodes, self.weights = [], {}
        self.feeds = {"x": random(*shape) if dtype == np.float32 else self.codes(dtype, shape)}

    def codes(self, dtype, shape):
        info = np.iinfo(dtype)
        return np.asarray(self.rng.integers(info.min, info.max + 1, shape), dtype)

    def constant(self, value):
        name = f"c{len(self.weights)}"
        self.weights[name] = value
        return name

    def node(self, op_type, *inputs, **attributes):
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        output = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, names, [output], **attributes))
        return output

    def coding(self, scale, zero=120):
        """`zero` counts from the lowest code."""
        return np.float32(scale), self.dtype(np.iinfo(self.dtype).min + zero)

    def real(self, codes, scale=0.02, zero=120):
        return self.node("DequantizeLinear", codes, *self.coding(scale, zero))

    def quantized(self, real, scale, zero=120):
        return self.node("QuantizeLinear", real, *self.coding(scale, zero))

    def rounded(self, real, scale, zero=120):
        return self.real(self.quantized(real, scale, zero), scale, zero)

    def filter(self, shape, dtype=np.int8, per_channel=True):
        """Codes, scales and zero points of weights that keep the size of the activations."""
        each = shape[:1] if per_channel else ()
        scales = self.rng.uniform(0.5, 1, each) / 74 / np.sqrt(np.prod(shape[1:]))
        zeros = np.iinfo(dtype).min + 128 + self.rng.integers(-9, 9, each)
        return self.codes(dtype, shape), np.asarray(scales, np.float32), np.asarray(zeros, dtype)

    def conv(self, x, shape, dtype=np.int8, per_channel=True, **attributes):
        w = self.node("DequantizeLinear", *self.filter(shape, dtype, per_channel), axis=0)
        bias = self.rng.integers(-9999, 9999, shape[0], np.int32)
        bias = self.node("DequantizeLinear", bias, np.float32(5e-5))
        return self.node("Conv", x, w, bias, **attributes)

    def model(self):
        return build(self.nodes, self.feeds, self.nodes[-1].output, weights=self.weights)

    def check(self, kernels):
        """Against ONNX Runtime, which computes in floats between the Q and DQ nodes."""
        __tracebackhide__ = True
        model = self.model()
        program = oarlock.compile(model, device=DEVICE)
        if DEVICE == "cpu":
            rows = oarlock.Session(program).profile(self.feeds).kernels
            names = [row.kernel.split(".")[0] for row in rows]
            assert sorted(name for name in names if name not in LAYOUT) == sorted(kernels)
        (expected,) = by_ort(model, self.feeds)
        assert len(np.unique(expected)) > min(10, expected.size // 4)
        plain = oarlock.compile(model, device=DEVICE, optimize=False)
        for each in (program, reloaded(program), plain):
            assert_near(*oarlock.Session(each).run(self.feeds).values(), expected)


LAYERS = {
    "pointwise": ((2, 19, 5, 7), (21, 19, 1, 1), {}),
    "one-input": ((1, 1, 9, 9), (8, 1, 1, 1), {}),
    "one-output": ((1, 12, 9, 9), (1, 12, 3, 3), {}),
    "stem": ((1, 3, 23, 19), (24, 3, 7, 7), {"strides": [2, 2], "pads": [3, 3, 3, 3]}),
    "three-by-three": ((1, 68, 13, 14), (40, 68, 3, 3), {"auto_pad": "SAME_UPPER"}),
    "dilated": ((1, 6, 11, 12), (9, 6, 3, 2), {"dilations": [2, 3], "pads": [2, 0, 1, 3]}),
    "depthwise": ((2, 37, 9, 11), (37, 1, 3, 3), {"group": 37, "strides": [2, 2], "pads": [1] * 4}),
    "depthwise-1x1": ((1, 20, 6, 6), (20, 1, 1, 1), {"group": 20}),
    "multiplier": ((1, 12, 8, 8), (24, 1, 3, 3), {"group": 12}),
    "narrow-groups": ((1, 24, 8, 8), (24, 4, 3, 3), {"group": 6, "pads": [1] * 4}),
    "wide-groups": ((1, 14, 8, 8), (38, 7, 1, 1), {"group": 2}),
    "1d": ((2, 10, 41), (17, 10, 5), {"strides": [2], "pads": [4, 0]}),
    "1d-depthwise": ((1, 18, 50), (18, 1, 31), {"group": 18, "pads": [15, 15]}),
    "3d": ((1, 5, 4, 6, 7), (6, 5, 2, 3, 3), {"pads": [1] * 6}),
    "3d-depthwise": ((1, 6, 4, 6, 7), (6, 1, 3, 3, 3), {"group": 6}),
}


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize(
    ("image", "weights", "per_channel"),
    [(np.uint8, np.int8, True), (np.int8, np.int8, False), (np.uint8, np.uint8, True)],
)
def test_a_layer_between_q_and_dq(layer, image, weights, per_channel):
    image_shape, shape, attributes = LAYERS[layer]
    n = Network(image, *image_shape)
    n.quantized(n.conv(n.real("x"), shape, weights, per_channel, **attributes), 0.03)
    n.check([CONV])


@pytest.mark.parametrize("layer", LAYERS)
def test_qlinear_conv(layer):
    image_shape, shape, attributes = LAYERS[layer]
    n = Network(np.uint8, *image_shape)
    # With int8 weights, ONNX Runtime's sums would saturate on some processors.
    w, bias = n.filter(shape, np.uint8), n.rng.integers(-999, 999, shape[0], np.int32)
    w = *w[:2], np.full(shape[0], 125, np.uint8)
    n.node("QLinearConv", "x", *n.coding(0.02), *w, *n.coding(0.03), bias, **attributes)
    n.check([CONV])


def test_dynamically_quantised_layers_stay_channels_last():
    n = Network(np.float32, 1, 8, 9, 10)
    x = "x"
    for layer in range(3):
        q, scale, zero = (f"{name}{layer}" for name in ("q", "scale", "zero"))
        n.nodes.append(helper.make_node("DynamicQuantizeLinear", [x], [q, scale, zero]))
        w, w_scale, w_zero = n.filter((8, 8, 3, 3), np.uint8, per_channel=False)
        sums = n.node("ConvInteger", q, w, zero, w_zero, pads=[1] * 4)
        x = n.node("Mul", n.node("Cast", sums, to=1), n.node("Mul", scale, w_scale))
        x = n.node("Relu", n.node("Add", x, random(1, 8, 1, 1)))
    session = oarlock.Session(n.model(), device=DEVICE)
    (actual,), (expected,) = session.run(n.feeds).values(), by_ort(n.model(), n.feeds)
    assert np.linalg.norm(actual - expected) < 1e-3 * np.linalg.norm(expected)
    if DEVICE == "cpu":
        rows = session.profile(n.feeds).kernels
        names = [row.kernel.split(".")[0] for row in rows if row.bytes > n.feeds["x"].size]
        assert sorted(names) == ["copy"] * 2 + ["dynamic_quantize"] * 3 + [CONV] * 3


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize("is_rounded_first", [False, True])
@pytest.mark.parametrize("activation", ["Relu", "Clip"])
def test_bounds_join_the_rounding(activation, is_rounded_first, dtype):
    n = Network(dtype, 1, 8, 9, 9)
    y = n.conv(n.real("x"), (16, 8, 3, 3))
    limits = [np.float32(-0.5), np.float32(1.5)] if activation == "Clip" else []
    n.quantized(n.node(activation, n.rounded(y, 0.03) if is_rounded_first else y, *limits), 0.03)
    n.check([CONV])


def test_a_batch_norm_joins_the_scales():
    n = Network(np.int8, 1, 8, 9, 9)
    moments = random(16, seed=1), random(16, seed=2), random(16, seed=3), 1 + random(16) ** 2
    y = n.node("BatchNormalization", n.conv(n.real("x"), (16, 8, 3, 3)), *moments)
    n.quantized(n.node("Relu", y), 0.03)
    n.check([CONV])


@pytest.mark.parametrize("group", [1, 2, 32])
def test_a_float_result_takes_its_epilogue(group):
    n = Network(np.uint8, 1, 32, 7, 9)
    n.node("HardSwish", n.conv(n.real("x"), (32, 32 // group, 3, 3), group=group))
    n.check([CONV])


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize("has_projection", [False, True])
@pytest.mark.parametrize("is_rounded", [False, True])
def test_a_residual_block(is_rounded, has_projection, dtype):
    n = Network(dtype, 2, 24, 7, 9)
    x = n.rounded(n.conv(n.real("x"), (24, 24, 1, 1)), 0.031)
    y = n.conv(x, (24, 24, 3, 3), pads=[1] * 4)
    skip = n.rounded(n.conv(x, (24, 24, 1, 1)), 0.023, 99) if has_projection else x
    total = n.node("Add", skip, n.rounded(y, 0.027, 140) if is_rounded else y)
    n.quantized(n.node("Relu", total), 0.041, 10)
    n.check([CONV] * (2 + has_projection))


def test_qlinear_add_joins_its_convolution():
    n = Network(np.uint8, 1, 16, 8, 8)
    x, own = n.coding(0.021), n.coding(0.033, 100)
    y = n.node("QLinearConv", "x", *x, *n.filter((16, 16, 1, 1), np.uint8, False), *own)
    n.node("QLinearAdd", y, *own, "x", *x, *n.coding(0.047), domain="com.microsoft")
    n.check([CONV])


def test_a_sum_that_broadcasts_is_no_residual():
    n = Network(np.uint8, 1, 8, 6, 6)
    x = n.real("x")
    whole, pixel = (n.rounded(n.conv(x, (16, 8, k, k)), 0.031) for k in (1, 6))
    n.quantized(n.node("Add", whole, pixel), 0.043)
    n.check([CONV, CONV, "map", "map"])


def test_a_result_with_two_users_is_kept():
    n = Network(np.uint8, 1, 16, 6, 6)
    x = n.rounded(n.conv(n.real("x"), (16, 16, 1, 1)), 0.029)
    y = n.quantized(n.conv(x, (16, 16, 1, 1)), 0.031)
    total = n.quantized(n.node("Add", n.real(y, 0.031), x), 0.043)
    n.node("Concat", total, y, axis=1)
    n.check([CONV, CONV, "map", "concat"])


@pytest.mark.parametrize("dtype", BYTES)
def test_pools_and_concatenations_work_on_codes(dtype):
    n = Network(dtype, 1, 8, 10, 10)
    x = n.real("x")
    parts = [n.rounded(n.conv(x, (16, 8, 1, 1)), scale) for scale in (0.037, 0.021)]
    joined = n.rounded(n.node("Concat", *parts, axis=1), 0.037)
    n.quantized(n.node("MaxPool", joined, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), 0.037)
    n.check([CONV, CONV, "byte_lookup", "concat", "pool"])


@pytest.mark.parametrize(("fill", "kernels"), [(0, [CONV]), (1, ["pad", CONV])])
def test_padding_with_zeros_is_left_to_the_convolution(fill, kernels):
    n = Network(np.uint8, 1, 8, 9, 9)
    padded = n.node("Pad", n.real("x"), np.int64([0, 0, 0, 1, 0, 0, 2, 1]), np.float32(fill))
    n.quantized(n.conv(n.rounded(padded, 0.02), (16, 8, 3, 3), strides=[2, 2]), 0.03)
    n.check(kernels)


@pytest.mark.parametrize("dtype", BYTES)
def test_a_quantised_activation_is_one_lookup(dtype):
    n = Network(dtype, 1, 8, 9, 9)
    y = n.rounded(n.conv(n.real("x"), (16, 8, 3, 3)), 0.031)
    n.quantized(n.node("Mul", y, n.rounded(n.node("Sigmoid", y), 1 / 255, 0)), 0.033, 20)
    n.check([CONV, "byte_lookup"])


def test_a_lookup_leaves_the_rest_of_its_map():
    n = Network(np.uint8, 1, 8, 9, 9)
    y = n.rounded(n.node("HardSwish", n.real("x")), 0.013, 30)
    n.node("Mul", y, random(8, 1, 1))
    n.check(["byte_lookup", "map"])


def test_scales_for_each_input_channel_convolve_as_floats():
    n = Network(np.uint8, 1, 8, 9, 9)
    w, scales, zeros = n.filter((8, 8, 1, 1))
    n.node("Conv", n.real("x"), n.node("DequantizeLinear", w, scales, zeros, axis=1))
    n.check(["map", "conv"])


def inverted_bottleneck():
    n = Network(np.uint8, 1, 16, 8, 8)
    x = n.real("x")
    wide = n.rounded(n.conv(x, (32, 16, 3, 3), pads=[1] * 4), 0.017, 0)
    wide = n.rounded(n.conv(wide, (32, 1, 3, 3), group=32, pads=[1] * 4), 0.013, 0)
    n.quantized(n.node("Add", x, n.rounded(n.conv(wide, (16, 32, 1, 1)), 0.019)), 0.031)
    return n


def test_one_compilation_serves_every_size():
    n = inverted_bottleneck()
    model = onnx.load_from_string(n.model())
    for axis, name in [(0, "batch"), (2, "height"), (3, "width")]:
        model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = name
    session = oarlock.Session(model.SerializeToString(), device=DEVICE)
    for batch, height, width in [(1, 8, 8), (3, 1, 1), (2, 37, 45), (1, 2, 450), (1, 8, 8)]:
        feeds = {"x": n.codes(np.uint8, (batch, 16, height, width))}
        assert_near(*session.run(feeds).values(), *by_ort(model.SerializeToString(), feeds))


def test_a_gpu_runs_a_quantised_block_by_itself():
    n = inverted_bottleneck()
    program = reloaded(oarlock.compile(n.model(), device=GPU, strict=True))
    assert_near(*oarlock.Session(program).run(n.feeds).values(), *by_ort(n.model(), n.feeds))


def test_weights_and_their_scales_can_be_updated():
    n = Network(np.uint8, 1, 8, 9, 9)
    n.quantized(n.conv(n.real("x"), (16, 8, 3, 3)), 0.03)
    session = oarlock.Session(n.model(), device=DEVICE, weights={})
    changes = dict(zip(n.nodes[1].input, n.filter((16, 8, 3, 3)), strict=True))
    session.update_weights(changes)
    n.weights |= changes
    assert_near(*session.run(n.feeds).values(), *by_ort(n.model(), n.feeds))


@pytest.mark.parametrize(
    ("zero_points", "message"),
    [
        ((np.int8(0), np.int8(0)), "zero point 'c1' must be uint8"),
        ((np.uint8(0), np.uint8(0)), "zero point 'c2' must be int8"),
        ((np.uint8(0), np.zeros(5, np.int8)), r"\[5\].*does not broadcast"),
    ],
)
def test_malformed_zero_points_are_refused_at_load(zero_points, message):
    n = Network(np.uint8, 1, 8, 9, 9)
    n.node("ConvInteger", "x", n.codes(np.int8, (16, 8, 3, 3)), *zero_points)
    with pytest.raises(oarlock.ModelError, match=message):
        oarlock.compile(n.model(), device=DEVICE)
