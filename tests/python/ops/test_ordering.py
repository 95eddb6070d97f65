"""Searching, sorting and accumulating, beyond what the node tests cover."""

import numpy as np
import pytest

from single_node import Node, integers, normal, strings

WITH_NAN = np.array([[1, np.nan, -np.inf, np.nan], [0, -0.0, 5, 5]], np.float32)


@pytest.mark.parametrize("op", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize("last", [0, 1])
@pytest.mark.parametrize("axis", [0, -1])
def test_arg_reduce_with_ties_and_nan(op, last, axis):
    large = np.array([[2**62 + 1, 2**62], [2**62, 2**62]])
    for x in (WITH_NAN, WITH_NAN.astype(np.float16), large):
        Node(op, x, axis=axis, keepdims=0, select_last_index=last).matches_reference()


def test_an_empty_axis_has_no_maximum():
    Node("ArgMax", normal(0, 2)).fails("empty axis")
    Node("ArgMax", normal(2, 0)).gives(np.zeros((1, 0), int))
    Node("Hardmax", normal(2, 0)).gives(normal(2, 0))


@pytest.mark.parametrize("opset", [11, 13])
def test_hardmax_changed_its_meaning(opset):
    Node(
        "Hardmax", integers(0, 4, (2, 3, 4), np.float32), axis=1, opset=opset
    ).matches_onnxruntime()


@pytest.mark.parametrize("largest", [0, 1])
def test_top_k(largest):
    for x in (WITH_NAN, integers(0, 5, (40, 300), np.int32), normal(300, 7, dtype=np.float16)):
        for axis in (0, -1):
            Node("TopK", x, [2], axis=axis, largest=largest, outputs=2).matches_reference()


def test_top_k_sizes():
    x = normal(2, 3)
    Node("TopK", x, k=2, outputs=2, opset=9).matches_onnxruntime()
    Node("TopK", x, [0], outputs=2).gives(x[:, :0], np.zeros((2, 0), int))
    Node("TopK", x, [4], outputs=2).fails("k is 4, but the axis has only 3")
    Node("TopK", x, [-1], outputs=2).fails("k is -1")


@pytest.mark.parametrize("op", ["CumSum", "CumProd"])
@pytest.mark.parametrize(("exclusive", "reverse"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_running_totals(op, exclusive, reverse):
    for x in (normal(3, 9, 2), integers(1, 4, (2, 5, 3), np.int64)):
        Node(op, x, np.int32(-2), exclusive=exclusive, reverse=reverse).matches_reference(1e-6)


def test_a_long_sum_rounds_as_onnxruntime_does():
    Node("CumSum", np.abs(normal(20000)), 0, opset=14).matches_onnxruntime()


def test_log_cum_sum_exp_with_infinities():
    x = np.array([-np.inf, -np.inf, 1000, 1000, np.inf, np.inf, np.nan, 0], np.float32)
    Node("LogCumSumExp", x).matches_reference(1e-6)


def test_non_zero():
    for x in (WITH_NAN, integers(0, 2, (3, 1, 50), bool), np.zeros(4), np.zeros((2, 0))):
        Node("NonZero", x).gives(np.array(np.nonzero(x)))
    Node("NonZero", strings(["", "a"])).gives([[1]])
    Node("NonZero", 3).gives(np.zeros((0, 1), int))


@pytest.mark.parametrize("is_sorted", [0, 1])
def test_unique(is_sorted):
    for x in (WITH_NAN, strings(["b", "", "a", "b"]), np.array(7), normal(9, dtype=np.float16)):
        Node("Unique", x, sorted=is_sorted, outputs=4).matches_reference()
    x = integers(0, 2, (2, 12, 1), np.int8)
    Node("Unique", x, axis=-2, sorted=is_sorted, outputs=4).matches_reference()
    Node("Unique", normal(0), sorted=is_sorted, outputs=2).gives(normal(0), np.zeros(0, int))


@pytest.mark.parametrize("center", [0, 1])
@pytest.mark.parametrize("limit", [-1, 3, 2**63 - 1])
def test_non_max_suppression(center, limit):
    boxes, scores = np.abs(normal(2, 60, 4)), integers(0, 9, (2, 3, 60), np.float32)
    for thresholds in ([], [np.float32([0.3])], [np.float32([0.1]), np.float32([4])]):
        inputs = boxes, scores, [limit], *thresholds
        Node("NonMaxSuppression", *inputs, center_point_box=center, opset=11).matches_onnxruntime()


def test_det():
    Node("Det", normal(2, 1, 6, 6, dtype=np.float64)).matches_reference(1e-12)
    Node("Det", np.float32([[[0, 1], [1, 0]], [[0, 1], [0, 2]]])).gives(np.float32([-1, 0]))
    Node("Det", normal(0, 0)).gives(np.float32(1))
    Node("Det", normal(2, 3)).fails("not square")
