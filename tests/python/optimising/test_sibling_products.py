"""Products that share their left side become one, where that costs no copy and no memory."""

import re

import numpy as np
import pytest

import oarlock
from both_ways import assert_outputs
from models import parse, random
from saved_files import contents_of, reloaded

X = random(2, 3, 32) / 8
COLUMNS = {"a": 32, "b": 32, "c": 32, "d": 32, "e": 32, "narrow": 16, "odd": 20}
WEIGHTS = {name: random(32, n, seed=i + 1) / 4 for i, (name, n) in enumerate(COLUMNS.items())}
WEIGHTS |= {"u": random(32, seed=10), "v": random(1, 1, 32, seed=11), "one": random(1, seed=12)}
JOINED = "y = Concat<axis = -1>(p, q)"


def model_of(body, weights=WEIGHTS):
    return parse(f"(float[n, m, 32] x) => (float[] y) {{ {body} }}", weights=weights)


def widths(program):
    return sorted(int(n) for n in re.findall(r"matmul\(.*columns=(\d+)", program.text()))


def check(model, feeds, **options):
    __tracebackhide__ = True
    program = oarlock.compile(model, **options)
    expected = oarlock.Session(model, optimize=False, **options).run(feeds).values()
    for each in (program, reloaded(program)):
        assert_outputs(oarlock.Session(each).run(feeds), *expected)
    return program


@pytest.mark.parametrize("quantize", [None, "int4"])
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (f"p = MatMul(x, a) q = MatMul(x, narrow) {JOINED}", [48]),
        (f"s = MatMul(x, a) p = Add(s, u) t = MatMul(x, b) q = Add(t, v) {JOINED}", [64]),
        (f"s = MatMul(x, a) p = Relu(s) t = MatMul(x, b) q = Relu(t) {JOINED}", [64]),
        # The second one's weights are worked out after the first product.
        (f"p = MatMul(x, a) t = Transpose(b) q = MatMul(x, t) {JOINED}", [64]),
        (
            " ".join(f"p{w} = MatMul(x, {w})" for w in "abcde")
            + " y = Concat<axis = 0>(pa, pb, pc, pd, pe)",
            [32, 128],
        ),
        # Other epilogues, other left sides, and a part of a panel.
        (f"s = MatMul(x, a) p = Relu(s) q = MatMul(x, b) {JOINED}", [32, 32]),
        (f"s = MatMul(x, a) p = Add(s, x) t = MatMul(x, b) q = Add(t, x) {JOINED}", [32, 32]),
        (f"s = MatMul(x, a) p = Add(s, one) t = MatMul(x, b) q = Add(t, u) {JOINED}", [32, 32]),
        (f"p = MatMul(x, a) q = MatMul(p, b) {JOINED}", [32, 32]),
        (f"p = MatMul(x, odd) q = MatMul(x, b) {JOINED}", [20, 32]),
        # Softmax would need a copy.
        (f"s = MatMul(x, a) p = Softmax(s) q = MatMul(x, b) {JOINED}", [32, 32]),
        # A weight would be held twice.
        (
            "p = MatMul(x, a) q = MatMul(x, b) r = Neg(x) s = MatMul(r, a)"
            " y = Concat<axis = 0>(p, q, s)",
            [32, 32, 32],
        ),
    ],
)
def test_which_are_merged(body, expected, quantize):
    assert widths(check(model_of(body), {"x": X}, quantize=quantize)) == expected


ATTENTION = """
    q = MatMul(x, a) k = MatMul(x, b) w = MatMul(x, c)
    y = com.microsoft.MultiHeadAttention<num_heads = 2>(q, k, w)
"""


@pytest.mark.parametrize("shape", [(1, 1, 32), (2, 3, 32), (1, 70, 32), (0, 3, 32)])
def test_attention_reads_the_parts_where_they_lie(shape):
    program = check(model_of(ATTENTION), {"x": random(*shape) / 8})
    assert widths(program) == [96]
    assert "copy(" not in program.text().partition("main(")[2]


def test_in_a_branch_but_not_across_one():
    model = model_of("""
        before = MatMul(x, c)
        sum = ReduceSum<keepdims = 0>(x)
        go = Greater(sum, one)
        r = If(go) <
            then_branch = t() => (float[] j) {
                p = MatMul(x, a) q = MatMul(x, b) j = Concat<axis = -1>(p, q)
            },
            else_branch = f() => (float[] z) { z = Concat<axis = -1>(x, x) }>
        after = MatMul(x, d)
        y = Concat<axis = -1>(before, r, after)
    """)
    for x in (abs(X), -abs(X)):
        assert widths(check(model, {"x": x})) == [32, 32, 64]


def test_one_of_the_weights_can_be_updated():
    session = oarlock.Session(model_of(f"p = MatMul(x, a) q = MatMul(x, b) {JOINED}"), weights={})
    session.update_weights({"b": WEIGHTS["c"]})
    assert_outputs(session.run({"x": X}), X @ np.hstack([WEIGHTS["a"], WEIGHTS["c"]]))


@pytest.mark.parametrize(("quantize", "bits"), [(None, 32), ("int8", 8.5)])
def test_a_file_with_a_fallback_holds_the_weights_once(quantize, bits):
    weights = {"a": random(32, 2048), "b": random(32, 2048, seed=1)}
    model = parse(
        f"""(float[n, 3, 32] x, float[n, 1, 1] shift) => (float[] y) {{
            s = Add(x, shift) p = MatMul(s, a) q = MatMul(s, b) {JOINED}
        }}""",
        weights=weights,
    )
    for n in (2, 1):
        program = check(model, {"x": X, "shift": random(n, 1, 1) / 8}, quantize=quantize)
    assert widths(program) == [4096]
    assert len(contents_of(program)) < 1.1 * 32 * 4096 * bits / 8
