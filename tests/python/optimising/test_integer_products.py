"""Quantised products become one integer kernel however they are spelled, and keep their meaning."""

import os

import numpy as np
import pytest
from onnx import helper

import oarlock
from both_ways import DEVICE
from eight_bit_checks import assert_near
from models import build, parse, random
from operator_check import by_ort, by_reference
from saved_files import reloaded

GPU = os.environ.get("OARLOCK_TEST_DEVICE", "opencl:0")
DEPTH, COLUMNS = 150, 37
BYTES = [np.uint8, np.int8]


def node(op_type, inputs, outputs, **attributes):
    return helper.make_node(op_type, inputs.split(), outputs.split(), **attributes)


def codes(dtype, *shape, seed=0):
    info = np.iinfo(dtype)
    return np.asarray(np.random.default_rng(seed).integers(info.min, info.max + 1, shape), dtype)


def quantized_weights(dtype, per_column, transposed=False, seed=0):
    shape = (COLUMNS,) if per_column else ()
    middle = 128 if dtype == np.uint8 else 0
    rng = np.random.default_rng(seed)
    return {
        "w": codes(dtype, *((COLUMNS, DEPTH) if transposed else (DEPTH, COLUMNS)), seed=seed),
        "w_scale": np.asarray(rng.uniform(0.001, 0.003, shape), np.float32),
        "w_zero": np.asarray(middle + rng.integers(-9, 9, shape), dtype),
        "bias": random(COLUMNS, seed=seed),
    }


def check(model, feeds, expected, kernels):
    """`kernels` are those of the optimised program that do more than a single element's work."""
    __tracebackhide__ = True
    program = oarlock.compile(model, device=DEVICE)
    if DEVICE == "cpu":
        rows = oarlock.Session(program).profile(feeds).kernels
        assert [row.kernel.split(".")[0] for row in rows if row.flops > 2 * COLUMNS] == kernels
    for each in (program, reloaded(program), oarlock.compile(model, device=DEVICE, optimize=False)):
        assert_near(oarlock.Session(each).run(feeds)["y"], expected)


def dynamic_layer(weights, x):
    nodes = [
        node("DynamicQuantizeLinear", "x", "q x_scale x_zero"),
        node("MatMulInteger", "q w x_zero w_zero", "sums"),
        node("Cast", "sums", "real", to=1),
        node("Mul", "x_scale w_scale", "scale"),
        node("Mul", "real scale", "product"),
        node("Add", "bias product", "biased"),
        node("Gelu", "biased", "y"),
    ]
    return build(nodes, {"x": x}, ["y"], weights=weights)


@pytest.mark.parametrize("rows", [1, 40])
@pytest.mark.parametrize("per_column", [False, True])
@pytest.mark.parametrize("dtype", BYTES)
def test_a_dynamically_quantised_layer(dtype, per_column, rows):
    feeds = {"x": random(2, rows, DEPTH)}
    model = dynamic_layer(quantized_weights(dtype, per_column), feeds["x"])
    check(model, feeds, by_reference(model, feeds)[0], ["dynamic_quantize", "integer_matmul"])


def test_products_of_one_input_share_its_quantising():
    feeds = {"x": random(9, DEPTH)}
    weights = quantized_weights(np.uint8, True) | {"v": codes(np.uint8, DEPTH, COLUMNS, seed=1)}
    nodes = [
        node("DynamicQuantizeMatMul", f"x {w} w_scale w_zero bias", y, domain="com.microsoft")
        for w, y in (("w", "a"), ("v", "b"))
    ]
    model = build([*nodes, node("Mul", "a b", "y")], feeds, ["y"], weights=weights)
    kernels = ["dynamic_quantize", "integer_matmul", "integer_matmul"]
    check(model, feeds, by_ort(model, feeds)[0], kernels)


def between_q_and_dq(x, weights, middle, axis=1, result=None):
    """`middle` makes `real` of `a` and `b`. With a `result` type, that is quantised."""
    nodes = [
        node("DequantizeLinear", "x x_scale x_zero", "a"),
        node("DequantizeLinear", "w w_scale w_zero", "b", axis=axis),
        *middle,
        node("QuantizeLinear", "real y_scale y_zero", "y") if result else node("Neg", "real", "y"),
    ]
    parameters = {"x_scale": np.float32(0.02), "x_zero": x.dtype.type(100)}
    if result:
        parameters |= {"y_scale": np.float32(0.04), "y_zero": result(60)}
    return build(nodes, {"x": x}, ["y"], weights=parameters | weights)


@pytest.mark.parametrize("result", [None, *BYTES])
@pytest.mark.parametrize("per_column", [False, True])
@pytest.mark.parametrize("right", BYTES)
@pytest.mark.parametrize("left", BYTES)
def test_matmul_between_q_and_dq(left, right, per_column, result):
    feeds = {"x": codes(left, 2, 19, DEPTH)}
    weights = quantized_weights(right, per_column)
    model = between_q_and_dq(feeds["x"], weights, [node("MatMul", "a b", "real")], result=result)
    check(model, feeds, by_reference(model, feeds)[0], ["integer_matmul"])


@pytest.mark.parametrize("activation", ["Identity", "Relu", "Clip"])
def test_gemm_with_its_bias_and_bounds(activation):
    feeds = {"x": codes(np.uint8, 33, 3, DEPTH // 3)}
    weights = quantized_weights(np.int8, True, transposed=True) | {
        "c": np.arange(COLUMNS, dtype=np.int32) * 999,
        "c_scale": np.full(COLUMNS, 4e-5, np.float32),
        "low": np.float32(-1.01),
        "high": np.float32(2.5),
    }
    middle = [
        node("Flatten", "a", "rows"),
        node("DequantizeLinear", "c c_scale", "addend", axis=0),
        node("Gemm", "rows b addend", "sum", transB=1),
        node(activation, "sum low high" if activation == "Clip" else "sum", "real"),
    ]
    model = between_q_and_dq(feeds["x"], weights, middle, axis=0, result=np.int8)
    check(model, feeds, by_reference(model, feeds)[0], ["integer_matmul"])


def test_a_product_that_is_also_used_unrounded_stays_in_floats():
    feeds = {"x": codes(np.uint8, 5, DEPTH)}
    middle = [
        node("MatMul", "a b", "product"),
        node("QuantizeLinear", "product x_scale x_zero", "q"),
        node("DequantizeLinear", "q x_scale x_zero", "rounded"),
        node("Max", "rounded product", "real"),
    ]
    model = between_q_and_dq(feeds["x"], quantized_weights(np.int8, True), middle)
    check(model, feeds, by_reference(model, feeds)[0], ["integer_matmul"])


def test_scales_along_the_depth_are_no_integer_product():
    feeds = {"x": codes(np.uint8, 5, COLUMNS)}
    weights = quantized_weights(np.int8, True, transposed=True)
    model = between_q_and_dq(feeds["x"], weights, [node("MatMul", "a b", "real")], axis=0)
    check(model, feeds, by_reference(model, feeds)[0], ["map", "matmul"])


def test_a_zero_point_with_a_fraction_is_no_integer_product():
    feeds = {"x": codes(np.uint8, 5, DEPTH)}
    weights = quantized_weights(np.int8, False) | {"half": np.float32(0.5)}
    nodes = [
        node("Cast", "x", "real", to=1),
        node("Sub", "real half", "centered"),
        node("Mul", "centered half", "a"),
        node("DequantizeLinear", "w w_scale w_zero", "b"),
        node("MatMul", "a b", "y"),
    ]
    model = build(nodes, feeds, ["y"], weights=weights)
    check(model, feeds, by_reference(model, feeds)[0], ["map", "narrow_matmul"])


@pytest.mark.parametrize("op_type", ["QLinearMatMul", "QGemm"])
def test_operators_that_requantise(op_type):
    feeds = {"x": codes(np.uint8, 35, DEPTH)}
    weights = quantized_weights(np.uint8, True) | {
        "x_scale": np.float32(0.02),
        "x_zero": np.uint8(130),
        "y_scale": np.float32(0.05),
        "y_zero": np.uint8(99),
        "c": np.arange(COLUMNS, dtype=np.int32) * 999,
    }
    bias, domain = ("c", "com.microsoft") if op_type == "QGemm" else ("", "")
    inputs = f"x x_scale x_zero w w_scale w_zero {bias} y_scale y_zero"
    model = build([node(op_type, inputs, "y", domain=domain)], feeds, ["y"], weights=weights)
    check(model, feeds, by_ort(model, feeds)[0], ["integer_matmul"])


@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize("left", BYTES)
def test_integer_product_to_float(left, has_bias):
    feeds = {"x": codes(left, 2, 7, DEPTH)}
    weights = quantized_weights(np.int8, True) | {"x_scale": np.float32(0.02), "x_zero": left(9)}
    inputs = "x w x_scale w_scale x_zero w_zero" + " bias" * has_bias
    layer = node("MatMulIntegerToFloat", inputs, "y", domain="com.microsoft")
    a, b = feeds["x"].astype(int) - 9, weights["w"].astype(int) - weights["w_zero"]
    expected = a @ b * (0.02 * weights["w_scale"]) + has_bias * weights["bias"]
    model = build([layer], feeds, ["y"], weights=weights)
    check(model, feeds, expected.astype(np.float32), ["integer_matmul"])


def test_attention_projects_with_one_integer_kernel():
    feeds = {"x": codes(np.uint8, 2, 9, 32)}
    weights = {
        "w": codes(np.uint8, 32, 96),
        "bias": random(96),
        "x_scale": np.float32(0.005),
        "w_scale": np.float32(0.004),
        "zero": np.uint8(125),
    }
    inputs = ["x", "w", "bias", "x_scale", "w_scale", "", "zero", "zero"]
    layer = helper.make_node("QAttention", inputs, ["y"], domain="com.microsoft", num_heads=2)
    model = build([layer], feeds, ["y"], weights=weights)
    check(model, feeds, by_ort(model, feeds)[0], ["integer_matmul", "attention"])


def test_one_session_multiplies_any_sizes_that_it_is_fed():
    model = parse("""(int8[m, k] a, uint8[k, n] b, int8 a_zero, uint8[n] b_zero) => (y) {
        y = MatMulInteger(a, b, a_zero, b_zero)
    }""")
    session = oarlock.Session(model, device=DEVICE)
    for m, k, n in [(3, 5, 7), (0, 5, 7), (3, 0, 7), (3, 5, 0), (300, 600, 450), (1, 1, 1)]:
        a, b, b_zero = codes(np.int8, m, k), codes(np.uint8, k, n), codes(np.uint8, n, seed=1)
        feeds = {"a": a, "b": b, "a_zero": np.array(-128, np.int8), "b_zero": b_zero}
        expected = (a + 128.0) @ (b - b_zero.astype(float))
        np.testing.assert_array_equal(session.run(feeds)["y"], expected)


@pytest.mark.slow
@pytest.mark.parametrize("is_dynamic", [False, True])
def test_a_gpu_keeps_the_whole_layer(is_dynamic):
    weights = quantized_weights(np.uint8, True)
    if is_dynamic:
        feeds = {"x": random(5, DEPTH)}
        model = dynamic_layer(weights, feeds["x"])
    else:
        feeds = {"x": codes(np.int8, 5, DEPTH)}
        model = between_q_and_dq(feeds["x"], weights, [node("MatMul", "a b", "real")])
    program = reloaded(oarlock.compile(model, device=GPU, strict=True))
    (expected,) = by_reference(model, feeds)
    np.testing.assert_allclose(oarlock.Session(program).run(feeds)["y"], expected, 1e-4, 1e-4)


@pytest.mark.parametrize("scale", [0.1, 3.0, 0.0078123, 1e-30, 1e30, -0.3])
@pytest.mark.parametrize("zero_point", [np.uint8(0), np.uint8(201), np.int8(0), np.int8(-77)])
def test_quantising_is_exact_next_to_ties_and_at_the_extremes(zero_point, scale):
    scale, info = np.float32(scale), np.iinfo(zero_point.dtype)
    ties = np.arange(-300.5, 300, dtype=np.float32) * scale
    extremes = np.float32([np.nan, np.inf, -np.inf, 3e38, -3e38, 1e12, -1e12, 1e-44, -0.0])
    x = np.concatenate(
        [extremes, ties, np.nextafter(ties, 0), np.nextafter(ties, 2 * ties), extremes]
    )
    weights = {"scale": scale, "zero": zero_point}
    model = build([node("QuantizeLinear", "x scale zero", "y")], {"x": x}, ["y"], weights=weights)
    with np.errstate(all="ignore"):
        expected = np.nan_to_num(np.clip(np.rint(x / scale) + zero_point, info.min, info.max))
    np.testing.assert_array_equal(oarlock.Session(model).run({"x": x})["y"], expected)


def test_weights_scales_and_zero_points_can_be_updated():
    feeds = {"x": random(6, DEPTH)}
    model = dynamic_layer(quantized_weights(np.uint8, True), feeds["x"])
    session = oarlock.Session(model, weights={})
    changes = quantized_weights(np.uint8, True, seed=1)
    session.update_weights(changes)
    (expected,) = by_reference(dynamic_layer(changes, feeds["x"]), feeds)
    np.testing.assert_allclose(session.run(feeds)["y"], expected, 1e-5, 1e-5)


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"w_zero": np.zeros(COLUMNS, np.uint8)}, "zero point 'w_zero' must be int8"),
        ({"w_zero": np.zeros(5, np.int8)}, r"\[5\].*does not broadcast"),
        ({"w_scale": np.ones(5, np.float32)}, r"\[5\].*does not broadcast"),
        ({"w_scale": np.ones(COLUMNS, np.int32)}, "scale 'w_scale' must be of a floating-point"),
    ],
)
def test_malformed_scales_and_zero_points_are_refused_at_load(is_dynamic, changes, message):
    weights = quantized_weights(np.int8, True) | changes
    if is_dynamic:
        layer = node("DynamicQuantizeMatMul", "x w w_scale w_zero", "y", domain="com.microsoft")
        model = build([layer], {"x": random(2, DEPTH)}, ["y"], weights=weights)
    else:
        model = between_q_and_dq(codes(np.int8, 2, DEPTH), weights, [node("MatMul", "a b", "real")])
    with pytest.raises(oarlock.ModelError, match=message):
        oarlock.compile(model, device=DEVICE)


@pytest.mark.parametrize("dtype", BYTES)
def test_a_batch_of_products_of_activations_is_one_kernel(dtype):
    feeds = {"a": codes(dtype, 2, 3, 21, DEPTH), "b": codes(dtype, 2, 3, DEPTH, COLUMNS, seed=1)}
    zero = np.array(np.iinfo(dtype).min + 121, dtype)
    weights = {"s": np.float32(0.02), "t": np.float32(1.3), "z": zero}
    product = node("QLinearMatMul", "a s z b s z t z", "y")
    model = build([product], feeds, ["y"], weights=weights)
    (expected,) = by_reference(model, feeds)
    assert len(np.unique(expected)) > 50
    # The map makes signed codes of the right side.
    check(model, feeds, expected, ["map"] * (dtype == np.uint8) + ["integer_matmul"])
