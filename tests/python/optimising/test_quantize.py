"""`quantize=` and `--quantize`: what is rounded, how well, and what still works afterwards."""

import json
import pickle
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import oarlock
from both_ways import DEVICE
from models import MLP, MLP_WEIGHTS, build, mlp, parse, random
from oarlock import rpc
from processes import run_cli
from saved_files import contents_of, reloaded
from serving import serving

X = random(3, 64)
W = random(64, 48, seed=1)
# Of normal weights. Plain rounding by the largest magnitude gives 0.086 at 4 bits.
ERRORS = {"int8": 0.006, "int4": 0.083}


def error(actual, exact):
    exact = np.asarray(exact, np.float64)
    return np.linalg.norm(actual.astype(np.float64) - exact) / np.linalg.norm(exact)


def product(w):
    depth, columns = w.shape
    text = f"(float[n, {depth}] x) => (float[n, {columns}] y) {{ y = MatMul(x, w) }}"
    return parse(text, weights={"w": w})


def rounded(w, kind="int4", **options):
    session = oarlock.Session(product(w), quantize=kind, **options)
    return session.run({"x": np.eye(len(w), dtype=np.float32)})["y"]


def matrices(model, kind="int4"):
    return oarlock.compile(model, quantize=kind).quantization().matrices


def run(model, feeds, **options):
    return oarlock.Session(model, **options).run(feeds)["y"]


def check(model, feeds, expected, names=("w",), kind="int4"):
    """Optimised and not, and saved."""
    __tracebackhide__ = True
    program = oarlock.compile(model, quantize=kind, device=DEVICE)
    assert program.quantization().matrices == list(names)
    plain = oarlock.compile(model, quantize=kind, device=DEVICE, optimize=False)
    tolerance = 1e-5 if expected.dtype.itemsize > 2 else 1e-2
    for each in (program, reloaded(program), plain):
        assert error(run(each, feeds), expected) < tolerance
    return program


@pytest.mark.parametrize("kind", ERRORS)
@pytest.mark.parametrize("magnitude", [1, 1e-20, 1e-4, 1e7, 1e30])
@pytest.mark.parametrize("shape", [(256, 128), (200, 37)])
def test_rounding(kind, magnitude, shape):
    w = random(*shape) * np.float32(magnitude)
    assert ERRORS[kind] / 2 < error(rounded(w, kind), w) < ERRORS[kind]


@pytest.mark.parametrize("kind", ERRORS)
def test_blocks_of_zeros_and_denormals(kind):
    w = W.copy()
    w[:32, 3], w[32:, 5] = 0, 1e-42
    actual = rounded(w, kind)
    assert not actual[:32, 3].any()
    assert not actual[32:, 5].any()
    assert not rounded(np.zeros_like(W), kind).any()


def test_weights_that_four_bits_can_express_stay_exact():
    w = np.random.default_rng(0).integers(-8, 8, W.shape).astype(np.float32)
    w[::32] = -8
    np.testing.assert_array_equal(rounded(w / 4), w / 4)


@pytest.mark.parametrize(
    ("body", "stored"),
    [
        ("y = Gemm(x, w)", W),
        ("y = Gemm<transB = 1>(x, w)", W.T),
        ("t = Transpose(w) u = Identity(t) y = MatMul(x, u)", W.T),
        ("t = Transpose<perm = [1, 0]>(w) y = Gemm<transB = 1>(x, t)", W),
        ("t = Transpose<perm = [0, 1]>(w) y = MatMul(x, t)", W),
        ("y = com.microsoft.FusedMatMul<transB = 1>(x, w)", W.T),
    ],
)
def test_spellings_of_a_product(body, stored):
    model = parse(f"(float[n, 64] x) => (float[n, 48] y) {{ {body} }}", weights={"w": stored})
    text = check(model, {"x": X}, X @ rounded(W)).text()
    assert "narrow_matmul" in text
    assert "narrow_rows" not in text


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("is_cast", [False, True])
def test_half_precision_weights(dtype, is_cast):
    w, x = W.astype(dtype), X if is_cast else X.astype(dtype)
    nodes = [
        helper.make_node("Cast", ["w"], ["v"], to=helper.np_dtype_to_tensor_dtype(x.dtype)),
        helper.make_node("MatMul", ["x", "v"], ["y"]),
    ]
    expected = (x.astype(np.float32) @ rounded(w.astype(np.float32))).astype(dtype)
    program = check(build(nodes, {"x": x}, ["y"], weights={"w": w}), {"x": x}, expected)
    assert "narrow_rows" not in program.text()


def test_weights_in_constant_nodes_and_among_the_inputs():
    multiply = helper.make_node("MatMul", ["x", "w"], ["y"])
    constant = helper.make_node("Constant", [], ["w"], value=numpy_helper.from_array(W))
    check(build([constant, multiply], {"x": X}, ["y"]), {"x": X}, X @ rounded(W))
    listed = build([multiply], {"x": X, "w": W}, ["y"], weights={"w": W})
    program = check(listed, {"x": X}, X @ rounded(W))
    with pytest.raises(oarlock.InputError, match="'w'"):
        run(program, {"x": X, "w": W})


def test_subgraphs():
    model = onnx.load_from_string(
        parse(
            """(bool c, float[n, 64] x) => (float[n, 48] y) {
                y = If(c) <then_branch = a() => (float[n, 48] p) { p = MatMul(x, w) },
                           else_branch = b() => (float[n, 48] q) { q = MatMul(x, inner) }>
            }""",
            weights={"w": W},
        )
    )
    model.graph.node[0].attribute[1].g.initializer.append(numpy_helper.from_array(-2 * W, "inner"))
    for condition, factor in [(True, 1), (False, -2)]:
        feeds = {"c": np.array(condition), "x": X}
        check(model.SerializeToString(), feeds, factor * X @ rounded(W), ["inner", "w"])


DEFERRED = parse(
    """(float[n, 1, 64] x, int64[k] axes) => (float[] y) {
        s = Squeeze(x, axes)
        y = MatMul(s, w)
    }""",
    weights={"w": W},
)
DEFERRED_FEEDS = {"x": X[:, None], "axes": np.array([1])}


def test_deferred_functions():
    check(DEFERRED, DEFERRED_FEEDS, X @ rounded(W))
    session = oarlock.Session(DEFERRED, quantize="int4", weights={})
    session.run(DEFERRED_FEEDS)
    session.update_weights({"w": -W})
    assert error(session.run(DEFERRED_FEEDS)["y"], -X @ rounded(W)) < 1e-5


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_tables_take_eight_bits(dtype):
    table, ids = random(1030, 40).astype(dtype), np.array([[0, -1, 517]], np.int32)
    nodes = [helper.make_node("Gather", ["w", "ids"], ["y"])]
    model = build(nodes, {"ids": ids}, ["y"], weights={"w": table})
    expected = rounded(table.T.astype(np.float32), "int8").T[ids].astype(dtype)
    program = check(model, {"ids": ids}, expected)
    assert len(contents_of(oarlock.compile(model, quantize="int4"))) < 2 * table.size
    with pytest.raises(oarlock.InputError, match="1030"):
        run(program, {"ids": ids + 513})


def test_a_tied_table_is_held_once_even_with_a_fallback():
    table, ids = random(2048, 64), np.array([5, 2047])
    model = parse(
        """(int64[n] ids, float[n, 1] x) => (float[n, 2048] y) {
            rows = Gather(w, ids)
            sum = Add(rows, x)
            y = Gemm<transB = 1>(sum, w)
        }""",
        weights={"w": table},
    )
    small = rounded(table.T, "int8")
    for x in (np.zeros((2, 1), np.float32), np.zeros((1, 1), np.float32)):
        check(model, {"ids": ids, "x": x}, small.T[ids] @ small)
    assert len(contents_of(oarlock.compile(model, quantize="int4"))) < 1.15 * table.size


@pytest.mark.parametrize(
    ("body", "w"),
    [
        ("y = MatMul(x, w)", W[:, :15]),
        ("y = MatMul(x, w)", W[None]),
        ("y = MatMul(x, w)", np.where(W > 3, np.float32("inf"), W)),
        ("y = MatMul(x, w)", np.where(W > 3, np.float32("nan"), W)),
        ("y = MatMul(x, w)", np.where(W > 3, np.finfo(np.float32).min, W)),
        ("p = MatMul(x, w) s = ReduceSum(w) y = Add(p, s)", W),
        ("p = MatMul(x, w) y = Gemm<transB = 1>(p, w)", W),
        ("t = Transpose(x) y = MatMul(w, t)", W.T),
        ("i = ArgMax<axis = 1>(x) y = Gather(w, i)", W),
    ],
)
def test_what_is_left_alone(body, w):
    model = parse(f"(float[n, 64] x) => (float[] y) {{ {body} }}", weights={"w": w})
    assert matrices(model) == []
    np.testing.assert_array_equal(run(model, {"x": X}, quantize="int4"), run(model, {"x": X}))


def test_binding_and_updating_round_the_new_weights(tmp_path):
    expected = X @ rounded(W)
    oarlock.weights.save({"w": -W}, tmp_path / "floats")
    program = oarlock.compile(product(W), quantize="int4")
    program.save(tmp_path / "m.oar", weights=tmp_path / "small")
    assert set(oarlock.weights.load(tmp_path / "small")) == {"w#quantized", "w#quantization"}
    assert error(run(tmp_path / "m.oar", {"x": X}), expected) < 1e-5
    for model in (program, tmp_path / "m.oar"):
        session = oarlock.Session(model, weights=tmp_path / "floats")
        assert error(session.run({"x": X})["y"], -expected) < 1e-5
        session.update_weights({"w": 2 * W})
        for bad, message in [
            (W.T, "'w' has the wrong shape"),
            (W * np.float32("inf"), "'w' cannot be quantised"),
            (W * np.float32(1e9), "'w' cannot be quantised"),
        ]:
            with pytest.raises(oarlock.InputError, match=message):
                session.update_weights({"w": bad})
        assert error(pickle.loads(pickle.dumps(session)).run({"x": X})["y"], 2 * expected) < 1e-5
    with pytest.raises(oarlock.InputError, match="missing: 'w'"):
        oarlock.Session(tmp_path / "m.oar", weights={})


def test_pickles_and_servers_quantise_too():
    program = oarlock.compile(MLP, quantize="int4")
    expected = run(program, {"x": X})
    assert error(expected, mlp(X)) > 0.01
    with serving() as server, rpc.connect(server.address) as remote:
        for session in (
            pickle.loads(pickle.dumps(oarlock.Session(MLP, quantize="int4"))),
            remote.load(MLP, quantize="int4"),
            remote.load(program),
        ):
            assert error(session.run({"x": X})["y"], expected) < 1e-5
        for compiled in (program, reloaded(program)):
            for opener in (oarlock.Session, remote.load):
                with pytest.raises(oarlock.InputError, match="compiled already"):
                    opener(compiled, quantize="int8")


@pytest.mark.parametrize("value", ["int2", "", "INT8", 8, True])
def test_bad_values(value):
    with pytest.raises(oarlock.InputError, match="quantize must be 'int8', 'int4' or None"):
        oarlock.Session(MLP, quantize=value)


@pytest.mark.parametrize(("kind", "bits"), [("int8", 8.5), ("int4", 4.5)])
def test_reports(kind, bits, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mlp.onnx").write_bytes(MLP)
    np.save("x.npy", X)
    command = ["compile", "mlp.onnx", "-o", "mlp.oar", "--quantize", kind, "--input", "x=x.npy"]
    printed = json.loads(run_cli(*command, "--json").stdout)["quantization"]
    report = oarlock.compile("mlp.onnx", quantize=kind).quantization({"x": X})

    y, exact = run("mlp.oar", {"x": X}), mlp(X)
    cosine = np.vdot(y, exact) / np.linalg.norm(y.astype(np.float64)) / np.linalg.norm(exact)
    errors = {"relative": error(y, exact), "cosine": cosine, "largest": np.abs(y - exact).max()}
    before = sum(w.nbytes for w in MLP_WEIGHTS.values())
    for each in (printed, vars(report) | {"errors": {"y": vars(report.errors["y"])}}):
        assert each["errors"] == {"y": pytest.approx(errors, rel=1e-3)}
        assert (each["type"], each["matrices"], each["bytes_before"]) == (
            kind,
            ["w1", "w2"],
            before,
        )
        assert each["bytes_after"] == pytest.approx(before * bits / 32, rel=0.01)
    assert f"Quantised 2 matrices to {kind}" in run_cli(*command).stdout


def test_reports_on_every_kind_of_output():
    model = parse(
        """(float[n, 64] x) => (float[n, 48] y, seq(float[n, 48]) list, float[n, 48] infinite,
                                float[n, 48] logs, int64[2, k] where, string[n, 48] text) {
            y = MatMul(x, w)
            list = SequenceConstruct(y, y)
            infinite = Div(y, zero)
            logs = Log(y)
            positive = Greater(y, zero)
            where = NonZero(positive)
            text = Cast<to = 8>(y)
        }""",
        weights={"w": W, "zero": np.float32(0)},
    )
    program, x = oarlock.compile(model, quantize="int4"), random(50, 64)
    assert (x @ W > 0).sum() != (x @ rounded(W) > 0).sum()
    errors = program.quantization({"x": x}).errors
    assert errors["y"].relative == pytest.approx(error(x @ rounded(W), x @ W), rel=1e-3)
    assert vars(errors["list"]) == pytest.approx(vars(errors["y"]))
    assert errors["infinite"] is errors["logs"] is errors["where"] is None
    for name, each in program.quantization({"x": 0 * x}).errors.items():
        assert vars(each) == {"relative": 0, "cosine": 1, "largest": 0}, name


def test_misuse_of_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mlp.onnx").write_bytes(MLP)
    command = ["compile", "mlp.onnx", "-o", "mlp.oar"]
    assert "int2" in run_cli(*command, "--quantize", "int2", status=2).stderr
    assert "--quantize" in run_cli(*command, "--input", "x=x.npy", status=2).stderr
    assert "x.npy" in run_cli(*command, "--quantize", "int8", "-i", "x=x.npy", status=1).stderr
    assert not Path("mlp.oar").exists()
    run_cli(*command)
    again = run_cli("compile", "mlp.oar", "-o", "b.oar", "--quantize", "int8", status=1)
    assert "compiled already" in again.stderr
    with pytest.raises(oarlock.InputError, match="quantize="):
        oarlock.compile(MLP).quantization()
