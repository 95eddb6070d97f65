"""oarlock.ort's sessions. Most tests run on ONNX Runtime too, which shows that they are right."""

import json
import threading
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper

import oarlock
import oarlock.ort
from models import COUNTER, FOREVER, MLP, RELU, TWO_OUTPUTS, counter_feeds, mlp, parse, random
from processes import PATIENCE

X = np.array([-1, 2], np.float32)
ADD_WEIGHT = parse("(float[2] x) => (float[2] y) { y = Add(x, w) }", weights={"w": X})
CONTAINERS = parse("""(seq(float[n]) items, optional(int64[2]) maybe, string[?, 1] words)
    => (seq(float[n]) same_items, optional(int64[2]) same_maybe, string[?, 1] same_words) {
    same_items = Identity(items) same_maybe = Identity(maybe) same_words = Identity(words)
}""")


def error(ort, name):
    return getattr(ort.capi.onnxruntime_pybind11_state, name)


def options_of(ort, **settings):
    options = ort.SessionOptions()
    for name, value in settings.items():
        setattr(options, name, value)
    return options


def described(values):
    return [(value.name, value.type, value.shape, str(value)) for value in values]


def identity(element):
    return parse(f"({element}[n] x) => ({element}[n] y) {{ y = Identity(x) }}")


ELEMENTS = "float double float16 bfloat16 int8 uint16 int32 uint64 bool string float8e5m2".split()  # noqa: SIM905
SIGNATURES = [
    CONTAINERS,
    parse("(float[] x, int64 k) => (float[] y, int64 m) { y = Relu(x) m = Neg(k) }"),
    parse("(float[2, 3] x) => (float[k, ?] y) { y = Transpose(x) }"),
    parse("(float[2] w, float[2] x) => (float[2] y) { y = Add(x, w) }", weights={"w": X}),
    *map(identity, ELEMENTS),
]


@pytest.mark.parametrize("model", SIGNATURES, ids=range(len(SIGNATURES)))
def test_signatures_are_spelled_alike(model):
    ours, theirs = oarlock.ort.InferenceSession(model), onnxruntime.InferenceSession(model)
    for getter in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        assert described(getattr(ours, getter)()) == described(getattr(theirs, getter)())


def test_enumerations_and_default_options_are_alike():
    enums = ["GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder", "OrtMemType"]
    for name in [*enums, "OrtAllocatorType"]:
        ours, theirs = (getattr(each, name).__members__ for each in (oarlock.ort, onnxruntime))
        assert {k: int(v) for k, v in ours.items()} == {k: int(v) for k, v in theirs.items()}
    for name in ("SessionOptions", "RunOptions"):
        ours, theirs = getattr(oarlock.ort, name)(), getattr(onnxruntime, name)()
        for setting in (each for each in dir(theirs) if not each.startswith("_")):
            if not callable(default := getattr(theirs, setting)):
                assert str(getattr(ours, setting)) == str(default)
                setattr(ours, setting, getattr(ours, setting))
    assert all(hasattr(onnxruntime, name) for name in set(oarlock.ort.__all__) - {"install"})


def test_a_mistyped_option_is_refused(ort):
    with pytest.raises(AttributeError):
        ort.SessionOptions().intra_op_threads = 1


def test_configuration_entries(ort):
    options, run_options = ort.SessionOptions(), ort.RunOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    run_options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    assert options.get_session_config_entry("session.intra_op.allow_spinning") == "0"
    assert run_options.get_run_config_entry("memory.enable_memory_arena_shrinkage") == "cpu:0"
    with pytest.raises(RuntimeError, match="absent"):
        options.get_session_config_entry("absent")
    [y] = ort.InferenceSession(RELU, options).run(None, {"x": X}, run_options)
    assert_array_equal(y, [0, 2])


def test_metadata_keeps_custom_entries_apart_from_the_models_own(ort):
    custom = {"version": "8.3.1", "description": "custom", "names": "{0: 'boat'}"}
    model = onnx.load_from_string(RELU)
    helper.set_model_props(model, custom)
    model.producer_name, model.domain, model.model_version = "maker", "org.example", 7
    model.doc_string, model.graph.doc_string = "of the model", "of the graph"
    meta = ort.InferenceSession(model.SerializeToString()).get_modelmeta()
    assert meta.custom_metadata_map == custom
    assert (meta.producer_name, meta.domain, meta.version) == ("maker", "org.example", 7)
    assert (meta.description, meta.graph_description) == ("of the model", "of the graph")
    assert meta.graph_name == "test"
    assert ort.InferenceSession(RELU).get_modelmeta().version == 2**63 - 1


def test_paths_and_bytes(ort, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(RELU)
    for source in (path, str(path)):
        session = ort.InferenceSession(source)
        assert (session._model_path, session._model_bytes) == (str(path), None)
    session = ort.InferenceSession(RELU)
    assert (session._model_path, session._model_bytes) == (None, RELU)
    with pytest.raises(TypeError):
        ort.InferenceSession(onnx.load_from_string(RELU))


@pytest.mark.parametrize(
    ("names", "expected"),
    [(None, "ab"), ([], "ab"), (["b"], "b"), (("b", "a"), "ba"), (["a", "b", "a"], "aba")],
)
def test_results_are_a_list_in_the_order_asked_for(ort, names, expected):
    results = ort.InferenceSession(TWO_OUTPUTS).run(names, {"x": X})
    assert type(results) is list
    assert [each.tolist() for each in results] == [{"a": [0, 2], "b": [1, -2]}[n] for n in expected]


@pytest.mark.parametrize(
    ("element", "feed", "expected"),
    [
        ("float", [-1, 2], X),
        ("float", [], np.zeros(0, np.float32)),
        ("int64", [1, 2], np.array([1, 2], np.int64)),
        ("bool", [True, False], np.array([True, False])),
        ("string", ["a", "bé"], np.array(["a", "bé"], object)),
        ("string", np.array(["a", "bé"]), np.array(["a", "bé"], object)),
        ("double", np.arange(4.0)[::-2], np.array([3.0, 1.0])),
    ],
)
def test_feeds_that_are_converted(ort, element, feed, expected):
    [y] = ort.InferenceSession(identity(element)).run(None, {"x": feed})
    assert_array_equal(y, expected, strict=True)


def test_a_scalar_may_be_fed_with_one_axis(ort):
    model = parse("(float[n] x, float k) => (float[n] y) { y = Mul(x, k) }")
    session = ort.InferenceSession(model)
    for k in (np.array(3, np.float32), np.array([3], np.float32), [3]):
        assert_array_equal(session.run(None, {"x": X, "k": k})[0], 3 * X)


def test_sequences_and_optionals(ort):
    session = ort.InferenceSession(CONTAINERS)
    feeds = {"items": [X, X[:1]], "words": [["oar"]]}
    items, maybe, words = session.run(None, feeds)
    assert [item.tolist() for item in items] == [[-1, 2], [-1]]
    assert (maybe, words.tolist()) == (None, [["oar"]])
    assert session.run(["same_maybe"], feeds | {"maybe": None}) == [None]
    assert session.run(["same_maybe"], feeds | {"maybe": [4, 5]})[0].tolist() == [4, 5]


def test_an_overridable_initializer_may_be_fed(ort):
    session = ort.InferenceSession(SIGNATURES[3])
    assert_array_equal(session.run(None, {"x": X})[0], 2 * X)
    assert_array_equal(session.run(None, {"x": X, "w": np.ones_like(X)})[0], X + 1)


def test_mistakes_in_a_call(ort):
    session, invalid = ort.InferenceSession(RELU), error(ort, "InvalidArgument")
    for names, feeds, kind, culprit in [
        (None, {}, ValueError, "'x'"),
        (None, {"z": X}, ValueError, "'x'"),
        (None, {"x": X, "extra": X}, invalid, "extra"),
        (["absent"], {"x": X}, invalid, "absent"),
        (None, {"x": X.astype(np.float64)}, invalid, "float"),
        (None, {"x": X[None]}, invalid, "x"),
        (None, {"x": [[1], [1, 2]]}, RuntimeError, "tensor"),
        ("y", {"x": X}, TypeError, "y"),
    ]:
        with pytest.raises(kind, match=culprit) as caught:
            session.run(names, feeds)
        assert caught.type is kind


@pytest.mark.parametrize(
    ("node", "kind"), [("Gather(x, i)", "InvalidArgument"), ("Reshape(x, i)", "Fail")]
)
def test_a_node_that_fails(ort, node, kind):
    model = parse(f"(float[n] x, int64[1] i) => (float[m] y) {{ [culprit] y = {node} }}")
    with pytest.raises(error(ort, kind), match="culprit"):
        ort.InferenceSession(model).run(None, {"x": X, "i": [5]})


@pytest.mark.parametrize(
    ("model", "kind"),
    [
        ("absent.onnx", "NoSuchFile"),
        (b"<html>Not found</html>", "InvalidProtobuf"),
        (MLP[:1000], "InvalidProtobuf"),
        (b"", "InvalidArgument"),
        (parse("(float[n] x) => (float[n] y) { y = custom.Row(x) }"), "Fail"),
        (parse("(float[n] x) => (float[n] y) { y = Row(x) }"), "InvalidGraph"),
        (parse("(float[n] x) => (float[n] y) { y = Relu(z) }"), "InvalidArgument"),
    ],
    ids=range(7),
)
def test_models_that_do_not_load(ort, model, kind):
    with pytest.raises(error(ort, kind)):
        ort.InferenceSession(model)


class Callback:
    def __init__(self):
        self.called = threading.Event()

    def __call__(self, *arguments):
        self.arguments = arguments
        self.called.set()

    def wait(self):
        assert self.called.wait(PATIENCE)
        return self.arguments


def test_run_async(ort):
    session = ort.InferenceSession(TWO_OUTPUTS, options_of(ort, intra_op_num_threads=2))
    session.run_async(["b"], {"x": X}, done := Callback(), "mine")
    [b], data, message = done.wait()
    assert (b.tolist(), data, message) == ([1, -2], "mine", "")

    session.run_async(None, {"x": X, "extra": X}, done := Callback(), None)
    results, _, message = done.wait()
    assert results == [] and "extra" in message
    with pytest.raises(ValueError):
        session.run_async(None, {}, Callback(), None)


def test_terminate_stops_runs_until_it_is_cleared(ort):
    session = ort.InferenceSession(COUNTER, options_of(ort, intra_op_num_threads=2))
    options = ort.RunOptions()
    session.run_async(None, endless := counter_feeds(FOREVER), done := Callback(), None, options)
    threading.Timer(0.05, setattr, [options, "terminate", True]).start()
    for feeds in (endless, counter_feeds(1)):
        with pytest.raises(error(ort, "Fail"), match="terminate flag"):
            session.run(None, feeds, options)
    assert "terminate flag" in done.wait()[2]
    options.terminate = False
    assert session.run(None, counter_feeds(3), options)[0].tolist() == [3]


def test_free_dimensions_are_fixed_by_name_and_by_denotation(ort):
    model = onnx.load_from_string(parse("(float[n, m, k] x) => (float[n, m, k] y) { y = Abs(x) }"))
    model.graph.input[0].type.tensor_type.shape.dim[1].denotation = "DATA_CHANNEL"
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("n", 2)
    options.add_free_dimension_override_by_name("absent", 9)
    options.add_free_dimension_override_by_denotation("data_channel", 3)
    session = ort.InferenceSession(model.SerializeToString(), options)
    assert session.get_inputs()[0].shape == session.get_outputs()[0].shape == [2, 3, "k"]
    with pytest.raises(error(ort, "InvalidArgument")):
        session.run(None, {"x": random(1, 3, 4)})


def test_add_initializer(ort):
    options, value = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(10 * X)
    options.add_initializer("w", value)
    options.add_initializer("of_another_model", value)
    assert_array_equal(ort.InferenceSession(ADD_WEIGHT, options).run(None, {"x": X})[0], 11 * X)


@pytest.fixture
def split_model(tmp_path):
    """MLP, with its weights in `weights.bin`."""
    path = tmp_path / "source/model.onnx"
    path.parent.mkdir()
    onnx.save(onnx.load_from_string(MLP), path, save_as_external_data=True, location="weights.bin")
    return path


def check_mlp(session, scale=1):
    x = random(3, 64)
    assert_allclose(session.run(None, {"x": x})[0], scale * mlp(x), atol=1e-4)


def test_external_initializers_from_values(ort, split_model):
    w2 = onnx.numpy_helper.to_array(onnx.load(split_model).graph.initializer[1])
    options, value = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(2 * w2)
    options.add_external_initializers(["w2"], [value])
    check_mlp(ort.InferenceSession(split_model, options), scale=2)
    with pytest.raises(error(ort, "Fail")):
        ort.InferenceSession(MLP, options)

    options, value = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(w2.T.copy())
    options.add_external_initializers(["w2"], [value])
    with pytest.raises(error(ort, "Fail")):
        ort.InferenceSession(split_model, options)


def test_external_data_for_a_model_in_memory(ort, split_model):
    data = split_model.with_name("weights.bin").read_bytes()
    options = ort.SessionOptions()
    options.add_external_initializers_from_files_in_memory(["weights.bin"], [data], [len(data)])
    check_mlp(ort.InferenceSession(split_model.read_bytes(), options))

    options, key = ort.SessionOptions(), "session.model_external_initializers_file_folder_path"
    options.add_session_config_entry(key, str(split_model.parent))
    check_mlp(ort.InferenceSession(split_model.read_bytes(), options))


def test_external_data_stays_inside_its_folder(split_model, tmp_path):
    model = onnx.load(split_model, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../outside.bin"
    (tmp_path / "outside.bin").write_bytes(bytes(2**17))
    options = oarlock.ort.SessionOptions()
    key = "session.model_external_initializers_file_folder_path"
    options.add_session_config_entry(key, str(split_model.parent))
    with pytest.raises(oarlock.Error, match="leads out of"):
        oarlock.ort.InferenceSession(model.SerializeToString(), options)


def test_the_optimized_model_is_an_onnx_file_that_runs(ort, tmp_path):
    target = str(tmp_path / "optimized.onnx")
    ort.InferenceSession(MLP, options_of(ort, optimized_model_filepath=target))
    assert onnx.load(target).graph.input[0].name == "x"
    check_mlp(ort.InferenceSession(target))


@pytest.mark.parametrize("name", ["copy.onnx", "compiled.oar"])
def test_the_optimized_model_needs_nothing_of_its_source(split_model, tmp_path, name):
    options = options_of(oarlock.ort, optimized_model_filepath=str(tmp_path / name))
    source = oarlock.ort.InferenceSession(split_model, options)
    split_model.with_name("weights.bin").unlink()
    session = oarlock.ort.InferenceSession(tmp_path / name)
    check_mlp(session)
    assert session.get_modelmeta() == source.get_modelmeta()


def test_a_saved_program_does_not_ignore_options_that_change_its_answer(tmp_path):
    oarlock.compile(ADD_WEIGHT).save(path := tmp_path / "model.oar")
    options = oarlock.ort.SessionOptions()
    options.add_initializer("w", oarlock.ort.OrtValue.ortvalue_from_numpy(10 * X))
    with pytest.raises(error(oarlock.ort, "Fail"), match="open its ONNX model"):
        oarlock.ort.InferenceSession(path, options)


def test_a_saved_program_is_held_to_strict_placement(tmp_path):
    with pytest.warns(UserWarning, match="the CPU does"):
        oarlock.compile(
            parse("(float[2, 2] x) => (float y) { y = Det(x) }"), device="opencl:0"
        ).save(path := tmp_path / "model.oar")
    options = oarlock.ort.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    with pytest.raises(error(oarlock.ort, "Fail"), match="strict"):
        oarlock.ort.InferenceSession(path, options, ["OpenCLExecutionProvider"])


def test_profiling(ort, tmp_path):
    prefix = str(tmp_path / "profile")
    options = options_of(ort, enable_profiling=True, profile_file_prefix=prefix)
    session = ort.InferenceSession(MLP, options)
    check_mlp(session)
    check_mlp(session)
    path = session.end_profiling()
    assert path.startswith(prefix) and session.get_profiling_start_time_ns() > 0
    events = json.loads(Path(path).read_text())
    assert [event["name"] for event in events].count("model_run") == 2
    last = next(event for event in events if event["name"] == "second_kernel_time")
    assert (last["cat"], last["args"]["provider"]) == ("Node", "CPUExecutionProvider")
    assert session.end_profiling() == ort.InferenceSession(RELU).end_profiling() == ""


def test_thread_counts_reach_the_session(monkeypatch):
    def threads(**settings):
        session = oarlock.ort.InferenceSession(RELU, options_of(oarlock.ort, **settings))
        return session._session._options["threads"]

    monkeypatch.setattr("oarlock.ort._process._global_threads", 0)
    oarlock.ort.set_global_thread_pool_sizes(3, 1)
    assert (threads(), threads(intra_op_num_threads=1)) == (None, 1)
    assert threads(use_per_session_threads=False) == 3


CPU = "CPUExecutionProvider"


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"providers": []},
        {"providers": [(CPU, {})]},
        {"providers": [CPU], "provider_options": [{}]},
    ],
)
def test_ways_to_ask_for_the_cpu(ort, arguments):
    session = ort.InferenceSession(RELU, **arguments)
    assert (session.get_providers(), session.get_provider_options()) == ([CPU], {CPU: {}})
    assert CPU in ort.get_available_providers()


@pytest.mark.parametrize(
    "absent", ["CoreMLExecutionProvider", ("CUDAExecutionProvider", {"device_id": 99})]
)
def test_an_absent_provider_is_skipped_with_a_warning(ort, absent):
    with pytest.warns(UserWarning, match="(CoreML|CUDA)ExecutionProvider"):
        session = ort.InferenceSession(RELU, providers=[absent, CPU])
    assert session.get_providers() == [CPU]
    assert_array_equal(session.run(None, {"x": X})[0], [0, 2])


def test_set_providers_moves_the_model():
    session = oarlock.ort.InferenceSession(MLP)
    session.set_providers(["OpenCLExecutionProvider"], [{"device_id": 0}])
    assert session.get_provider_options() == {
        "OpenCLExecutionProvider": {"device_id": "0"},
        CPU: {},
    }
    assert set(session._session.placement.nodes.values()) == {"opencl:0"}
    session.set_providers([CPU])
    assert set(session._session.placement.nodes.values()) == {"cpu"}
    with pytest.raises(ValueError, match="same length"):
        session.set_providers([CPU], [{}, {}])
