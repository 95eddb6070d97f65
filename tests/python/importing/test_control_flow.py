"""If and Loop."""

import numpy as np
import pytest

import oarlock
from both_ways import BothWays, f32, i64
from models import parse, random

YES, NO = np.array(True), np.array(False)
X = f32([1, -2, 3])


def both_ways(text, **weights):
    return BothWays(parse(text, weights=weights))


def test_branches_use_outer_values_and_weights():
    w = random(3, 4)
    model = both_ways(
        """(bool c, float[n, 3] x) => (y) {
            r = Relu(x)
            y = If(c) <then_branch = a() => (p) { p = MatMul(r, w) },
                       else_branch = b() => (q) { t = Transpose(r) q = MatMul(t, x) }>
        }""",
        w=w,
    )
    for rows in (2, 0, 5):
        x = random(rows, 3)
        model.expect({"c": YES, "x": x}, np.maximum(x, 0) @ w)
        model.expect({"c": NO, "x": x}, np.maximum(x, 0).T @ x)


def test_nested_branches_see_every_enclosing_scope():
    model = both_ways("""(bool c, bool[1] d, float[3] x) => (y) {
        y = If(c) <
            then_branch = a() => (p) {
                m = Neg(x)
                p = If(d) <then_branch = aa() => (u) { u = Mul(m, x) },
                           else_branch = ab() => (v) { v = Identity(m) }>
            },
            else_branch = b() => (q) { q = Abs(x) }>
    }""")
    for c, d, y in [(YES, True, -X * X), (YES, False, -X), (NO, True, abs(X))]:
        model.expect({"c": c, "d": np.array([d]), "x": X}, y)


def test_a_value_of_one_branch_does_not_serve_the_other_or_what_follows():
    model = both_ways("""(bool c, float[3] x) => (y) {
        z = If(c) <then_branch = a() => (p) { p = Exp(x) },
                   else_branch = b() => (q) { e = Exp(x) q = Neg(e) }>
        again = Exp(x)
        y = Add(z, again)
    }""")
    model.expect({"c": NO, "x": X}, 0 * X)
    model.expect({"c": YES, "x": X}, 2 * np.exp(X))


def test_branches_may_differ_in_rank():
    model = both_ways("""(float[n, m] x) => (y, sizes) {
        rows = Shape<end = 1>(x)
        one = Constant<value_ints = [1]>()
        zero = Constant<value_ints = [0]>()
        c = Equal(rows, one)
        z = If(c) <then_branch = a() => (p) { p = Squeeze(x, zero) },
                   else_branch = b() => (q) { q = Identity(x) }>
        y = Softmax(z)
        sizes = Shape(y)
    }""")
    for shape, result in [((1, 4), (4,)), ((3, 2), (3, 2)), ((1, 5), (5,))]:
        y = np.full(result, 1 / shape[1], np.float32)
        model.expect({"x": np.ones(shape, np.float32)}, y, i64(result))


@pytest.mark.parametrize(
    "invalid", ["p = MatMul(w, w)", "p = Gather(w, far)", "p = Div(far, none)"]
)
def test_an_invalid_branch_fails_only_when_it_is_taken(invalid):
    model = both_ways(
        f"""(bool c, float[3] x) => (y) {{
            y = If(c) <then_branch = a() => (r) {{ [culprit] {invalid} r = Cast<to = 1>(p) }},
                       else_branch = b() => (q) {{ q = Neg(x) }}>
        }}""",
        w=random(2, 3),
        far=i64([7]),
        none=i64([0]),
    )
    model.expect_error({"c": YES, "x": X}, oarlock.Error, "culprit")
    model.expect({"c": NO, "x": X}, -X)


def test_a_failing_constant_that_a_deferred_branch_uses_fails_only_there():
    model = both_ways(
        """(bool c, float[3] x, int64[1] axes) => (y) {
            y = If(c) <
                then_branch = a() => (r) { [culprit] p = Gather(w, far) r = Unsqueeze(p, axes) },
                else_branch = b() => (q) { q = Neg(x) }>
        }""",
        w=random(2, 3),
        far=i64([7]),
    )
    model.expect({"c": NO, "x": X, "axes": i64([0])}, -X)
    model.expect_error({"c": YES, "x": X, "axes": i64([0])}, oarlock.Error, "culprit")


def test_two_invalid_branches_are_refused_at_once():
    model = parse("""(bool c, float[2, 3] x) => (y) {
        y = If(c) <then_branch = a() => (p) { p = MatMul(x, x) },
                   else_branch = b() => (q) { q = MatMul(x, x) }>
    }""")
    with pytest.raises(oarlock.ModelError, match="cannot multiply"):
        oarlock.compile(model)


def test_a_constant_condition_leaves_no_branch():
    model = parse(
        """(float[3] x) => (y) {
            y = If(c) <then_branch = a() => (p) { p = Concat<axis = 5>(x, x) },
                       else_branch = b() => (q) { q = Neg(x) }>
        }""",
        weights={"c": NO},
    )
    assert "if(" not in oarlock.compile(model).text()
    BothWays(model).expect({"x": X}, -X)


def test_a_condition_must_be_one_element():
    model = both_ways("""(bool[n] c, float[3] x) => (y) {
        [choice] y = If(c) <then_branch = a() => (p) { p = Abs(x) },
                            else_branch = b() => (q) { q = Neg(x) }>
    }""")
    for count in (0, 2):
        model.expect_error({"c": np.ones(count, bool), "x": X}, oarlock.InputError, "choice")
    model.expect({"c": np.ones(1, bool), "x": X}, abs(X))


def test_outputs_may_be_inputs_constants_or_repeated():
    w = f32([4, 5])
    model = both_ways(
        """(bool c, float[3] x) => (y1, y2, y3, x, w, y4) {
            y1, y2, y3 = If(c) <then_branch = a() => (x, w, x) {},
                                else_branch = b() => (q, q, q) { q = Neg(x) }>
            y4 = Identity(y1)
        }""",
        w=w,
    )
    for session in model.sessions:
        x = X.copy()
        outputs = session.run({"c": YES, "x": x})
        for count, output in enumerate(outputs.values()):
            output[...] = count
        assert [output[0] for output in outputs.values()] == list(range(6))
        np.testing.assert_array_equal(x, X)
    model.expect({"c": YES, "x": X}, X, w, X, X, w, X)
    model.expect({"c": NO, "x": X}, -X, -X, -X, X, w, -X)


def test_a_view_from_outside_is_read_in_a_branch_and_after_it():
    model = both_ways("""(bool c, float[n, m] x) => (y, z) {
        t = Transpose(x)
        y = If(c) <then_branch = a() => (t) {}, else_branch = b() => (q) { q = Transpose(t) }>
        z = Neg(t)
    }""")
    x = random(2, 3)
    model.expect({"c": YES, "x": x}, x.T, -x.T)
    model.expect({"c": NO, "x": x}, x, -x.T)


def test_a_size_that_a_branch_finds_is_known_after_it():
    model = both_ways("""(bool c, float[n] x) => (y) {
        z = If(c) <then_branch = a() => (p) { p = NonZero(x) },
                   else_branch = b() => (q) { q = Constant<value = int64[1, 1] {9}>() }>
        y = Shape(z)
    }""")
    model.expect({"c": YES, "x": f32([0, 1, 2])}, i64([1, 2]))
    model.expect({"c": NO, "x": f32([0, 1, 2])}, i64([1, 1]))
    model.expect({"c": YES, "x": f32([0])}, i64([1, 0]))


@pytest.mark.parametrize(
    ("limit", "start", "trips"), [(9, YES, 3), (2, YES, 2), (0, YES, 0), (-1, YES, 0), (9, NO, 0)]
)
def test_a_loop_ends_at_its_limit_or_its_condition(limit, start, trips):
    model = both_ways(
        """(int64 limit, bool start, float[3] x) => (y, rows, counts) {
            y, rows, counts = Loop(limit, start, x) <body = b(i, go, a) => (on, next, a, i) {
                on = Less(i, two)
                next = Add(a, x)
            }>
        }""",
        two=i64(2),
    )
    rows = f32([X * (trip + 1) for trip in range(trips)]).reshape(trips, 3)
    for _ in range(2):
        feeds = {"limit": i64(limit), "start": start, "x": X}
        model.expect(feeds, X * (trips + 1), rows, np.arange(trips))


def test_a_loop_without_a_limit_runs_while_its_condition_holds():
    model = both_ways(
        """(float x) => (y) {
            start = Less(x, end)
            y = Loop("", start, x) <body = b(i, go, a) => (on, next) {
                next = Add(a, a)
                on = Less(next, end)
            }>
        }""",
        end=f32(100),
    )
    model.expect({"x": f32(3)}, f32(192))
    model.expect({"x": f32(300)}, f32(300))


@pytest.mark.parametrize(("on", "trips"), [(YES, 4), (NO, 1)])
def test_the_condition_of_a_body_may_be_a_weight(on, trips):
    model = both_ways(
        """(int64 n, float[3] x) => (y) {
            y = Loop(n, yes, x) <body = b(i, go, a) => (on, next) { next = Add(a, x) }>
        }""",
        on=on,
        yes=YES,
    )
    model.expect({"n": i64(4), "x": X}, X * (trips + 1))


def test_a_carried_tensor_grows():
    model = both_ways("""(int64 n, float[0, 3] start, float[1, 3] x) => (y, sizes) {
        y, sizes = Loop(n, "", start) <body = b(i, go, a) => (go, next, size) {
            f = Cast<to = 1>(i)
            row = Mul(x, f)
            next = Concat<axis = 0>(a, row)
            size = Size(a)
        }>
    }""")
    for n in (5, 0, 1, 70):
        feeds = {"n": i64(n), "start": np.zeros((0, 3), np.float32), "x": X[None]}
        model.expect(feeds, np.arange(n, dtype=np.float32)[:, None] * X, 3 * np.arange(n))


def test_a_carried_tensor_changes_its_rank():
    model = both_ways(
        """(int64 n, float[3] x) => (y) {
            z = Loop(n, "", x) <body = b(i, go, a) => (go, next) {
                wider = Unsqueeze(a, zero)
                next = Neg(wider)
            }>
            y = Abs(z)
        }""",
        zero=i64([0]),
    )
    for n in (3, 0, 1, 20):
        model.expect({"n": i64(n), "x": X}, abs(X).reshape((1,) * n + (3,)))


def test_carried_values_rotate_repeat_and_come_from_outside():
    model = both_ways(
        """(int64 n, float[1] p, float[2] q, float[3] r) => (y1, y2, y3, y4, y5, y6, y7) {
            y1, y2, y3, y4, y5, y6, y7 = Loop(n, "", p, q, r, p, p, p, n) <
                body = b(i, go, a1, a2, a3, a4, a5, a6, a7) => (go, a2, a3, m, m, q, w, i) {
                    m = Neg(a1)
                }>
        }""",
        w=f32([7]),
    )
    p, q, r = f32([1]), f32([2, 3]), X
    for n in range(5):
        state = [p, q, r, p, p, p, i64(n)]
        for trip in range(n):
            state = [state[1], state[2], -state[0], -state[0], q, f32([7]), i64(trip)]
        model.expect({"n": i64(n), "p": p, "q": q, "r": r}, *state)


def test_two_carried_values_swap():
    model = both_ways("""(int64 n, float[k] p, float[l] q) => (y, z) {
        y, z = Loop(n, "", p, q) <body = b(i, go, a, b) => (go, b, a) {}>
    }""")
    model.expect({"n": i64(3), "p": X, "q": X[:1]}, X[:1], X)
    model.expect({"n": i64(4), "p": X, "q": X[:1]}, X, X[:1])


def test_the_rows_of_an_inner_loop_start_afresh_at_each_outer_trip():
    model = both_ways("""(int64 n, int64 m) => (table) {
        table = Loop(n, "") <body = outer(i, go) => (go, row) {
            row = Loop(m, "") <body = inner(j, on) => (on, cell) { cell = Mul(i, j) }>
        }>
    }""")
    for n, m in [(3, 4), (2, 1), (2, 0)]:
        model.expect({"n": i64(n), "m": i64(m)}, np.outer(np.arange(n), np.arange(m)))


def test_the_rows_of_an_inner_loop_may_be_the_outer_condition():
    model = both_ways(
        """(int64 n) => (trips) {
            trips = Loop(n, yes) <body = outer(i, go) => (more, i) {
                more = Loop(one, "") <body = inner(j, on) => (on, cell) { cell = Less(i, two) }>
            }>
        }""",
        yes=YES,
        one=i64(1),
        two=i64(2),
    )
    model.expect({"n": i64(9)}, np.arange(3))


def test_an_inner_loop_takes_its_limit_from_the_outer_and_branches():
    model = both_ways(
        """(int64 n, int64 start) => (y) {
            y = Loop(n, "", start) <body = outer(i, go, a) => (go, b) {
                b = Loop(i, "", a) <body = inner(j, on, c) => (on, d) {
                    small = Less(j, two)
                    d = If(small) <then_branch = t() => (u) { u = Add(c, i) },
                                   else_branch = e() => (v) { v = Mul(c, two) }>
                }>
            }>
        }""",
        two=i64(2),
    )
    total = 1
    for i in range(6):
        for j in range(i):
            total = total + i if j < 2 else total * 2
    model.expect({"n": i64(6), "start": i64(1)}, i64(total))


def test_loops_that_each_grow_a_tensor_nest_deeply():
    depth = 24
    body = f"r{depth} = Concat<axis = 0>(a{depth}, x)"
    for k in reversed(range(depth)):
        body = f"""r{k} = Loop(n, "", a{k}) <body = b(i{k}, go{k}, a{k + 1}) => (go{k}, r{k + 1}) {{
            {body} }}>"""
    model = both_ways(f"(int64 n, float[3] a0, float[3] x) => (r0) {{ {body} }}")
    model.expect({"n": i64(1), "a0": X, "x": -X}, np.concatenate([X, -X]))


def test_rows_must_keep_their_shape():
    model = both_ways("""(int64 n, float[3] x) => (y, rows) {
        [growing] y, rows = Loop(n, "", x) <body = b(i, go, a) => (go, next, next) {
            next = Concat<axis = 0>(a, x)
        }>
    }""")
    model.expect_error({"n": i64(2), "x": X}, oarlock.InputError, "growing.*shape")
    model.expect({"n": i64(1), "x": X}, np.tile(X, 2), np.tile(X, (1, 2)))


def test_a_loop_carries_a_sequence():
    model = both_ways("""(int64 n, float[3] x) => (items) {
        empty = SequenceEmpty()
        items = Loop(n, "", empty) <body = b(i, go, a) => (go, next) {
            f = Cast<to = 1>(i)
            item = Mul(x, f)
            next = SequenceInsert(a, item)
        }>
    }""")
    for n in (3, 0):
        model.expect({"n": i64(n), "x": X}, [X * k for k in range(n)])


def test_a_body_that_fails_for_its_constants_does_no_harm_in_a_loop_of_no_trips():
    model = both_ways(
        """(int64 n, float[3] x) => (y) {
            y = Loop(n, "", x) <body = b(i, go, a) => (go, next) {
                [culprit] picked = Gather(w, far)
                next = Add(a, picked)
            }>
        }""",
        w=random(2, 3),
        far=i64(7),
    )
    model.expect({"n": i64(0), "x": X}, X)
    model.expect_error({"n": i64(1), "x": X}, oarlock.InputError, "culprit")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("b(i, go, a) => (go) {}", "1 carried values"),
        ("b(i, go) => (go, x) {}", "takes 2 inputs"),
        ("b(i, go, a, extra) => (go, a) {}", "'extra' is given no value"),
        ("b(i, go, a) => (a, a) {}", "condition must be one bool"),
    ],
)
def test_a_malformed_body_is_refused(body, message):
    model = parse(f'(int64 n, float[3] x) => (y) {{ [bad] y = Loop(n, "", x) <body = {body}> }}')
    with pytest.raises(oarlock.ModelError, match=f"bad.*{message}"):
        oarlock.compile(model)
