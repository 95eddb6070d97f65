"""Opening, describing, pickling and profiling sessions, and what bad arguments are told."""

import json
import pickle
import tomllib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import oarlock
from models import MLP, RELU, mlp, parse, random
from processes import run_python
from tools.paths import ROOT

X = random(3, 64)


def check_is_mlp(session):
    np.testing.assert_allclose(session.run({"x": X})["y"], mlp(X), atol=1e-5)


@pytest.fixture
def mlp_file(tmp_path):
    path = tmp_path / "modèle.onnx"
    path.write_bytes(MLP)
    return path


def test_every_form_of_model(mlp_file):
    for model in (mlp_file, str(mlp_file), MLP, bytearray(MLP), oarlock.compile(MLP)):
        check_is_mlp(oarlock.Session(model))


@pytest.mark.parametrize(
    "options",
    [
        {"optimize": False},
        {"device": "reference"},
        {"threads": 1},
        {"pool": "inline"},
        {"strict": True},
    ],
    ids=str,
)
def test_options_keep_the_answer(options):
    check_is_mlp(oarlock.Session(MLP, **options))


def test_inputs_outputs_and_metadata():
    model = parse(
        "(float[batch, 3, ?] x, int64 unused) => (bool[batch, 3, ?] y) { y = IsNaN(x) }",
        metadata={"licence": "Apache-2.0"},
    )
    session = oarlock.Session(model)
    assert [(each.name, each.dtype, each.shape) for each in session.inputs] == [
        ("x", np.float32, ("batch", 3, "?")),
        ("unused", np.int64, ()),
    ]
    shape = session.inputs[0].shape
    assert [shape == ["batch", 3, "?"], shape != ["batch", 3, "?"], shape == [3]] == [1, 0, 0]
    assert shape in {("batch", 3, "?")}
    [y] = session.outputs
    assert (y.name, y.dtype, y.shape[:2]) == ("y", np.bool_, ("batch", 3))
    assert session.metadata["licence"] == "Apache-2.0"
    assert "x: float32[batch, 3, ?]" in repr(session)


def test_an_input_with_an_initializer_may_be_fed():
    bias = np.array([1, 2], np.float32)
    model = parse("(float[2] b, float[2] x) => (float[2] y) { y = Add(x, b) }", weights={"b": bias})
    session = oarlock.Session(model)
    x = np.array([10, 20], np.float32)
    assert [each.name for each in session.inputs] == ["x"]
    assert session.run({"x": x})["y"].tolist() == [11, 22]
    assert session.run({"x": x, "b": -bias})["y"].tolist() == [9, 18]
    assert session.run({"x": x, "b": None})["y"].tolist() == [11, 22]


def test_outputs_come_in_the_order_of_the_graph_or_of_the_request():
    session = oarlock.Session(
        parse("(float[1] x) => (float[1] z, float[1] a) { a = Neg(x) z = Abs(x) }")
    )
    feeds = {"x": np.ones(1, np.float32)}
    assert list(session.run(feeds)) == ["z", "a"]
    assert list(session.run(feeds, ("a", "z"))) == ["a", "z"]
    assert session.run(feeds, outputs=["a"]) == {"a": -1}


def test_shapes_fix_sizes():
    session = oarlock.Session(MLP, shapes={"x": (3, -1)})
    assert session.outputs[0].shape == (3, 32)
    check_is_mlp(session)
    with pytest.raises(oarlock.InputError, match="3, 64"):
        session.run({"x": random(4, 64)})


def test_keep_exposes_inner_values():
    results = oarlock.Session(oarlock.compile(MLP, keep=["product", "hidden"])).run({"x": X})
    assert list(results) == ["y", "product", "hidden"]
    assert results["product"].min() < 0
    np.testing.assert_array_equal(results["hidden"], np.maximum(results["product"], 0))


def test_a_program_lists_its_ir_and_bytecode():
    program = oarlock.compile(MLP)
    assert "matmul" in program.text().lower()
    assert program.bytecode() not in ("", program.text())


def test_a_pickle_does_not_need_the_file(mlp_file):
    session = oarlock.Session(mlp_file, shapes={"x": [3, 64]}, threads=1)
    mlp_file.unlink()
    copy = pickle.loads(pickle.dumps(session))
    assert copy.inputs == session.inputs
    check_is_mlp(copy)


def test_a_pickle_refers_to_a_model_with_external_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(onnx.load_from_string(MLP), "m.onnx", save_as_external_data=True, location="m.data")
    pickled = pickle.dumps(oarlock.Session("m.onnx"))
    monkeypatch.chdir("/")
    check_is_mlp(pickle.loads(pickled))


def test_a_pickle_keeps_kept_values_and_leaves_the_executor():
    with ThreadPoolExecutor(1) as pool:
        pickled = pickle.dumps(oarlock.Session(oarlock.compile(MLP, keep=["hidden"]), pool=pool))
    assert list(pickle.loads(pickled).run_async({"x": X}).result()) == ["y", "hidden"]


def test_profile(tmp_path):
    profile = oarlock.Session(MLP).profile({"x": X}, runs=3)
    assert {node for row in profile.kernels for node in row.nodes} == {
        "first",
        "activation",
        "second",
    }
    [second] = [row for row in profile.kernels if row.node == "second"]
    assert (second.calls, second.backend, second.flops) == (3, "cpu", 3 * 2 * 3 * 256 * 32)
    assert second.seconds > 0
    assert second.bytes >= 3 * 256 * 32 * 4
    for word in (second.kernel, "second", "GFLOP/s", "GB/s"):
        assert word in str(profile)

    profile.save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    spans = [event for event in events if event["ph"] == "X"]
    lanes = {(event["pid"], event["tid"]) for event in events if event["name"] == "thread_name"}
    assert {(span["pid"], span["tid"]) for span in spans} == lanes
    assert sum(span["cat"] == "kernel" for span in spans) == sum(
        row.calls for row in profile.kernels
    )
    with pytest.raises(oarlock.InputError, match="absent"):
        profile.save(tmp_path / "absent/trace.json")


def test_version_and_devices():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert oarlock.__version__ == project["version"]
    assert "cpu" in oarlock.devices()


def test_importing_and_running_loads_no_optional_package():
    script = f"""
        import sys, numpy, oarlock
        oarlock.Session({RELU!r}).run(dict(x=numpy.ones(1, "f")))
        print(sorted(set(sys.modules) & set(["onnx", "ml_dtypes"])))
    """
    assert run_python(script, prelude="") == "[]\n"


@pytest.mark.parametrize(
    "contents",
    [None, b"", MLP[: len(MLP) // 2], b"<!DOCTYPE html><html></html>", bytes(range(256))],
    ids=["missing", "empty", "cut off", "web page", "noise"],
)
def test_a_bad_file_is_named(tmp_path, contents):
    path = tmp_path / "broken.onnx"
    if contents is not None:
        path.write_bytes(contents)
    with pytest.raises(oarlock.ModelError, match=r"broken\.onnx"):
        oarlock.Session(path)


def test_unsupported_operators_are_listed_at_once():
    model = parse("(float[1] x) => (float[1] y) { t = custom.Foo(x) y = custom.Bar(t) }")
    with pytest.raises(oarlock.ModelError, match=r"(?s)Bar.*Foo"):
        oarlock.Session(model)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"device": "tpu"}, oarlock.DeviceError, "tpu"),
        ({"device": 0}, oarlock.InputError, "device must be"),
        ({"threads": 0}, oarlock.InputError, "threads must be"),
        ({"threads": 1.5}, oarlock.InputError, "threads must be"),
        ({"pool": "nope"}, oarlock.InputError, "nope.*inline"),
        ({"pool": 4}, oarlock.InputError, "pool must be"),
        ({"shapes": {"nope": [1]}}, oarlock.InputError, "nope"),
        ({"shapes": {"x": [1, 65]}}, oarlock.InputError, "64"),
        ({"shapes": {"x": "1x64"}}, oarlock.InputError, "must list sizes"),
        ({"shapes": [1, 64]}, oarlock.InputError, "shapes must be"),
    ],
    ids=str,
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        oarlock.Session(MLP, **options)


def test_bad_models_and_compile_options():
    with pytest.raises(TypeError, match="SerializeToString"):
        oarlock.Session(onnx.load_from_string(MLP))
    with pytest.raises(oarlock.InputError, match="compiled already"):
        oarlock.Session(oarlock.compile(MLP), optimize=False)
    with pytest.raises(oarlock.InputError, match="nope"):
        oarlock.compile(MLP, keep=["nope"])
    with pytest.raises(oarlock.InputError, match="list of names"):
        oarlock.compile(MLP, keep="hidden")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (({},), r"missing input 'x' \(float32\[batch, 64\]\)"),
        (({"X": X},), "unknown input 'X' .did you mean 'x'"),
        (({"x": X, 7: X},), "unknown input 7"),
        (({"x": X.astype(np.float64)},), "'x'.*float32.*float64"),
        (({"x": X[:, :5]},), r"'x'.*64.*\[3, 5\]"),
        (({"x": X[0]},), r"'x'.*\[64\]"),
        (({"x": X.tolist()},), r"'x'.*float32\[batch, 64\].*list"),
        (({"x": None},), "'x'.*None"),
        (({"x": X.astype(np.complex64)},), "'x'.*complex64"),
        (({"x": X.astype(object)},), "'x'.*object array that holds.*float"),
        ((None, {"x": X}), "feeds must be a dict"),
        (({"x": X}, ["yy"]), "unknown output 'yy' .did you mean 'y'"),
        (({"x": X}, "y"), "list of names"),
        (({"x": X}, None, -1), "timeout"),
        (({"x": X}, None, float("nan")), "timeout"),
        (({"x": X}, None, "soon"), "timeout"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_feeds_say_what_was_expected(arguments, message):
    session = oarlock.Session(MLP)
    for run in (session.run, session.run_async):
        with pytest.raises(oarlock.InputError, match=message):
            run(*arguments)
    check_is_mlp(session)


def test_errors_survive_pickling():
    error = pickle.loads(pickle.dumps(oarlock.Timeout("late")))
    assert (type(error), str(error)) == (oarlock.Timeout, "late")
    assert isinstance(error, oarlock.Error)
