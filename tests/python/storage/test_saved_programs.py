"""Saving and loading .oar files. test_saved_faults.py has what can go wrong with them."""

import json
import os
import pickle
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import oarlock
from models import MLP, MLP_WEIGHTS, mlp, parse, random
from oarlock import _core
from onnx_cases import assert_matches, known_failures, node_case, node_case_names
from processes import run_cli, run_python
from random_graphs.generate import random_graph
from saved_files import SAMPLE, SAMPLE_CASES, SAMPLES, contents_of, reloaded
from tools.zoo import feeds as zoo_feeds
from tools.zoo.catalogue import MODELS

X = random(3, 64)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_same(actual, expected):
    __tracebackhide__ = True
    assert list(actual) == list(expected)
    for name in expected:
        assert_matches(actual[name], expected[name], 0, 0)


def assert_saving_changes_nothing(program, all_feeds):
    sessions = oarlock.Session(reloaded(program)), oarlock.Session(program)
    for feeds in all_feeds:
        assert_same(*(session.run(feeds) for session in sessions))


@pytest.mark.parametrize("isa", _core.available_isas())
@pytest.mark.parametrize("source", ["version1.oar", "today"])
def test_a_file_runs_on_every_instruction_set(source, isa):
    model = contents_of(oarlock.compile(SAMPLE)) if source == "today" else SAMPLES / source
    session = oarlock.Session(model, device=f"cpu/{isa}")
    assert session.metadata["purpose"] == "a sample"
    for feeds, expected in SAMPLE_CASES:
        assert_same(session.run(feeds), expected)


@pytest.mark.parametrize("optimize", [True, False])
def test_a_loaded_program_reads_as_the_saved_one(optimize):
    program = oarlock.compile(SAMPLE, optimize=optimize)
    loaded = reloaded(program)
    assert (loaded.text(), loaded.bytecode()) == (program.text(), program.bytecode())
    ours, theirs = oarlock.Session(loaded), oarlock.Session(program)
    assert (ours.inputs, ours.outputs) == (theirs.inputs, theirs.outputs)
    assert contents_of(loaded) == contents_of(program)


def test_a_file_needs_no_model_and_may_have_any_name():
    Path("mlp.onnx").write_bytes(MLP)
    oarlock.compile("mlp.onnx").save("saved")
    os.remove("mlp.onnx")
    for model in ("saved", Path("saved"), Path("saved").read_bytes(), oarlock.load("saved")):
        np.testing.assert_allclose(oarlock.Session(model).run({"x": X})["y"], mlp(X), atol=1e-5)


def test_loaded_programs_and_their_sessions_pickle():
    oarlock.compile(MLP).save("mlp.oar")
    pickles = pickle.dumps(oarlock.load("mlp.oar")), pickle.dumps(oarlock.Session("mlp.oar"))
    os.remove("mlp.oar")
    for session in (oarlock.Session(pickle.loads(pickles[0])), pickle.loads(pickles[1])):
        np.testing.assert_allclose(session.run({"x": X})["y"], mlp(X), atol=1e-5)


def test_the_same_model_gives_the_same_bytes_from_any_path_process_and_instruction_set():
    Path("sample.onnx").write_bytes(SAMPLE)
    run_cli("compile", "sample.onnx", "-o", "cli.oar")
    expected = contents_of(oarlock.compile(SAMPLE))
    assert Path("cli.oar").read_bytes() == expected
    for isa in _core.available_isas():
        assert contents_of(oarlock.compile(SAMPLE, device=f"cpu/{isa}")) == expected


def test_what_is_fixed_when_compiling_cannot_be_asked_of_a_file():
    oarlock.compile(MLP).save("mlp.oar")
    with pytest.raises(oarlock.InputError, match="compiled already"):
        oarlock.Session("mlp.oar", shapes={"x": [1, 64]})
    with pytest.raises(oarlock.ModelError, match="compiled already"):
        oarlock.compile("mlp.oar")
    with pytest.raises(oarlock.ModelError, match=r"not a \.oar file"):
        oarlock.load(MLP)


# Two axes share a name, so each of these programs keeps its graph for when they differ.
PACKINGS = {
    "matrix": ("p = MatMul(x, w)", random(256, 250)),
    "transposed": ("p = Gemm<transB = 1>(x, w)", random(250, 256)),
    "half": ("h = Cast<to = 10>(x) q = MatMul(h, w) p = Cast<to = 1>(q)", random(256, 250)),
    "bytes": (
        "b = Cast<to = 2>(x) q = MatMulInteger(b, w) p = Cast<to = 1>(q)",
        (random(256, 1000) * 40).astype(np.int8),
    ),
    "filters": (
        "s = Constant<value_ints = [0, 64, 2, 2]>() i = Reshape(x, s)"
        " c = Conv(i, w) p = Flatten(c)",
        random(250, 64, 2, 2),
    ),
}


@pytest.mark.parametrize("name", PACKINGS)
def test_a_fallback_gets_its_weights_back_from_the_packed_ones(name):
    nodes, w = PACKINGS[name]
    model = parse(
        f"(float[n, 256] x, float[n, 1] z) => (y) {{ {nodes} y = Add(p, z) }}",
        weights={"w": w.astype(np.float16) if name == "half" else w},
    )
    program = oarlock.compile(model)
    assert "function general" in program.bytecode()
    assert len(contents_of(program)) < 1.1 * w.nbytes
    x = abs(random(3, 256))
    assert_saving_changes_nothing(program, [{"x": x, "z": random(n, 1)} for n in (3, 1)])


CODES = np.random.default_rng(0).integers(0, 256, (2048, 8, 16), np.uint8)
NIBBLES = np.random.default_rng(0).integers(-8, 8, (2048, 256))
BLOCKS = "com.microsoft.MatMulNBits<K = 256, N = 2048, block_size = 32>"
FOUR_BITS = {
    "blocks": (f"p = {BLOCKS}(x, w, s)", CODES, np.float32),
    "half scales": (
        f"h = Cast<to = 10>(x) q = {BLOCKS}(h, w, s) p = Cast<to = 1>(q)",
        CODES,
        np.float16,
    ),
    "dequantised": (
        "d = DequantizeLinear<axis = 1, block_size = 32>(w, s) p = Gemm<transB = 1>(x, d)",
        NIBBLES.astype(ml_dtypes.int4),
        np.float32,
    ),
    "table": (
        "i = ArgMax<axis = 1, keepdims = 0>(x)"
        " p = com.microsoft.GatherBlockQuantized<block_size = 32>(w, i, s)",
        NIBBLES.astype(ml_dtypes.int4),
        np.float32,
    ),
}


@pytest.mark.parametrize("name", FOUR_BITS)
def test_a_fallback_gets_4_bit_weights_and_their_scales_back(name):
    nodes, w, scale_type = FOUR_BITS[name]
    scales = random(2048, 8).astype(scale_type)
    model = parse(
        f"(float[n, 256] x, float[n, 1] z) => (y) {{ {nodes} y = Add(p, z) }}",
        weights={"w": w, "s": scales},
    )
    program = oarlock.compile(model)
    assert "function general" in program.bytecode()
    assert len(contents_of(program)) < 1.05 * (CODES.nbytes + scales.nbytes)
    assert_saving_changes_nothing(
        program, [{"x": random(3, 256), "z": random(n, 1)} for n in (3, 1)]
    )


def test_bytes_that_only_look_like_packed_weights_are_kept():
    model = parse(
        """(float[n, 1] x, float[n, 1] z) => (y) {
            even = Slice(w, zero, end, zero, two) odd = Slice(w, one, end, zero, two)
            mixed = BitwiseXor(even, odd) i = Cast<to = 7>(x) picked = Gather(mixed, i)
            p = Cast<to = 1>(picked) y = Add(p, z)
        }""",
        weights={"w": CODES.ravel()}
        | {
            name: np.int64([n]) for name, n in {"zero": 0, "one": 1, "two": 2, "end": 2**30}.items()
        },
    )
    feeds = {"x": np.float32([[5], [6], [7]]), "z": random(1, 1)}
    assert_saving_changes_nothing(oarlock.compile(model), [feeds])


def test_a_weight_that_cannot_be_got_back_is_kept():
    w = random(64, 64)
    model = parse(
        """(float[n, 64] x, float[n, 1] z) => (y) {
            h = Cast<to = 10>(w) f = Cast<to = 1>(h) p = MatMul(x, f) q = Add(p, z)
            r = ReduceSum(w) y = Mul(q, r)
        }""",
        weights={"w": w},
    )
    assert_saving_changes_nothing(oarlock.compile(model), [{"x": X, "z": random(1, 1)}])


def test_an_initializer_may_still_be_fed():
    model = parse(
        "(float[n, 64] x, float[64, 256] w1) => (y) { h = MatMul(x, w1) y = MatMul(h, w2) }",
        weights=MLP_WEIGHTS,
    )
    assert_saving_changes_nothing(
        oarlock.compile(model), [{"x": X}, {"x": X, "w1": random(64, 256)}]
    )


def test_equal_weights_are_stored_once():
    w = random(128, 128)
    model = parse(
        "(float[n, 128] x) => (y) { h = MatMul(x, a) y = MatMul(h, b) }", weights={"a": w, "b": w}
    )
    assert len(contents_of(oarlock.compile(model))) < 1.1 * w.nbytes


@pytest.mark.unsanitized
def test_a_large_file_is_mapped_and_not_copied():
    model = parse(
        "(float[n, 2048] x) => (y) { y = MatMul(x, w) }", weights={"w": random(2048, 2048)}
    )
    oarlock.compile(model).save("large.oar")
    growth = run_python("""
        def resident():
            status = dict(line.split(":") for line in open("/proc/self/status"))
            return int(status["RssAnon"].split()[0])
        before = resident()
        session = oarlock.Session("large.oar")
        session.run({"x": np.ones((1, 2048), np.float32)})
        assert "large.oar" in open("/proc/self/maps").read()
        print(resident() - before)
    """)
    assert int(growth) < 4096  # KiB, of 16384.


def test_weights_kept_apart_are_found_beside_the_file_wherever_both_go():
    os.mkdir("here")
    oarlock.compile(MLP).save("here/mlp.oar", weights="here/weights")
    assert os.path.getsize("here/mlp.oar") < 8192
    shutil.move("here", "there")
    session = oarlock.Session("there/mlp.oar")
    for each in (session, pickle.loads(pickle.dumps(session))):
        np.testing.assert_allclose(each.run({"x": X})["y"], mlp(X), atol=1e-5)
    cache = oarlock.weights.load("there/weights")
    assert sorted(cache) == ["w1", "w2"]
    np.testing.assert_array_equal(cache["w1"], MLP_WEIGHTS["w1"])

    shutil.move("there/weights", "elsewhere")
    with pytest.raises(oarlock.Error, match="weights="):
        oarlock.Session("there/mlp.oar")
    outputs = oarlock.Session("there/mlp.oar", weights="elsewhere").run({"x": X})
    np.testing.assert_allclose(outputs["y"], mlp(X), atol=1e-5)


def test_deferred_functions_find_weights_that_are_kept_apart():
    oarlock.compile(SAMPLE).save("sample.oar", weights="weights")
    session = oarlock.Session("sample.oar")
    for feeds, expected in SAMPLE_CASES:
        assert_same(session.run(feeds), expected)


def test_a_placement_is_saved_even_for_devices_that_are_absent():
    for seed in range(20):
        graph = random_graph(seed)
        for options in (
            {"device": "cuda:7"},
            {"device": "opencl:99", "place": {"*[02468]": "cpu"}},
        ):
            program = oarlock.compile(graph.model(), **options)
            loaded = reloaded(program)
            assert (loaded.bytecode(), loaded.placement) == (program.bytecode(), program.placement)
    with pytest.raises(oarlock.DeviceError, match="opencl:99"):
        oarlock.Session(loaded)


@pytest.mark.filterwarnings("ignore:opencl")
def test_a_file_runs_on_the_devices_that_it_was_compiled_for():
    session = oarlock.Session(reloaded(oarlock.compile(SAMPLE, device="opencl:0")))
    assert "opencl:0" in session.placement.nodes.values()
    for feeds, expected in SAMPLE_CASES:
        assert_same(session.run(feeds), expected)


def test_every_command_takes_a_file():
    Path("mlp.onnx").write_bytes(MLP)
    np.save("x.npy", X)

    def report(*arguments):
        return json.loads(run_cli(*arguments, "--json").stdout)

    assert report("compile", "mlp.onnx", "-o", "mlp.oar")["bytes"] == os.path.getsize("mlp.oar")
    run_cli("compile", "mlp.onnx", "-o", "apart.oar", "--weights", "weights")
    for file in ("mlp.oar", "apart.oar"):
        run_cli("run", file, "--input", "x=x.npy", "--output-dir", f"{file}.out")
        np.testing.assert_allclose(np.load(f"{file}.out/y.npy"), mlp(X), atol=1e-5)
    found = report("inspect", "mlp.oar")
    assert found["inputs"] == report("inspect", "mlp.onnx")["inputs"]
    assert found["operators"] == {"matmul": 2}
    assert "matmul" in report("inspect", "mlp.oar", "--bytecode")["bytecode"]
    assert report("compare", "mlp.oar")["match"]
    run_cli("bench", "mlp.oar", "--runs", 1, "--shape", "x=2x64")
    run_cli("profile", "mlp.oar", "--runs", 1)
    run_cli("compile", "mlp.onnx", status=2)
    assert "model itself" in run_cli("compile", "mlp.onnx", "-o", "mlp.onnx", status=1).stderr


@pytest.mark.parametrize("count", [100, pytest.param(2000, marks=pytest.mark.slow)])
def test_random_graphs(count):
    for seed in range(count):
        graph = random_graph(seed)
        program = oarlock.compile(graph.model(), optimize=seed % 4 != 0)
        assert_saving_changes_nothing(program, graph.feeds)


@pytest.mark.parametrize("stride", [12, pytest.param(1, marks=pytest.mark.slow)])
def test_onnx_node_cases(stride):
    for name in [name for name in node_case_names() if name not in known_failures()][::stride]:
        case = node_case(name)
        program = oarlock.compile(case.model)
        names = [value.name for value in oarlock.Session(program).inputs]
        all_feeds = [dict(zip(names, inputs, strict=True)) for inputs, _ in case.data_sets]
        try:
            assert_saving_changes_nothing(program, all_feeds)
        except Exception as error:
            error.add_note(name)
            raise


@pytest.mark.slow
def test_silero_vad_streams_at_both_rates():
    program = oarlock.compile(MODELS["silero-vad"].path)
    assert len(contents_of(program)) < 1.2 * MODELS["silero-vad"].path.stat().st_size
    loaded, compiled = oarlock.Session(reloaded(program)), oarlock.Session(program)
    for rate in (16000, 8000):
        feeds = zoo_feeds.silero(rate)
        for _ in range(3):
            outputs = loaded.run(feeds)
            assert_same(outputs, compiled.run(feeds))
            feeds["state"] = outputs["stateN"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["minilm", "bert-torchscript", "resnet18-dynamo", "piper"])
def test_real_models_are_saved_at_the_size_of_their_prepared_weights(name):
    program = oarlock.compile(MODELS[name].path)
    program.save("model.oar")
    loaded, compiled = oarlock.Session("model.oar"), oarlock.Session(program)
    assert os.path.getsize("model.oar") < 1.05 * compiled._memory_use()[0]
    all_feeds = [next(iter(MODELS[name].workloads.values()))()]
    if name == "minilm":  # The fallback, since the batch sizes differ.
        all_feeds.append(zoo_feeds.sentences(2, 9) | {"token_type_ids": np.zeros((1, 9), np.int64)})
    for feeds in all_feeds:
        assert_same(loaded.run(feeds), compiled.run(feeds))
