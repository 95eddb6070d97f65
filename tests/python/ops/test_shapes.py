"""Operators that reshape, slice, pad and generate: what ONNX's node tests leave out."""

import itertools

import numpy as np
import pytest

import oarlock
from models import parse, random
from operator_check import by_ort, by_reference, check, check_refused, ints
from single_node import Node

LARGEST, LOWEST = 2**63 - 1, -(2**63)
BOUNDS = [LOWEST, -(2**31), -6, -5, -2, -1, 0, 1, 4, 5, 6, 2**31 - 1, LARGEST]


def specified_slice(size, start, end, step):
    start, end = (bound + size if bound < 0 else bound for bound in (start, end))
    last, least = (size, 0) if step > 0 else (size - 1, -1)
    return list(range(min(max(start, 0), last), min(max(end, least), last), step))


@pytest.mark.parametrize("step", [1, 2, -1, -3, LARGEST, LOWEST])
def test_slice_with_every_bound(step):
    body = "=> (int64[m] y) { y = Slice(x, start, end, axes, steps) }"
    fixed = {"axes": ints(-1), "steps": ints(step)}
    fed = oarlock.Session(
        parse(f"(int64[n] x, int64[1] start, int64[1] end) {body}", weights=fixed)
    )
    for start, end in itertools.product(BOUNDS, BOUNDS):
        bounds = {"start": ints(start), "end": ints(end)}
        baked = oarlock.Session(parse(f"(int64[n] x) {body}", weights=fixed | bounds))
        for size in (0, 1, 5):
            x = {"x": np.arange(size)}
            expected = specified_slice(size, start, end, step)
            assert fed.run(x | bounds)["y"].tolist() == expected, (size, start, end)
            assert baked.run(x)["y"].tolist() == expected, (size, start, end)


@pytest.mark.parametrize(
    ("shape", "target"),
    [
        ((2, 3, 4), (0, -1)),
        ((2, 3, 4), (-1, 0, 2)),
        ((2, 3, 4), (4, 0, -1)),
        ((0, 3, 4), (-1, 6)),
        ((2, 0, 4), (2, 0, 2, 2)),
        ((1, 1), ()),
        ((), (1, -1)),
    ],
)
def test_reshape(shape, target):
    check("Reshape", random(*shape), ints(*target))


def test_an_empty_axis_that_is_copied_does_not_hide_the_wildcard():
    check("Reshape", random(0, 3, 4), ints(0, -1), expected=random(0, 12))


def test_shape_arithmetic_is_compiled_once():
    graph = """(float[b, s, 12] x) => (float[b, s, 3, 4] y, int64[s] positions) {
        shape = Shape(x)
        leading = Slice(shape, zero, two)
        target = Concat<axis = 0>(leading, heads)
        split = Reshape(x, target)
        y = Expand(split, ones)
        length = Gather(shape, one)
        positions = Range(origin, length, one)
    }"""
    weights = {"zero": ints(0), "two": ints(2), "heads": ints(3, -1), "ones": ints(1, 1, 1, 1)}
    model = parse(graph, weights=weights | {"origin": np.int64(0), "one": np.int64(1)})
    text = oarlock.compile(model, optimize=False).text()
    assert not any(word in text for word in ("deferred", "read_dims", "select"))
    session = oarlock.Session(model)
    for batch, length in [(1, 1), (2, 7), (0, 3), (3, 0)]:
        x = random(batch, length, 12)
        results = session.run({"x": x})
        np.testing.assert_array_equal(results["y"], x.reshape(batch, length, 3, 4), strict=True)
        assert results["positions"].tolist() == list(range(length))


def test_slices_of_relative_positions_keep_plain_sizes():
    graph = """(float[n] x) => (float[n] y) {
        n = Shape(x)
        last = Sub(n, one)
        span = Add(n, last)
        offsets = Expand(five, span)
        tail = Slice(offsets, last, span)
        y = Add(tail, x)
    }"""
    model = parse(graph, weights={"one": ints(1), "five": np.float32(5)})
    assert "select" not in oarlock.compile(model, optimize=False).text()
    for size in (1, 2, 5):
        x = random(size)
        np.testing.assert_array_equal(oarlock.Session(model).run({"x": x})["y"], x + 5)


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("declared", ["n", "3"])
def test_expand_checks_the_sizes_of_another_tensor(declared, optimize):
    graph = f"(float[{declared}] x, float[m] z) => (float[k] y) {{ s = Shape(z) y = Expand(x, s) }}"
    session = oarlock.Session(parse(graph), optimize=optimize)
    for size in (1, 3):
        assert session.run({"x": random(3), "z": random(size)})["y"].shape == (3,)
    for size in (2, 4):
        with pytest.raises(oarlock.InputError, match="broadcast"):
            session.run({"x": random(3), "z": random(size)})


def test_more_axes_than_numpy_has():
    with pytest.raises(oarlock.ModelError, match="65 axes"):
        graph = "(float[1] x) => (float[] y) { y = Reshape(x, shape) }"
        oarlock.Session(parse(graph, weights={"shape": ints(*[1] * 65)})).run({"x": random(1)})


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
@pytest.mark.parametrize("pads", [(1, 2, 0, 1), (-1, 2, 1, -2), (0, -1, -1, 0), (0, 0, 0, 0)])
def test_pad_crops_first(mode, pads):
    x = random(4, 6)
    before, after = np.reshape(pads, (2, 2))
    kept = x[tuple(map(slice, np.maximum(-before, 0), x.shape + np.minimum(after, 0)))]
    expected = np.pad(kept, np.maximum([before, after], 0).T, mode)
    check("Pad", x, ints(*pads), mode=mode, expected=expected)
    if mode != "wrap":
        check("Pad", x, opset=6, pads=pads, mode=mode, expected=expected)


def test_pad():
    check("Pad", random(0, 2), ints(1, 0, 1, 1), np.float32(7))
    check("Pad", random(2, 3), ints(2, 1), None, ints(-1))
    check("Pad", random(2, 3), opset=7, pads=[0, 1, 1, 0], value=2.5)
    check("Pad", ints(1, 2), ints(-3, 3), np.int64(9), expected=ints(9, 9))
    check("CenterCropPad", random(5, 2, 4), ints(2, 5), axes=[0, -2])


def test_attributes_of_old_opsets():
    x = random(2, 1, 6)
    check("Reshape", x, opset=4, shape=[0, -1], expected=x.reshape(2, 6))
    check("Concat", x, x, opset=1, expected=np.concatenate([x, x], 1))
    check("Slice", x, opset=9, starts=[1, -4], ends=[1000, -1], axes=[0, 2])
    check("Squeeze", x, opset=11, axes=[-2])
    check("Unsqueeze", x, opset=11, axes=[-1, 0])
    check("Split", x, opset=11, outputs=2, axis=-1, split=[2, 4])
    check("Split", x, opset=11, outputs=3, axis=2)


@pytest.mark.parametrize("shape", [(), (0,), (1, 3, 1), (2, 0, 3)])
def test_empty_and_scalar_tensors(shape):
    x = random(*shape)
    for op_type in ("Shape", "Size", "Transpose", "Squeeze", "Identity"):
        check(op_type, x)
    check("Flatten", x, axis=len(shape))
    check("Unsqueeze", x, ints(-1))
    check("Tile", x, ints(*[2] * len(shape)), expected=np.tile(x, [2] * len(shape)))
    check("Expand", x, ints(2, 1, 1, 1), expected=x * np.ones((2, 1, 1, 1), np.float32))
    check("ConstantOfShape", ints(*shape), expected=np.zeros(shape, np.float32))


def test_strings_move_like_numbers():
    x = np.array([["a", "bc", ""], ["d", "é", "f"]], object)
    check("Concat", x, x, axis=1)
    check("Tile", x, ints(2, 1))
    check("Gather", x, ints(-1, 0), axis=1)
    check("Expand", x, ints(2, 1, 1))


def test_split_and_concat():
    check("Split", random(7, 2), outputs=3, num_outputs=3)
    check("Split", random(2, 4), ints(0, 4, 0), outputs=3, axis=1)
    check("Concat", random(2, 0), random(2, 3), axis=-1)
    check("Tile", random(1, 3, 2), ints(3, 0, 2))


@pytest.mark.parametrize("dtype", [np.int16, np.int64, np.float32, np.float64])
@pytest.mark.parametrize("bounds", [(0, 7, 2), (7, 0, -3), (3, 3, 1), (5, 0, 1), (-4, -9, -1)])
def test_range(dtype, bounds):
    check("Range", *map(dtype, bounds))


@pytest.mark.parametrize("bounds", [(0, 3, 0), (3, 0, 0), (0, np.nan, 1), (0, np.inf, 1)])
def test_a_range_that_never_ends_is_refused(bounds):
    Node("Range", *map(np.float32, bounds)).fails("too large")


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
def test_blocks(mode):
    check("DepthToSpace", random(2, 18, 2, 3), blocksize=3, mode=mode, oracle=by_ort)
    check("SpaceToDepth", random(2, 2, 6, 3), opset=28, blocksize=3, mode=mode, oracle=by_reference)


def test_what_cannot_work_is_refused():
    x = random(2, 3)
    check_refused("Reshape", x, ints(4, -1), match="reshape")
    check_refused("Reshape", x, ints(-2, -3), match="negative")
    check_refused("Expand", x, ints(2, 2), match="broadcast")
    check_refused("Squeeze", x, ints(0), match="squeeze|size of 2 where the node needs 1")
    check_refused("Split", x, ints(1, 1), outputs=2, axis=1, match="split|reshape")
    check_refused("Slice", x, ints(0), ints(1), ints(0), ints(0), match="step")
    check_refused("Slice", x, ints(0, 0), ints(1, 1), ints(1, -1), match="repeat")
    check_refused("Gather", x, ints(2), match="index 2")
    check_refused("Transpose", x, perm=[0, 0], match="permutation")
    check_refused("Tile", x, ints(-1, 1), match="negative")
    check_refused("Pad", x, ints(1, 1), match="2 pads for 2 axes")
    check_refused("Range", np.int64(0), np.int64(3), np.int64(0), match="step|negative")


def test_an_empty_tensor_is_checked_too():
    x = random(0, 3)
    check_refused("Squeeze", x, ints(1), match="squeeze|size of 3 where the node needs 1")
    check_refused("Gather", x, ints(3), axis=1, match="index 3")
    check_refused("Hardmax", x, axis=2, match="axis 2")
