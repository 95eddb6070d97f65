"""Quantised operators, beyond what the node tests cover."""

import ml_dtypes
import numpy as np
import pytest
from onnx.reference.ops.op_dequantize_packed import GGUF_BLOCK_SIZES, GGUF_FORMATS

import oarlock
from single_node import Node, integers, normal

BYTE_PAIRS = [(a, b) for a in (np.uint8, np.int8) for b in (np.uint8, np.int8)]
CODEBOOK_FORMATS = [
    name for name in GGUF_FORMATS if name.startswith("gguf:iq") and "iq4" not in name
]


def any_bytes(shape, dtype, seed=0):
    return integers(0, 256, shape, dtype, seed)


def scales(*shape, dtype=np.float32):
    return np.asarray(np.abs(normal(*shape, seed=3)) / 20 + 0.01).astype(dtype)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16, ml_dtypes.int4, ml_dtypes.uint2])
@pytest.mark.parametrize(
    ("shape", "attributes"),
    [
        ((), {}),
        ((1,), {}),
        ((7,), {}),
        ((3,), {"axis": -3}),
        ((3, 2, 4), {"block_size": 4}),
        ((3, 7, 2), {"block_size": 2, "axis": -1}),
        ((3, 1, 4), {"block_size": 100}),
    ],
)
def test_every_granularity(dtype, shape, attributes):
    scale, zero = scales(*shape), integers(0, 2, shape, dtype)
    Node("QuantizeLinear", normal(3, 7, 4) * 4, scale, zero, **attributes).matches_reference()
    codes = integers(0, 4, (3, 7, 4), dtype)
    Node("DequantizeLinear", codes, scale, zero, **attributes).matches_reference(1e-7)


def test_quantize_rounds_to_even_before_the_zero_point_and_saturates():
    x = np.float32([0.5, 1.5, 2.5, -1e30, np.inf])
    expected = np.int8([1, 3, 3, -128, 127])
    Node("QuantizeLinear", x, np.float32(1), np.int8(1), opset=10).gives(expected)


def test_scales_that_do_not_fit_are_refused():
    Node("QuantizeLinear", normal(2, 3), scales(2)).fails("broadcast")
    Node("QuantizeLinear", normal(2, 8), scales(2, 3), block_size=4).fails("broadcast")
    Node("DequantizeLinear", np.int8([[1, 2]]), scales(1, 2)).fails("scalar or a vector")


@pytest.mark.parametrize(
    "x", [normal(5, 40), normal(9) + 9, normal(9) - 9, normal(3) * 0, normal()]
)
def test_dynamic_quantize(x):
    Node("DynamicQuantizeLinear", x, outputs=3, opset=11).matches_onnxruntime()


@pytest.mark.parametrize(("left", "right"), BYTE_PAIRS)
@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((2, 7, 301), (301, 70)),
        ((2, 1, 3, 8), (3, 8, 5)),
        ((6,), (6, 2)),
        ((6,), (6,)),
        ((2, 0), (0, 3)),
    ],
)
def test_matmul_integer_is_exact(left, right, a_shape, b_shape):
    a, b = any_bytes(a_shape, left), any_bytes(b_shape, right, seed=1)
    a_zero, b_zero = any_bytes((), left, seed=2), any_bytes((), right, seed=3)
    wide_a, wide_b = a.astype(np.int32), b.astype(np.int32)
    Node("MatMulInteger", a, b).gives(wide_a @ wide_b)
    Node("MatMulInteger", a, b, a_zero, b_zero).gives((wide_a - a_zero) @ (wide_b - b_zero))


def test_zero_points_by_row_and_column():
    a, b = any_bytes((4, 9), np.uint8), any_bytes((9, 4), np.int8)
    rows, columns = any_bytes(4, np.uint8, seed=1), any_bytes(4, np.int8, seed=2)
    expected = (a.astype(np.int32) - rows[:, None]) @ (b.astype(np.int32) - columns)
    Node("MatMulInteger", a, b, rows, columns).gives(expected)
    Node("MatMulInteger", a[None], b[None], rows[None, :, None], columns[None, None]).gives(
        expected[None]
    )
    Node("MatMulInteger", a, b[:8]).fails("cannot multiply|reshape|negative")
    Node("MatMulInteger", a[:, :7], b[:8]).fails("cannot multiply")


def test_qlinear_matmul():
    a = any_bytes((3, 5, 40), np.uint8), scales(), np.uint8(120)
    b = any_bytes((40, 18), np.uint8, seed=1), scales(18), any_bytes(18, np.uint8, seed=2)
    Node("QLinearMatMul", *a, *b, np.float32(9), np.uint8(99), opset=10).matches_onnxruntime()


CONVOLUTIONS = [
    ((2, 5, 7, 6), (19, 5, 3, 3), {"pads": [1, 0, 2, 1]}),
    ((1, 32, 5, 5), (8, 32, 1, 1), {"strides": [2, 2]}),
    ((1, 3, 9, 9), (4, 3, 3, 3), {"strides": [2, 2], "auto_pad": "SAME_LOWER"}),
    ((1, 6, 5, 5), (6, 1, 3, 3), {"group": 6, "pads": [1] * 4}),
    ((2, 64, 4, 4), (6, 32, 3, 3), {"group": 2, "pads": [1] * 4}),
    ((1, 4, 11), (3, 4, 3), {"dilations": [2], "pads": [3, 0]}),
    ((1, 2, 3, 4, 3), (2, 2, 2, 2, 2), {}),
]


@pytest.mark.parametrize(("x_shape", "w_shape", "attributes"), CONVOLUTIONS)
def test_conv_integer(x_shape, w_shape, attributes):
    x, w = any_bytes(x_shape, np.uint8), any_bytes(w_shape, np.uint8, seed=1)
    Node(
        "ConvInteger", x, w, np.uint8(3), np.uint8(250), opset=10, **attributes
    ).matches_onnxruntime()
    zeros = np.int8(-7), any_bytes(w_shape[0], np.int8)
    centered = w.view(np.int8) - zeros[1].reshape(-1, *[1] * (w.ndim - 1)).astype(np.float64)
    (expected,) = Node("Conv", x.view(np.int8) + 7.0, centered, **attributes).run()
    signed = x.view(np.int8), w.view(np.int8)
    Node("ConvInteger", *signed, *zeros, **attributes).gives(expected.astype(np.int32))


@pytest.mark.parametrize(("x_shape", "w_shape", "attributes"), CONVOLUTIONS)
def test_qlinear_conv(x_shape, w_shape, attributes):
    channels = w_shape[0]
    x = any_bytes(x_shape, np.uint8), scales(), np.uint8(131)
    w = any_bytes(w_shape, np.uint8, seed=1), scales(channels), np.full(channels, 125, np.uint8)
    y, bias = (np.float32(4), np.uint8(100)), integers(-9999, 9999, channels, np.int32)
    Node("QLinearConv", *x, *w, *y, bias, opset=10, **attributes).matches_onnxruntime()


@pytest.mark.parametrize("name", [name for name in GGUF_FORMATS if name not in CODEBOOK_FORMATS])
def test_dequantize_packed(name):
    elements, size = GGUF_BLOCK_SIZES[GGUF_FORMATS[name]]
    blocks = any_bytes(12 * size, np.uint8)
    Node("DequantizePacked", blocks, format=name, shape=[6, 2 * elements]).matches_reference()


@pytest.mark.parametrize("name", CODEBOOK_FORMATS)
def test_formats_with_codebooks_are_refused(name):
    Node("DequantizePacked", np.uint8([0]), format=name, shape=[256]).fails("not supported")


@pytest.mark.parametrize("word", [2, 12])
@pytest.mark.parametrize(
    "packing",
    [{"bits": 3}, {"bits": 8}, {"radix": 3, "group_size": 5}, {"radix": 7, "group_size": 22}],
)
def test_pack_and_unpack(word, packing):
    codes = integers(0, packing.get("radix", 8), (2, 47, 3), np.uint8)
    pack = Node("Pack", codes, axis=1, output_type=word, **packing)
    pack.matches_reference()
    Node("Unpack", pack.run()[0], 47, axis=-2, **packing).gives(codes)


def test_bad_codes_and_counts():
    Node("Pack", np.uint8([4]), bits=2).fails("code 4 is not below 4")
    Node("Pack", np.uint8([0]), radix=2, group_size=63).fails("cannot pack")
    Node("Unpack", np.uint8([243]), 5, radix=3, group_size=5).fails("243")
    Node("Unpack", np.uint8([1]), 2**62, bits=8).fails("packed words|too large")


def test_a_vast_integer_window_is_refused_where_each_tap_is_a_node():
    x = np.zeros((1, 1, 300, 300), np.uint8)
    model, _ = Node("ConvInteger", x, x).model()
    with pytest.raises(oarlock.ModelError, match="90000 taps, but the limit is 65536"):
        oarlock.compile(model.SerializeToString(), device="opencl:0")
