"""Rotary embeddings, however they are spelled, are one elementwise kernel."""

import numpy as np
import pytest

import oarlock
from both_ways import BothWays, i64
from models import parse, random
from operator_check import by_ort

INPUTS = "float[b, n, 3, 16] x, float[b, 1, n, 16] cos, float[b, 1, n, 16] sin"
BOUNDS = {
    "zero": i64([0]),
    "six": i64([6]),
    "half": i64([8]),
    "end": i64([2**62]),
    "last": i64([-1]),
}


def spelled_out(swapped, cut="half", other="heads"):
    return parse(
        f"""({INPUTS}) => (y) {{
            heads = Transpose<perm = [0, 2, 1, 3]>(x)
            doubled = Add(heads, heads)
            lower = Slice(heads, zero, {cut}, last)
            upper = Slice(heads, {cut}, end, last)
            minus_lower = Neg(lower)
            minus_upper = Neg(upper)
            swapped = Concat<axis = -1>({swapped})
            straight = Mul({other}, cos)
            crossed = Mul(sin, swapped)
            y = Add(straight, crossed)
        }}""",
        weights=BOUNDS,
    )


@pytest.mark.parametrize(
    ("model", "is_rotation"),
    [
        (spelled_out("minus_upper, lower"), True),
        (spelled_out("upper, lower"), True),
        (spelled_out("upper, minus_lower"), False),
        (spelled_out("minus_lower, upper"), False),
        (spelled_out("minus_upper, lower", cut="six"), False),
        (spelled_out("minus_upper, lower", other="doubled"), False),
    ],
    ids=["usual", "unsigned", "other sign", "unswapped", "uneven", "another tensor"],
)
def test_spelled_out(model, is_rotation):
    feeds = {
        "x": random(2, 5, 3, 16),
        "cos": random(2, 1, 5, 16),
        "sin": random(2, 1, 5, 16, seed=1),
    }
    BothWays(model).expect(feeds, *by_ort(model, feeds))
    assert ("concat" not in oarlock.compile(model).text()) == is_rotation


@pytest.mark.parametrize(
    "node",
    [
        "RotaryEmbedding<num_heads = 3>(x, cos, sin, positions)",
        "com.microsoft.RotaryEmbedding(x, positions, cos, sin)",
    ],
)
def test_operators_pass_over_their_input_once(node):
    model = parse(
        f"(float[b, n, 48] x, int64[b, n] positions) => (y) {{ y = {node} }}",
        opset=23,
        weights={"cos": random(9, 8), "sin": random(9, 8, seed=1)},
    )
    feeds = {"x": random(2, 4, 48), "positions": np.arange(8).reshape(2, 4)}
    BothWays(model).expect(feeds, *by_ort(model, feeds))
    lines = oarlock.compile(model).text().splitlines()
    kernels = [line for line in lines if any(f"= {k}(" in line for k in ("map", "concat", "copy"))]
    assert sum(", 3, " in line.partition("=")[0] for line in kernels) == 1
