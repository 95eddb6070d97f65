"""Gathering, scattering and masks, beyond what the node tests cover."""

import ml_dtypes
import numpy as np
import pytest

import oarlock
from single_node import Node, integers, normal, strings

OUT_OF_RANGE = "index 3 is out of range for an axis of size 3"


@pytest.mark.parametrize("dtype", [np.float16, np.uint8, np.int64, bool])
@pytest.mark.parametrize(("axis", "shape"), [(0, (7, 2, 4)), (-1, (2, 4, 9)), (1, (3, 0, 5))])
def test_gather_elements_with_indices_smaller_than_the_data(dtype, axis, shape):
    x, indices = integers(0, 3, (3, 4, 5), dtype), integers(-3, 3, shape, np.int32)
    Node("GatherElements", x, indices, axis=axis, opset=13).matches_onnxruntime()


@pytest.mark.parametrize(
    ("shape", "batch_dims"),
    [((3,), 0), ((5, 2, 2), 0), ((0, 1), 0), ((3, 6, 2), 1), ((3, 1), 1), ((3, 4, 2, 1), 2)],
)
def test_gather_nd(shape, batch_dims):
    x, indices = normal(3, 4, 5), integers(-3, 3, shape)
    Node("GatherND", x, indices, batch_dims=batch_dims, opset=13).matches_onnxruntime()


@pytest.mark.parametrize("reduction", ["add", "mul", "min", "max", "mean"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8, np.int64, ml_dtypes.bfloat16])
def test_scatter_reduces_repeated_indices(reduction, dtype):
    x, rtol = integers(-3, 4, (3, 4), dtype), 1e-2 if dtype is ml_dtypes.bfloat16 else 1e-6
    updates = integers(-2, 3, (6, 4), dtype, seed=1)
    elements, rows = integers(-3, 3, (6, 4)), integers(-3, 3, (6, 1))
    Node("ScatterElements", x, elements, updates, reduction=reduction).matches_reference(rtol)
    Node("ScatterND", x, rows, updates, reduction=reduction).matches_reference(rtol)


def test_scatter_on_other_types_and_shapes():
    Node("Scatter", strings(["a", "b"]), [-1], strings(["c"]), opset=9).gives(strings(["a", "c"]))
    flags = [True, False, False]
    Node("ScatterND", flags, [[0], [1]], [True, True], reduction="add").gives([True, True, False])
    Node("ScatterND", [[1, 2], [3, 4]], [1, 0], 9).gives([[1, 2], [9, 4]])
    Node("ScatterND", [1, 2], np.zeros((0, 1), int), np.zeros(0, int)).gives([1, 2])
    Node("ScatterND", [1, 2], np.zeros((1, 0), int), [[5, 6]]).gives([5, 6])


def test_a_bad_index_is_named():
    x = normal(3, 3)
    Node("GatherElements", x, [[0, 3]]).fails(OUT_OF_RANGE, oarlock.InputError)
    Node("GatherND", x, [[0, 3]]).fails(OUT_OF_RANGE, oarlock.InputError)
    Node("ScatterElements", x, [[3]], x[:1, :1]).fails(OUT_OF_RANGE, oarlock.InputError)
    Node("ScatterND", x, [[3]], x[:1]).fails(OUT_OF_RANGE, oarlock.InputError)
    Node("Compress", x, [False] * 3 + [True], axis=0).fails(OUT_OF_RANGE, oarlock.InputError)
    Node("GatherND", x, [[-(2**63), 0]]).fails("index -9223372036854775808", oarlock.InputError)


def test_shapes_that_do_not_fit_are_refused():
    x = normal(3, 3)
    Node("GatherElements", x, np.zeros((1, 4), int)).fails("size of 4 .* only 3")
    Node("GatherND", x, [[0, 0, 0]]).fails("cannot index")
    Node("ScatterND", x, [[0]], x[:2]).fails("updates must have shape|size of 2 .* needs 1")
    Node("ScatterND", x, [[0], [1]], x[:2].T).fails("updates must have shape|size of 3 .* needs 2")
    Node("ScatterND", x, [[0]], x[:1], reduction="median").fails("unknown reduction")


def test_tensor_scatter():
    cache, update = normal(2, 3, 5, 4), normal(2, 3, 2, 4, seed=1)
    Node("TensorScatter", cache, update).matches_reference()
    Node("TensorScatter", cache, update, [3, 0]).matches_reference()
    Node("TensorScatter", cache, update, [14, 2], mode="circular").matches_reference()
    Node("TensorScatter", cache, update, [4, 0]).fails("write index is 4, but must be from 0 to 3")


def test_one_hot():
    indices, values = np.array([[-4, -1], [2, 3]]), np.array([0.5, 2], np.float32)
    Node("OneHot", indices, 3, values, axis=0).matches_reference()
    Node("OneHot", 1.9, [2.5], strings(["no", "yes"])).gives(strings(["no", "yes"]))
    Node("OneHot", [-1], 2, [0, 1], opset=9).gives([[0, 0]])
    Node("OneHot", indices, -1, values).fails("negative")


def test_reverse_sequence():
    x = normal(3, 4, 2)
    Node("ReverseSequence", x, [0, 1, 3, 2]).matches_reference()
    Node("ReverseSequence", x, [4, 0, 2], batch_axis=0, time_axis=1).matches_reference()
    Node("ReverseSequence", x, [0, -1, 3, 2]).fails("length is -1, but must be from 0 to 3")


@pytest.mark.parametrize("condition", [[], [False] * 3, [False, True], [True] * 3 + [False]])
def test_compress(condition):
    condition = np.array(condition, bool)
    Node("Compress", normal(2, 3), condition, axis=-1).matches_reference()
    Node("Compress", normal(2, 3), condition, opset=9).matches_reference()


def test_diagonals():
    x = np.full((2, 2), np.nan, np.float32)
    Node("Trilu", x, 2**63 - 1).gives(np.zeros_like(x))
    Node("Trilu", x, -(2**63)).gives(x)
    Node("Trilu", strings([["a", "b"]]), upper=0).gives(strings([["a", ""]]))
    Node("EyeLike", normal(2, 3), k=-1, dtype=9).gives(np.eye(2, 3, -1, bool))
    Node("EyeLike", normal(0, 3)).gives(normal(0, 3))
