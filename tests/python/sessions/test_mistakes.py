"""A mistyped name gets a suggestion, and an array of the wrong type gets its cure."""

import re
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

import oarlock
import oarlock.ort
from models import one_node, parse
from oarlock import rpc
from processes import run_cli

MODEL = parse(
    """(int64[n] input_ids, float[n] attention_mask) => (float[n, 2] logits) {
        [lookup] embedded = Gather(embeddings, input_ids)
        [product] logits = Einsum<equation = "nk,n->nk">(embedded, attention_mask)
    }""",
    weights={"embeddings": np.ones((4, 2), np.float32)},
)
FEEDS = {"input_ids": np.int64([1, 2]), "attention_mask": np.float32([1, 0])}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.onnx").write_bytes(MODEL)
    np.savez("feeds.npz", **FEEDS)


@pytest.fixture(scope="module")
def server():
    with rpc.Server() as server:
        yield server


@pytest.fixture(params=["here", "remote"])
def place(request, server):
    """How Python opens a session there, and the options that do so for the program."""
    if request.param == "here":
        yield oarlock.Session, []
    else:
        with rpc.connect(server.address) as remote:
            yield remote.load, ["--remote", server.address]


def meant(message):
    found = re.search(r"did you mean '([^']*)'\?", str(message))
    return found and found[1]


def refusal(call, *arguments, **options):
    with pytest.raises(oarlock.InputError) as error:
        call(*arguments, **options)
    return str(error.value)


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("input_id", "input_ids"),
        ("inptu_ids", "input_ids"),
        ("INPUT_IDS", "input_ids"),
        ("input_ids:0", "input_ids"),
        ("mask", "attention_mask"),
        ("pixels", None),
    ],
)
def test_inputs(place, name, wanted):
    open_session, options = place
    assert meant(refusal(open_session(MODEL).run, {name: np.int64([1])})) == wanted
    assert meant(refusal(open_session, MODEL, shapes={name: [1]})) == wanted
    for arguments in (["run", "-i", f"{name}=feeds.npz"], ["bench", "--shape", f"{name}=1"]):
        assert meant(run_cli(*arguments, "model.onnx", *options, status=1).stderr) == wanted


def test_other_names(place):
    open_session, _ = place
    session = open_session(MODEL, weights={})
    assert meant(refusal(session.run, FEEDS, ["logit"])) == "logits"
    assert meant(refusal(session.run, FEEDS, resident=["logtis"])) == "logits"
    assert meant(refusal(session.update_weights, {"embedding": np.ones(1)})) == "embeddings"
    assert meant(refusal(open_session, MODEL, place={"lokup": "cpu"})) == "lookup"
    assert meant(refusal(open_session, MODEL, place={"op:gather": "cpu"})) == "Gather"
    assert meant(refusal(oarlock.compile, MODEL, keep=["embeded"])) == "embedded"


def test_without_a_near_name_the_message_shows_the_way():
    assert "such as 'product'" in refusal(oarlock.compile, MODEL, place={"/head/*": "cpu"})
    assert "oarlock.ort" in refusal(oarlock.Session(MODEL).run, None, FEEDS)


def test_mistakes_with_onnx_runtimes_interface():
    session = oarlock.ort.InferenceSession(MODEL)
    for arguments in ((FEEDS, None), (None, list(FEEDS.values()))):
        with pytest.raises(TypeError, match=re.escape("run(output_names, input_feed)")):
            session.run(*arguments)
    with pytest.raises(oarlock.Error, match="file inside this folder"):
        oarlock.ort.InferenceSession(".")


@pytest.mark.parametrize("target", ["./split.onnx", "split.data", "link"])
@pytest.mark.parametrize("weights", [None, "cache"])
def test_a_program_is_not_saved_over_its_model(target, weights):
    external = {"save_as_external_data": True, "location": "split.data", "size_threshold": 0}
    onnx.save(onnx.load("model.onnx"), "split.onnx", **external)
    Path("link").symlink_to("split.onnx")
    before = Path(target).read_bytes()
    assert "model itself" in refusal(oarlock.compile("split.onnx").save, target, weights)
    assert Path(target).read_bytes() == before


@pytest.mark.parametrize(
    ("arguments", "wanted"),
    [
        ("rnu model.onnx", "run"),
        ("weights veriyf cache", "verify"),
        ("run model.onnx --ouput-dir out", "--output-dir"),
        ("run model.onnx -i feeds.npz --thread=2", "--threads"),
        ("run model.onnx --zzz", None),
    ],
)
def test_commands_and_options(arguments, wanted):
    assert meant(run_cli(*arguments.split(), status=2).stderr) == wanted


@pytest.mark.parametrize(
    ("name", "given", "cure"),
    [("input_ids", np.int32, "np.int64"), ("attention_mask", np.float64, "np.float32")],
)
def test_wrong_types(place, name, given, cure):
    open_session, options = place
    feeds = FEEDS | {name: FEEDS[name].astype(given)}
    np.savez("feeds.npz", **feeds)
    stderr = run_cli("run", "model.onnx", "-i", "feeds.npz", *options, status=1).stderr
    with pytest.raises(oarlock.Error) as of_ort:
        oarlock.ort.InferenceSession(MODEL).run(None, feeds)
    for message in (refusal(open_session(MODEL).run, feeds), stderr, str(of_ort.value)):
        assert f"'{name}'" in message
        assert f".astype({cure})" in message


@pytest.mark.parametrize("dtype", [bool, np.float16, np.uint64, ml_dtypes.bfloat16, ml_dtypes.int4])
def test_the_cure_works(dtype):
    session = oarlock.Session(one_node("Identity", {"x": np.ones(2, dtype)}))
    cure = refusal(session.run, {"x": np.ones(2)}).partition("convert it with ")[2]
    assert session.run({"x": eval(f"np.ones(2){cure}")})["y"].dtype == dtype
