"""Quantised and half-precision weights give the right products, and stay small in memory."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

import oarlock
from both_ways import DEVICE
from models import build, random
from operator_check import by_ort
from saved_files import reloaded

DEPTH, COLUMNS = 200, 37


def integers(low, high, *shape, dtype=np.uint8, seed=0):
    return np.random.default_rng(seed).integers(low, high, shape).astype(dtype)


def scales(*shape, dtype=np.float32):
    return np.random.default_rng(1).uniform(0.01, 0.03, shape).astype(dtype)


def model_of(nodes, weights, x):
    return build(nodes, {"x": x}, ["y"], weights=weights)


def assert_close(actual, expected, tolerance=1e-5):
    __tracebackhide__ = True
    assert actual.shape == expected.shape
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def check(model, x, expected, tolerance=1e-5, is_narrow=True):
    __tracebackhide__ = True
    program = oarlock.compile(model, device=DEVICE)
    assert ("narrow_matmul" in program.text()) == is_narrow
    for each in (program, reloaded(program), oarlock.compile(model, device=DEVICE, optimize=False)):
        assert_close(oarlock.Session(each).run({"x": x})["y"], expected, tolerance)


def nbits(x, bits=4, block=32, zeros=None, level=0, columns=COLUMNS, **changes):
    depth, dtype = x.shape[-1], x.dtype
    blocks = -(-depth // block)
    weights = {
        "codes": integers(0, 256, columns, blocks, block * bits // 8),
        "scales": scales(columns, blocks, dtype=dtype),
        "bias": random(columns).astype(dtype),
    }
    if zeros == "packed":
        weights["zeros"] = integers(0, 256, columns, -(-blocks * bits // 8), seed=2)
    elif zeros == "floats":
        weights["zeros"] = (random(columns, blocks) + 2 ** (bits - 1)).astype(dtype)
    options = {"K": depth, "N": columns, "bits": bits, "block_size": block, "accuracy_level": level}
    for name, value in changes.items():
        (weights if name in weights else options)[name] = value
    inputs = ["x", "codes", "scales", "zeros" if zeros else "", "", "bias"]
    node = helper.make_node("MatMulNBits", inputs, ["y"], "n", domain="com.microsoft", **options)
    return model_of([node], weights, x)


@pytest.mark.parametrize("rows", [1, 5, 40])
@pytest.mark.parametrize("block", [16, 32, 64, 128, 256])
@pytest.mark.parametrize(
    ("bits", "zeros"), [(4, None), (4, "packed"), (4, "floats"), (8, None), (8, "packed")]
)
def test_matmul_nbits(rows, block, bits, zeros):
    x = random(1, rows, DEPTH)
    model = nbits(x, bits, block, zeros)
    check(model, x, by_ort(model, {"x": x})[0])


def test_matmul_nbits_in_half_precision():
    x = random(3, DEPTH).astype(np.float16)
    model = nbits(x, zeros="packed")
    check(model, x, by_ort(model, {"x": x})[0], 2e-3)


@pytest.mark.parametrize("rows", [1, 40])
@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("block", [16, 32, 128])
def test_rounded_activations_are_as_accurate_as_onnx_runtimes(rows, bits, block):
    x = random(rows, 256)
    (exact,) = by_ort(nbits(x, bits, block, "packed"), {"x": x})
    model = nbits(x, bits, block, "packed", level=4)
    ours = oarlock.Session(model, device=DEVICE).run({"x": x})["y"]
    (theirs,) = by_ort(model, {"x": x})
    assert np.linalg.norm(ours - exact) <= 1.01 * np.linalg.norm(theirs - exact)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"block_size": 24}, "block_size is 24, but must be a power of two"),
        ({"block_size": 8}, "block_size is 8"),
        ({"block_size": 2**62}, "block_size is"),
        ({"accuracy_level": 5}, "accuracy_level is 5"),
        ({"scales": scales(COLUMNS, 6)}, r"the scales are float32\[37, 6\].*\[37, 7\]"),
        ({"scales": scales(7, COLUMNS)}, "the scales are"),
        ({"scales": integers(0, 9, COLUMNS, 7)}, "the scales must be floats"),
        ({"codes": integers(0, 9, COLUMNS, 7, 8)}, "the weights are"),
        ({"K": 199}, "the left operand must have shape"),
        ({"N": 2**62}, "the weights are"),
    ],
)
def test_malformed_weights_are_refused_at_load(changes, message):
    with pytest.raises(oarlock.ModelError, match=f"'n'.*{message}"):
        oarlock.Session(nbits(random(1, DEPTH), **changes))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("block", ["tensor", "column", 16, 64, 512])
def test_dequantize_linear_into_a_product(dtype, has_zeros, transposed, block):
    limits = ml_dtypes.iinfo(dtype)
    low, high = int(limits.min), int(limits.max) + 1
    size = DEPTH if isinstance(block, str) else block
    shape = (1, 1) if block == "tensor" else (-(-DEPTH // size), COLUMNS)
    codes, scale = integers(low, high, DEPTH, COLUMNS, dtype=dtype), scales(*shape)
    zeros = integers(low, high, *shape, dtype=dtype, seed=3)
    centered = codes.astype(np.float64) - has_zeros * zeros.astype(int).repeat(size, 0)[:DEPTH]
    x = random(2, DEPTH)
    expected = x @ (centered * scale.repeat(size, 0)[:DEPTH])

    weights = {"codes": codes, "scale": scale} | ({"zeros": zeros} if has_zeros else {})
    weights = {name: (w.T if transposed else w).squeeze() for name, w in weights.items()}
    options = {"axis": int(not transposed)}
    if not isinstance(block, str):
        options = {"axis": int(transposed), "block_size": block}
        weights = {
            n: np.expand_dims(w, options["axis"]) if w.ndim < 2 else w for n, w in weights.items()
        }
    nodes = [
        helper.make_node("DequantizeLinear", list(weights), ["w"], **options),
        helper.make_node("Gemm", ["x", "w"], ["y"], transB=int(transposed)),
    ]
    check(model_of(nodes, weights, x), x, expected)


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((64,), {"axis": 0}),
        ((8, 64), {"axis": 0, "block_size": 8}),
        ((64, 4), {"axis": 1, "block_size": 16}),
        ((64, 1), {"axis": 1, "block_size": 64}),
    ],
)
def test_other_arrangements_of_scales_are_expanded(shape, options):
    weights = {"codes": integers(-128, 128, 64, 64, dtype=np.int8), "scale": scales(*shape)}
    nodes = [
        helper.make_node("DequantizeLinear", list(weights), ["w"], **options),
        helper.make_node("MatMul", ["x", "w"], ["y"]),
    ]
    x = random(2, 64)
    model = model_of(nodes, weights, x)
    check(model, x, by_ort(model, {"x": x})[0], is_narrow=False)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("rows", [1, 40])
def test_half_precision(dtype, rows):
    w, bias = random(COLUMNS, DEPTH).astype(dtype), random(COLUMNS).astype(dtype)
    x = random(rows, DEPTH, seed=1).astype(dtype)
    expected = x.astype(np.float64) @ w.astype(np.float64).T
    gemm = helper.make_node("Gemm", ["x", "w", "bias"], ["y"], transB=1)
    check(model_of([gemm], {"w": w, "bias": bias}, x), x, expected + bias.astype(np.float64), 5e-3)

    x = x.astype(np.float32)
    nodes = [
        helper.make_node("Cast", ["w"], ["wide"], to=TensorProto.FLOAT),
        helper.make_node("MatMul", ["x", "wide"], ["y"]),
    ]
    check(model_of(nodes, {"w": w.T}, x), x, expected)


def saved_bytes(model, tmp_path):
    """A saved program holds the weights as a session does."""
    oarlock.compile(model).save(tmp_path / "model.oar")
    return (tmp_path / "model.oar").stat().st_size


def test_products_keep_their_weights_small(tmp_path):
    model = nbits(random(1, 1024), zeros="packed", columns=1024)
    assert saved_bytes(model, tmp_path) < 1.1 * len(model)


LOOKUPS = {
    "half": ("Cast", {"table": random(2048, 256).astype(np.float16)}, {"to": TensorProto.FLOAT}),
    "bytes": ("DequantizeLinear", {"table": integers(0, 256, 2048, 256), "s": scales()}, {}),
    "bytes by row": (
        "DequantizeLinear",
        {"table": integers(0, 256, 2048, 256), "s": scales(2048), "z": integers(0, 256, 2048)},
        {"axis": 0},
    ),
    "bytes by column": (
        "DequantizeLinear",
        {"table": integers(0, 256, 2048, 256), "s": scales(256), "z": integers(0, 256, 256)},
        {"axis": 1},
    ),
    "blocks": (
        "GatherBlockQuantized",
        {"table": integers(-8, 8, 4096, 256, dtype=ml_dtypes.int4), "s": scales(4096, 8)},
        {"block_size": 32, "domain": "com.microsoft"},
    ),
}


@pytest.mark.parametrize("kind", LOOKUPS)
def test_lookups_keep_their_tables_small(kind, tmp_path):
    op, weights, options = LOOKUPS[kind]
    if kind == "blocks":
        nodes = [helper.make_node(op, ["table", "x", "s"], ["y"], **options)]
    else:
        nodes = [
            helper.make_node(op, list(weights), ["wide"], **options),
            helper.make_node("Gather", ["wide", "x"], ["y"]),
        ]
    x = integers(-2048, 2048, 2, 3, dtype=np.int64)
    model = model_of(nodes, weights, x)
    check(model, x, by_ort(model, {"x": x})[0], is_narrow=False)
    assert saved_bytes(model, tmp_path) < 1.1 * len(model)


def test_quantised_weights_can_be_updated():
    x = random(2, DEPTH)
    changes = {"scales": scales(COLUMNS, 7) * 2, "codes": integers(0, 256, COLUMNS, 7, 16, seed=5)}
    session = oarlock.Session(nbits(x), device=DEVICE, weights={"bias": random(COLUMNS)})
    session.update_weights(changes)
    assert_close(session.run({"x": x})["y"], by_ort(nbits(x, **changes), {"x": x})[0])
