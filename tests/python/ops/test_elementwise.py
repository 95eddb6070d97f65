"""Elementwise operators, activations and casts: what ONNX's node tests leave out."""

import math

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

from models import random
from operator_check import NEWEST, by_reference, check, check_refused, ints

EXTREMES = np.array([-np.inf, -200, -3, -1e-20, 0, 1e-20, 0.4, 3, 200, np.inf, np.nan], np.float32)
ACTIVATIONS = [
    *["Celu", "Elu", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Mish", "Relu", "Selu"],
    *["Shrink", "Sigmoid", "Softplus", "Softsign", "Swish", "Tanh", "ThresholdedRelu"],
]


@pytest.mark.parametrize("op_type", ACTIVATIONS)
def test_activations_keep_their_type_and_shape(op_type):
    x = random(37) * 3
    check(op_type, x[:0].reshape(0, 3), opset=NEWEST, expected=x[:0].reshape(0, 3))
    for dtype in (np.float16, ml_dtypes.bfloat16, np.float32):

        def in_float32(model, feeds, dtype=dtype):
            return [by_reference(model, {"x0": feeds["x0"].astype(np.float32)})[0].astype(dtype)]

        check(op_type, x.astype(dtype), opset=NEWEST, oracle=in_float32)


@pytest.mark.parametrize("op_type", ["Elu", "HardSigmoid", "LeakyRelu", "Relu", "Selu", "Softsign"])
def test_activations_on_extreme_values(op_type):
    check(op_type, np.tile(EXTREMES, 3), oracle=by_reference)


@pytest.mark.parametrize(("axis", "shape"), [(0, (2,)), (1, (3, 4)), (2, (4,)), (1, ())])
def test_opset_6_broadcasts_from_an_axis(axis, shape):
    x, y = random(2, 3, 4, 5), random(*shape, seed=1)
    aligned = np.reshape(y, shape + (1,) * (4 - axis - len(shape)))
    check("Sub", x, y, opset=6, broadcast=1, axis=axis, expected=x - aligned)
    check("Greater", x, y, opset=6, broadcast=1, axis=axis, expected=x > aligned)


def test_prelu_has_a_slope_for_each_channel_before_opset_7():
    x, slope = random(2, 3, 3), random(3, seed=1)
    check("PRelu", x, slope, opset=6, expected=np.where(x < 0, x * slope[:, None], x))
    check("PRelu", x, slope, opset=7, expected=np.where(x < 0, x * slope, x))


def test_clip():
    check("Clip", EXTREMES, opset=6, min=-1.0, oracle=by_reference)
    check("Clip", EXTREMES, None, np.float32(1), expected=np.minimum(EXTREMES, 1))
    check("Clip", ints(1, 5, 9), np.int64(7), np.int64(2), expected=ints(2, 2, 2))
    check("Clip", np.array(5, np.float32), np.ones(1, np.float32), expected=np.float32(5))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64, np.uint64])
def test_clip_of_integers_by_attributes(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = np.array([low, 3, high], dtype)
    check("Clip", x, opset=6, min=2.0, expected=np.array([2, 3, high], dtype))
    check("Clip", x, opset=6, min=-1e30, max=5.0, expected=np.array([low, 3, 5], dtype))


def test_integers_are_exact():
    big = 2**53 + 1
    check("Add", ints(big), ints(2), expected=ints(big + 2))
    check("Pow", ints(3, -3), np.array([39, 3], np.int32), expected=ints(3**39, -27))
    check("Max", ints(big), ints(big - 1), ints(0), expected=ints(big))
    check("Div", ints(-7, 7, -7), ints(2, -2, -2), expected=ints(-3, -3, 3))
    check("Mod", ints(-7, 7), ints(3, -3), expected=ints(2, -2))
    check("Pow", ints(4, 10), np.array([0.5, 2], np.float32), expected=ints(2, 100))


def test_integer_division_by_zero_is_an_error():
    check_refused("Div", ints(1, 2), ints(1, 0), match="zero")


def test_sums_of_half_precision_round_once():
    parts = [np.array([value], np.float16) for value in (60000, 60000, -60000)]
    check("Sum", *parts, expected=parts[0])
    check("Mean", *parts, expected=np.array([20000], np.float16))


def test_doubles_are_not_narrowed():
    x = 1 + np.arange(3) * 1e-12
    check("Less", x, x[::-1], expected=np.array([True, False, False]))
    check("Erf", x, expected=np.array([math.erf(value) for value in x]))


def test_sizes_that_do_not_broadcast_are_refused():
    check_refused("Add", random(2, 3), random(4), match="broadcast")


@pytest.mark.parametrize("mode", ["up", "nearest", "down"])
@pytest.mark.parametrize("saturate", [0, 1])
def test_cast_to_exponents(mode, saturate):
    x = np.array([0, 1e-45, 2.0**-127, 0.74, 0.75, 1, 1.01, 1.5, 3, 3e38, np.nan], np.float32)
    attributes = {"to": TensorProto.FLOAT8E8M0, "round_mode": mode, "saturate": saturate}
    check("Cast", x, opset=NEWEST, oracle=by_reference, **attributes)


def test_casts():
    check("Cast", EXTREMES, to=TensorProto.BOOL, expected=EXTREMES != 0)
    check("Cast", ints(200, -129), to=TensorProto.INT8, expected=np.array([-56, 127], np.int8))
    check("CastLike", ints(1, 2), random(0), expected=np.array([1, 2], np.float32))
    check_refused("BitCast", random(2), opset=NEWEST, to=TensorProto.INT64, match="width")


def test_dropout_is_for_inference():
    x = random(2, 3)
    check("Dropout", x, opset=7, outputs=2, expected=[x, np.ones_like(x)])
    check_refused("Dropout", x, np.float32(0.5), np.array(True), match="training")


def test_an_input_that_the_operator_does_not_have_is_refused():
    x = random(3)
    check_refused("Add", x, x, x, match=r"input 2 \('x2'\) is not supported")
    check_refused("Relu", x, None, x, match="input 2 .* is not supported")
    check_refused("Clip", x, np.float32(0), opset=6, match="input 1 .* is not supported")
    check("Relu", x, None, expected=np.maximum(x, 0))
