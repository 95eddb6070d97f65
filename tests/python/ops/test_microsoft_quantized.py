"""The quantised operators of ONNX Runtime's own domain, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import pytest

from single_node import Node, integers, normal

BYTES = [np.uint8, np.int8]


def contrib(op, *inputs, **options):
    return Node(op, *inputs, domain="com.microsoft", opset=1, **options)


def check(op, *inputs, rtol=1e-5, **options):
    contrib(op, *inputs, **options).matches_onnxruntime(rtol)


def codes(dtype, *shape, seed=0):
    return integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape, dtype, seed)


def weights(*shape, seed=0):
    """Of 7 bits, since ONNX Runtime's products saturate on AVX2."""
    return integers(-64, 64, shape, np.int8, seed)


def scale_and_zero(dtype, scale, zero=3):
    return np.float32(scale), dtype(np.iinfo(dtype).min + 128 + zero)


def operand(dtype, *shape, seed=0):
    return codes(dtype, *shape, seed=seed), *scale_and_zero(dtype, 0.0213 + seed / 97, seed - 2)


def scales(*shape):
    return np.abs(normal(*shape)) / 100 + np.float32(0.001)


@pytest.mark.parametrize("dtype", BYTES)
def test_elementwise(dtype):
    x, y = operand(dtype, 2, 3, 5), operand(dtype, 3, 1, seed=1)
    result = scale_and_zero(dtype, 0.0371)
    check("QLinearAdd", *x, *y, *result)
    zero = dtype(0)
    explicit = contrib("QLinearAdd", *x[:2], zero, *y[:2], zero, result[0], zero)
    contrib("QLinearAdd", *x[:2], None, *y[:2], None, result[0]).gives(*explicit.run())
    check("QLinearMul", *x, *y, *result)
    check("QLinearLeakyRelu", *x, *result, alpha=0.2)
    check("QLinearSigmoid", *x, *scale_and_zero(dtype, 1 / 255, -128))
    check("QLinearWhere", normal(2, 3, 5) > 0, *x, *y, *result)
    check("QLinearConcat", *result, *x, *operand(dtype, 2, 1, 5, seed=2), axis=-2)


@pytest.mark.parametrize("opset", [11, 13])
def test_softmax_has_the_meaning_of_the_opset_that_it_names(opset):
    x, result = operand(np.uint8, 2, 3, 4), scale_and_zero(np.uint8, 1 / 256, -128)
    node = contrib("QLinearSoftmax", *x, *result, axis=1)
    node.node.attribute.add(name="opset", type=2, i=opset)
    node.matches_onnxruntime()


@pytest.mark.parametrize("channels_last", [0, 1])
def test_images(channels_last):
    x, result = operand(np.uint8, 2, 4, 5, 4), scale_and_zero(np.uint8, 0.0171)
    check("QLinearGlobalAveragePool", *x, *result, channels_last=channels_last)
    window = {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1], "strides": [2, 1]}
    check("QLinearAveragePool", *x, *result, channels_last=channels_last, **window)
    check("NhwcMaxPool", x[0], **window)
    w = weights(3, 4, 3, 2), scales(3) / 4, np.zeros(3, np.int8)
    check("QLinearConv", *x, *w, *result, channels_last=channels_last, **window)


@pytest.mark.parametrize("transposed", [0, 1])
def test_gemm(transposed):
    a = operand(np.uint8, *((7, 3) if transposed else (3, 7)))
    w = weights(*((5, 7) if transposed else (7, 5))), scales(5), weights(5, seed=1) // 8
    bias = integers(-999, 999, 5, np.int32)
    options = {"transA": transposed, "transB": transposed, "alpha": 0.7}
    check("QGemm", *a, *w, **options)
    check("QGemm", *a, *w, bias, *scale_and_zero(np.uint8, 0.0371), **options)


@pytest.mark.parametrize("columns", [(), (5,)])
def test_products_that_give_floats(columns):
    a, a_scale, a_zero = operand(np.uint8, 2, 3, 7)
    w, w_scale, w_zero = weights(7, 5), scales(*columns), weights(*columns, seed=1) // 8
    check("MatMulIntegerToFloat", a, w, a_scale, w_scale)
    check("MatMulIntegerToFloat", a, w, a_scale, w_scale, a_zero, w_zero, normal(5))
    check("DynamicQuantizeMatMul", normal(2, 3, 7), w, w_scale, w_zero, normal(5))


def test_attention():
    x, x_scale, x_zero = operand(np.uint8, 2, 3, 8)
    inputs = [x, weights(8, 24), normal(24), x_scale, scales(24), np.int32([5, 4]), x_zero]
    inputs += [np.zeros(24, np.int8), normal(2, 2, 2, 2, 4)]
    check("QAttention", *inputs, num_heads=2, unidirectional=1, outputs=2)


def test_embed_norm():
    ids = [integers(0, count, (2, 3), np.int32) for count in (9, 2)]
    shapes = [(9, 8), (4, 8), (2, 8), (8,), (8,)]
    tables = [operand(np.uint8, *shape, seed=i) for i, shape in enumerate(shapes)]
    values, factors, zeros = zip(*tables, strict=True)
    mask = np.int32([[1, 1, 0], [1, 1, 1]])
    check("QEmbedLayerNormalization", *ids, *values, mask, *factors, *zeros, outputs=2)


@pytest.mark.parametrize("shape", [(2,), (2, 12)])
def test_lstm_differs_only_by_the_rounding_of_activations(shape):
    inputs = [normal(4, 2, 5), weights(2, 5, 12), weights(2, 3, 12, seed=1), normal(2, 24)]
    inputs += [None] * 4 + [scales(*shape), np.zeros(shape, np.int8)] * 2
    options = {"hidden_size": 3, "direction": "bidirectional", "outputs": 3}
    check("DynamicQuantizeLSTM", *inputs, rtol=2e-2, **options)


def test_conversions_of_16_bits():
    zeros = integers(100, 200, 3, np.uint16)
    check("QuantizeLinear", normal(2, 3), scales(3), zeros, axis=1)
    check("DequantizeLinear", codes(np.uint16, 2, 3), scales(3), zeros, axis=1)


@pytest.mark.parametrize("has_zero_points", [False, True])
def test_gather_blocks(has_zero_points):
    indices = np.array([[4, 0], [-1, 2]])

    def gather(data, factors, zeros, **options):
        zeros = zeros if has_zero_points else None
        inputs = data, indices, factors, zeros
        node = contrib("GatherBlockQuantized", *inputs, block_size=16, **options)
        node.matches_onnxruntime(1e-6, form="initializers")

    for dtype, low in ((ml_dtypes.int4, -8), (ml_dtypes.uint4, 0)):
        data, zeros = (integers(low, low + 16, (6, size), dtype) for size in (48, 3))
        gather(data, scales(6, 3), zeros)
        gather(data, scales(6, 3), zeros, gather_axis=1)
    gather(codes(np.uint8, 6, 32), scales(6, 4), codes(np.uint8, 6, 2))
    gather(codes(np.uint8, 6, 48), scales(6, 3), codes(np.uint8, 6, 3), bits=8)
