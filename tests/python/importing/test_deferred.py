"""What is known only at run time, and declarations that say too little or are wrong."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import oarlock
from both_ways import BothWays, assert_outputs, f32, i64
from models import parse, random

SUM = parse("""(float[a, b, c] x, int64[n] axes) => (before, y) {
    before = Relu(x)
    [total] sum = ReduceSum<keepdims = 0>(before, axes)
    y = Neg(sum)
}""")
PAD = parse("""(float[2] x, int64[n] axes) => (y) { y = Unsqueeze(x, axes) }""")


def sum_case(shape, axes):
    x = random(*shape)
    return {"x": x, "axes": i64(axes)}, np.maximum(x, 0), -np.maximum(x, 0).sum(axes or None)


def test_an_input_may_have_any_rank():
    w = random(3, 2)
    model = BothWays(parse("(float[] x) => (y) { p = MatMul(x, w) y = Relu(p) }", weights={"w": w}))
    for shape in [(3,), (4, 3), (2, 0, 3), (5, 3), (1, 2, 2, 3)]:
        x = random(*shape)
        model.expect({"x": x}, np.maximum(x @ w, 0))
    model.expect_error({"x": f32(1)}, oarlock.Error, "MatMul")
    model.expect_error({"x": random(2, 4)}, oarlock.Error, "MatMul")


def test_only_what_depends_on_fed_axes_is_deferred():
    text = oarlock.compile(SUM).text()
    assert "max($0, 0)" in text and "deferred(" in text and "neg(" not in text
    model = BothWays(SUM)
    for shape, axes in [
        ((2, 3, 4), (1,)),
        ((5, 1, 2), (1,)),
        ((2, 3, 4), (0, -1)),
        ((2, 3, 4), ()),
    ]:
        model.expect(*sum_case(shape, axes))


def test_an_error_in_a_deferred_part_names_its_node_and_does_no_harm():
    model = BothWays(SUM)
    model.expect_error({"x": random(2, 3, 4), "axes": i64([3])}, oarlock.InputError, "total")
    model.expect(*sum_case((2, 3, 4), (2,)))


def variants():
    """More than a session keeps compiled."""
    return [(i, j) for i in range(-3, 3) for j in range(-3, 3) if i % 3 != j % 3]


def test_variants_that_left_the_cache_come_back():
    model = BothWays(PAD)
    for axes in variants() * 2:
        model.expect({"x": f32([1, 2]), "axes": i64(axes)}, np.expand_dims(f32([1, 2]), axes))


def test_threads_compile_and_evict_variants_at_once():
    session = oarlock.Session(SUM)

    def work(start):
        for axes in (variants() * 3)[start : start + 50]:
            feeds, *expected = sum_case((2, 3, 1 + start), axes)
            assert_outputs(session.run(feeds), *expected)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(0, 20, 5)))


def test_a_deferred_part_defers_again():
    model = BothWays(
        parse("""(float[] x, int64[1] axis) => (y, sizes) {
            other = Neg(axis)
            wide = Unsqueeze(x, other)
            squeezed = Squeeze(wide)
            sizes = Shape(wide)
            y = ReduceMax(squeezed, axis)
        }""")
    )
    for shape, axis in [((2, 1, 3), 1), ((2, 4, 3), 1), ((2, 3), 0), ((1, 3), 0)]:
        x = random(*shape)
        y = x.squeeze().max(axis, keepdims=True)
        model.expect({"x": x, "axis": i64([axis])}, y, i64(np.expand_dims(x, -axis).shape))


def test_a_loop_body_defers_on_its_trip_number():
    model = BothWays(
        parse(
            """(int64 n, float[2, 3, 4] x) => (y) {
                y = Loop(n, "", x) <body = b(i, go, a) => (go, next) {
                    axes = Unsqueeze(i, zero)
                    top = ReduceMax(a, axes)
                    next = Sub(x, top)
                }>
            }""",
            weights={"zero": i64([0])},
        )
    )
    y = x = random(2, 3, 4)
    for n in range(3):
        model.expect({"n": i64(n), "x": x}, y)
        y = x - y.max(n, keepdims=True)


def test_a_deferred_branch_uses_values_from_before_the_deferral():
    model = BothWays(
        parse("""(bool c, float[n, 3] x, int64[1] axes) => (y) {
            r = Relu(x)
            s = ReduceSum(x, axes)
            y = If(c) <then_branch = a() => (p) { p = Add(r, s) },
                       else_branch = b() => (q) { q = Unsqueeze(r, axes) }>
        }""")
    )
    x = random(2, 3)
    for axis in (0, 1):
        feeds = {"x": x, "axes": i64([axis])}
        model.expect({"c": np.array(True), **feeds}, np.maximum(x, 0) + x.sum(axis, keepdims=True))
        model.expect({"c": np.array(False), **feeds}, np.expand_dims(np.maximum(x, 0), axis))


def test_axes_that_share_a_name_may_differ():
    model = BothWays(
        parse("""(float[n, n] x, float[n] z) => (y, sizes) {
            y = Add(x, z)
            sizes = Shape(x)
        }""")
    )
    for rows, columns, length in [(2, 2, 2), (2, 3, 3), (3, 3, 1), (0, 1, 4), (4, 4, 4)]:
        x, z = random(rows, columns), random(length)
        model.expect({"x": x, "z": z}, x + z, i64([rows, columns]))
    model.expect_error({"x": random(2, 2), "z": random(3)}, oarlock.InputError, "broadcast")


def test_a_model_loads_even_if_axes_that_share_a_name_can_never_be_equal():
    model = BothWays(
        parse("""(float[1, n] past, float[1, 1] token, float[n, 2] table) => (y) {
            all = Concat<axis = 1>(past, token)
            y = MatMul(all, table)
        }""")
    )
    past, token, table = random(1, 3), random(1, 1), random(4, 2)
    model.expect({"past": past, "token": token, "table": table}, np.hstack([past, token]) @ table)
    assert list(model.sessions[0].inputs[0].shape) == [1, "n"]


def test_an_initializer_that_is_listed_as_an_input_is_a_default():
    w, other = random(3, 2), random(3, 5, seed=1)
    model = BothWays(
        parse(
            """(float[3, m] w, float[n, 3] x, int64[1] axes, float scale) => (y) {
                p = MatMul(x, w)
                q = Mul(p, scale)
                y = ReduceSum(q, axes)
            }""",
            weights={"w": w, "axes": i64([0]), "scale": f32(2)},
        )
    )
    x = random(4, 3)
    for _ in range(2):
        model.expect({"x": x}, 2 * (x @ w).sum(0, keepdims=True))
        model.expect({"x": x, "w": other}, 2 * (x @ other).sum(0, keepdims=True))
        model.expect({"x": x, "axes": i64([1])}, 2 * (x @ w).sum(1, keepdims=True))
        model.expect({"x": x, "scale": f32(-1)}, -(x @ w).sum(0, keepdims=True))


def test_wrong_declarations_of_outputs_and_inner_values_bind_nothing():
    model = BothWays(
        parse("""(float[n, 3] x) => (float[7, 7] y, int64[n] sizes, int32[1, 2, 3] z)
            <float[5] r, int64[2, 2] t> {
            r = Relu(x)
            t = Transpose(r)
            y = Neg(t)
            sizes = Shape(t)
            z = Abs(x)
        }""")
    )
    x = random(4, 3)
    model.expect({"x": x}, -np.maximum(x, 0).T, i64([3, 4]), abs(x))
    assert model.sessions[0].outputs[2].dtype == np.float32


def test_wrong_declarations_in_a_loop_body_bind_nothing():
    model = BothWays(
        parse("""(int64 n, float[2] x) => (float[2] y) {
            y = Loop(n, "", x) <body = b(int64 i, bool go, float[2] a) => (bool go, float[9, 9] b) {
                b = Concat<axis = 0>(a, a)
            }>
        }""")
    )
    model.expect({"n": i64(2), "x": f32([1, 2])}, np.tile(f32([1, 2]), 4))


def test_keep_gives_values_that_would_be_fused_folded_or_deferred():
    w, x = random(3, 2), random(4, 3)
    source = parse(
        """(float[n, 3] x, int64[1] axes) => (y) {
            negated = Neg(w)
            p = MatMul(x, negated)
            r = Relu(p)
            s = ReduceSum(r, axes)
            y = Neg(s)
        }""",
        weights={"w": w},
    )
    s = np.maximum(x @ -w, 0).sum(1, keepdims=True)
    model = BothWays(source, keep=["p", "negated", "s", "w", "x", "y", "p"])
    model.expect({"x": x, "axes": i64([1])}, -s, x @ -w, -w, s, w, x)
    with pytest.raises(oarlock.InputError, match="cannot keep 'absent'"):
        oarlock.compile(source, keep=["absent"])


def test_shapes_fix_what_the_file_leaves_open():
    source = parse("(float[] x, float[n, 2] z) => (y) { y = Add(x, z) }")
    shapes = {"x": [-1, 2], "z": [3, -1]}
    assert "deferred(" in oarlock.compile(source).text()
    assert "deferred(" not in oarlock.compile(source, shapes=shapes).text()
    model = BothWays(source, shapes=shapes)
    model.expect({"x": random(1, 2), "z": random(3, 2)}, random(1, 2) + random(3, 2))
    model.expect_error({"x": random(1, 2), "z": random(4, 2)}, oarlock.InputError, "'z'")
    for wrong in ({"z": [3]}, {"z": [3, 5]}, {"absent": [1]}):
        with pytest.raises(oarlock.InputError, match=f"'{next(iter(wrong))}'"):
            oarlock.compile(source, shapes=wrong)


def test_arithmetic_on_sizes_wraps_as_that_on_tensors_does():
    model = BothWays(
        parse(
            """(float[n] x) => (wide, product, quotient) {
                size = Shape(x)
                both = Concat<axis = 0>(size, huge)
                narrow = Cast<to = 6>(both)
                wide = Cast<to = 7>(narrow)
                small = Cast<to = 6>(size)
                product = Mul(small, large)
                quotient = Div(huge, size)
            }""",
            weights={"huge": i64([2**40 + 5]), "large": np.int32([2**30])},
        )
    )
    model.expect({"x": random(6)}, i64([6, 5]), np.int32([-(2**31)]), i64([(2**40 + 5) // 6]))
