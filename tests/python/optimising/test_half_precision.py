"""Models in half precision fuse as those in float32 do, and are at least as exact for it."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

import oarlock
from models import parse, random

LAYER = """({0}[n, 16] x, {0}[n] mask, bool[16] kept) => (y, sizes) {{
    mean = ReduceMean(x, last)
    centered = Sub(x, mean)
    square = Mul(centered, centered)
    variance = ReduceMean(square, last)
    spread = Add(variance, epsilon)
    root = Sqrt(spread)
    normal = Div(centered, root)
    product = MatMul(normal, w)
    q = Add(product, bias)
    k = Transpose(q)
    scores = MatMul(q, k)
    masked = Add(scores, mask)
    weights = Softmax(masked)
    mixed = MatMul(weights, x)
    both = Concat<axis = 0>(mixed, q)
    y = Where(kept, both, epsilon)
    sizes = Shape(scores)
}}"""


@pytest.mark.parametrize(
    ("name", "dtype"), [("float16", np.float16), ("bfloat16", ml_dtypes.bfloat16)]
)
def test_a_layer_fuses_and_rounds_once(name, dtype):
    weights = {"w": random(16, 16) / 8, "bias": random(16) / 8, "epsilon": np.float32(0.125)}
    feeds = {"x": random(5, 16, seed=1), "mask": random(5)}

    def run(name, stored):
        def convert(arrays):
            return {key: a.astype(dtype).astype(stored) for key, a in arrays.items()}

        model = parse(LAYER.format(name), weights=convert(weights) | {"last": np.array([-1])})
        program = oarlock.compile(model)
        outputs = oarlock.Session(program).run(convert(feeds) | {"kept": random(16) > -1})
        return outputs["y"], program.text()

    y, text = run(name, dtype)
    assert "norm(" in text and "attention(" in text and "epilogue=" in text
    assert y.dtype == dtype
    exact, _ = run("float", np.float32)
    half_a_step = float(ml_dtypes.finfo(dtype).eps) / 2
    np.testing.assert_allclose(y.astype(np.float32), exact, rtol=half_a_step, atol=1e-5)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_cast_in_the_model_rounds(dtype):
    to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    model = parse(f"""(float[n] x) => (y) {{
        tripled = Sum(x, x, x)
        narrow = Cast<to = {to}>(tripled)
        negated = Neg(narrow)
        y = Cast<to = 1>(negated)
    }}""")
    x = np.append(random(40), np.float32(3e4))
    with np.errstate(over="ignore"):
        expected = -(x + x + x).astype(dtype).astype(np.float32)
    np.testing.assert_array_equal(oarlock.Session(model).run({"x": x})["y"], expected)
