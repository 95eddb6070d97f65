"""Matrix products, reductions, normalisations and losses: what ONNX's node tests leave out."""

import numpy as np
import pytest

from models import random
from operator_check import NEWEST, by_reference, check, check_refused, ints
from single_node import Node

REDUCTIONS = ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]


def randoms(*shapes):
    return [random(*shape, seed=seed) for seed, shape in enumerate(shapes)]


@pytest.mark.parametrize(
    "shapes",
    [
        ((3,), (3,)),
        ((3,), (2, 3, 4)),
        ((2, 1, 4, 3), (5, 3, 2)),
        ((0, 3), (3, 2)),
        ((2, 0), (0, 3)),
    ],
)
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int32])
def test_matmul(shapes, dtype):
    a, b = ((x * 3).astype(dtype) for x in randoms(*shapes))
    check("MatMul", a, b, expected=(a.astype(np.float64) @ b).astype(dtype))


def test_gemm():
    a, b, c = randoms((3, 2), (4, 3), (2, 1))
    check("Gemm", a, b, c, transA=1, transB=1, alpha=0.5, beta=-2.0)
    check("Gemm", a.T, b.T, c * np.nan, beta=0.0, expected=a.T @ b.T)
    check("Gemm", a.T, b.T, c[0], opset=6, broadcast=1, expected=a.T @ b.T + c[0])
    big = ints(2**53 + 1).reshape(1, 1)
    check("Gemm", big, ints(1).reshape(1, 1), ints(1), alpha=2.0, expected=2 * big + 1)
    check_refused("Gemm", a, b, match="2 columns by 4 rows")


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("abc,cbd->da", [(2, 3, 4), (4, 3, 5)]),
        ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("i...,i->...", [(3, 2, 4), (3,)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
        ("i,j,i->ij", [(2,), (3,), (2,)]),
        ("iji->j", [(3, 2, 3)]),
        ("iii", [(3, 3, 3)]),
        ("ijji,k->kj", [(2, 3, 3, 2), (4,)]),
        ("bA, c", [(2, 3), (4,)]),
        ("ij,ij->", [(2, 1), (2, 3)]),
        (",i", [(), (3,)]),
        ("ij,jk", [(2, 0), (0, 3)]),
    ],
)
def test_einsum(equation, shapes):
    operands = randoms(*shapes)
    check("Einsum", *operands, equation=equation, expected=np.einsum(equation, *operands))


@pytest.mark.parametrize("equation", ["ij,jk", "ijk", "ij->k", "ij->ii", "i.j", "ii"])
def test_bad_equations_are_refused(equation):
    check_refused("Einsum", random(2, 3), equation=equation, match="describe|repeats|valid|shape")


def test_an_empty_matrix_that_is_not_square_has_no_diagonal():
    check_refused("Einsum", random(0, 3), equation="ii", match="shape")


def test_grouped_matmul():
    x, weights, bias = randoms((5, 3), (4, 3, 2), (4, 2))
    groups = ints(0, 3, 3, 3, 1, 0, 0, 1, 3, 0).reshape(5, 2)
    expected = np.einsum("mk,mskn->msn", x, weights[groups]) + bias[groups]
    check("GroupedMatMul", x, weights, groups, bias, opset=NEWEST, expected=expected)
    check_refused("GroupedMatMul", x, weights, groups - 1, opset=NEWEST, match="group index")


@pytest.mark.parametrize("kind", REDUCTIONS)
def test_reductions(kind):
    op_type, x = f"Reduce{kind}", np.abs(random(2, 3, 4))
    check(op_type, x, opset=11, axes=[-1, 0], keepdims=0)
    check(op_type, x, opset=11)
    check(op_type, x, ints(1))
    check(op_type, x, ints(), keepdims=0)
    check(op_type, x[0, 0, 0])
    check(op_type, x, noop_with_empty_axes=1, oracle=by_reference)
    check(op_type, x[:0], ints(1), expected=x[:0, :1])


def test_reductions_do_not_overflow_on_the_way():
    x = np.full(4, 300, np.float16)
    check("ReduceL2", x, expected=np.array([600], np.float16))
    check("ReduceL2", np.array([30000, 40000], np.int32), expected=np.array([50000], np.int32))
    rows = np.array([[1000, 1000], [-np.inf, -np.inf], [np.inf, 0]], np.float32)
    expected = np.logaddexp(rows[:, 0], rows[:, 1])
    check("ReduceLogSumExp", rows, ints(1), keepdims=0, expected=expected)


@pytest.mark.parametrize("op_type", ["Softmax", "LogSoftmax"])
@pytest.mark.parametrize("opset", [11, 13])
def test_softmax_flattens_before_opset_13(op_type, opset):
    check(op_type, random(2, 3, 4), opset=opset)
    check(op_type, random(2, 3, 4), opset=opset, axis=-3)
    check(op_type, random(2, 0, 4), opset=opset, axis=1)


@pytest.mark.parametrize("scale", [(3, 4), (4,), (3, 1), (1,), (), (1, 3, 4), (2, 1, 4)])
def test_layer_norms_broadcast_their_parameters(scale):
    x, gain, bias = randoms((2, 3, 4), scale, (4,))
    check("LayerNormalization", x, gain, bias, axis=1, outputs=3, oracle=by_reference)
    check("RMSNormalization", x, gain, axis=-2, opset=23, oracle=by_reference)


def test_norms_of_half_precision_take_wide_statistics():
    x = np.array([[[1000, 3000]]], np.float16)
    expected = np.array([[[-1, 1]]], np.float16)
    one, zero = np.ones(1, np.float16), np.zeros(1, np.float16)
    check("LayerNormalization", x, one, expected=expected)
    check("InstanceNormalization", x, one, zero, expected=expected)
    check("MeanVarianceNormalization", x, axes=[2], expected=expected)


@pytest.mark.parametrize("shape", [(2, 4), (2, 4, 3), (2, 4, 3, 2, 2), (0, 4, 3)])
def test_channel_norms(shape):
    x, scale, bias, mean, variance = randoms(shape, *[(4,)] * 4)
    check("BatchNormalization", x, scale, bias, mean, variance**2, opset=9, epsilon=0.1)
    if len(shape) > 2 and x.size:
        check("InstanceNormalization", x, scale, bias, oracle=by_reference)
        check("GroupNormalization", x, scale, bias, num_groups=2)


@pytest.mark.parametrize(("op", "count"), [("BatchNormalization", 4), ("InstanceNormalization", 2)])
def test_one_channel_does_not_broadcast_to_the_parameters_of_three(op, count):
    Node(op, *randoms((2, 1, 4), *[(3,)] * count)).fails(op)


def test_a_parameter_does_not_enlarge_the_result():
    x, w, many = randoms((1, 4), (4, 4), (3, 4))
    Node("Gemm", x, w, many).fails("Gemm")
    Node("LayerNormalization", x, many).fails("LayerNormalization")
    Node("LayerNormalization", x, w[0], many).fails("LayerNormalization")
    Node("ImageScaler", random(1, 1, 2, 2), bias=[1.0, 2.0, 3.0], opset=9).fails("ImageScaler")


def test_group_norm_has_parameters_for_each_group_in_opset_18():
    x, scale, bias = randoms((2, 6, 3), (2,), (2,))
    groups = x.reshape(2, 2, 9)
    normal = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    expected = (normal * scale[:, None] + bias[:, None]).reshape(x.shape)
    check("GroupNormalization", x, scale, bias, opset=18, num_groups=2, expected=expected)


def test_batch_norm_that_is_not_spatial():
    x, scale, bias, mean, variance = randoms((2, 3, 4), *[(3, 4)] * 4)
    check("BatchNormalization", x, scale, bias, mean, variance**2 + 1, opset=7, spatial=0)


def test_lrn_and_lp_norm():
    check("LRN", random(2, 7, 3, 2), size=5, alpha=0.5, beta=0.6, bias=2.0)
    x = np.array([[3e30, 4e30], [0, 0], [3e-30, -4e-30]], np.float32)
    check("LpNormalization", x, expected=np.array([[0.6, 0.8], [0, 0], [0.6, -0.8]], np.float32))


def test_losses_check_their_targets():
    scores = random(3, 4)
    scores[1] = -np.inf
    check("NegativeLogLikelihoodLoss", scores, ints(1, -100, 3), ignore_index=-100)
    check_refused("SoftmaxCrossEntropyLoss", scores, ints(1, -1, 3), match="target")
