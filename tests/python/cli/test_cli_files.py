"""The files that the `oarlock` program reads and writes."""

import json
import subprocess
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from onnx import helper, numpy_helper

from models import build, one_node, parse, random
from processes import PATIENCE, PROGRAM, run_cli

BLOCK = random(2, 3, 4)
TEXTS = np.array([["oar", "", "naïve"], ["船", "🚣", "a b"]])
SUBTRACT = parse("(float[n] a, float[n] b) => (float[n] y) { y = Sub(a, b) }")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(model, *inputs, status=0):
    Path("model.onnx").write_bytes(model)
    options = [part for each in inputs for part in ("--input", each)]
    return run_cli("run", "model.onnx", *options, "--output-dir", "out", "--json", status=status)


def identity(example):
    dtype = object if example.dtype.kind in "US" else example.dtype.newbyteorder("=")
    return one_node("Identity", {"x": example.astype(dtype)})


ARRAYS = {
    **{np.dtype(code).name: (abs(BLOCK) * 9).astype(code) for code in "?bBhHiIlLefd"},
    "fortran": np.asfortranarray(BLOCK),
    "big-endian": BLOCK.astype(">f8"),
    "both": np.asfortranarray(BLOCK * 999).astype(">i2"),
    "0-d": np.array(7),
    "empty": np.zeros((2, 0), np.float32),
    "strings": TEXTS,
    "strings, fortran and big-endian": np.asfortranarray(TEXTS).astype(">U8"),
}


@pytest.mark.parametrize("name", ARRAYS)
def test_npy(name):
    x = ARRAYS[name]
    np.save("x.npy", x)
    run(identity(x), "x=x.npy")
    y = np.load("out/y.npy")
    assert (y.shape, y.dtype.kind, y.tolist()) == (x.shape, x.dtype.kind, x.tolist())


def test_byte_strings_and_later_versions_of_npy():
    with open("x.npy", "wb") as file:
        np.lib.format.write_array(file, np.strings.encode(TEXTS), version=(3, 0))
    run(identity(TEXTS), "x=x.npy")
    assert np.load("out/y.npy").tolist() == TEXTS.tolist()


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)], ids=str)
@pytest.mark.parametrize("packing", [None, zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_every_way_of_saving_gives_the_same_bytes(version, packing):
    np.save("x.npy", BLOCK)
    run(identity(BLOCK), "x.npy")
    clean = Path("out/y.npy").read_bytes()
    for x in (np.asfortranarray(BLOCK), BLOCK.astype(">f4"), BLOCK.astype(">f4", order="F")):
        Path("out/y.npy").unlink()
        with open("x.npy", "wb") as file:
            np.lib.format.write_array(file, x, version)
        if packing is not None:
            with zipfile.ZipFile("x.npz", "w", packing) as archive:
                archive.write("x.npy")
        run(identity(BLOCK), "x.npy" if packing is None else "x.npz")
        assert Path("out/y.npy").read_bytes() == clean


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, ml_dtypes.int4])
def test_types_that_numpy_lacks_travel_as_bytes(dtype):
    x = BLOCK.astype(dtype)
    np.save("x.npy", x)
    run(identity(x), "x=x.npy")
    assert np.load("out/y.npy").view(dtype).tolist() == x.tolist()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("zip64", [False, True])
def test_npz(save, zip64, monkeypatch):
    if zip64:
        monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    a, b = random(50000, seed=1), np.ones(50000, np.float32)
    save("both.npz", b=b, a=a)
    save("one.npz", b)
    for inputs in (["both.npz"], ["a=both.npz", "b=one.npz"]):
        run(SUBTRACT, *inputs)
        np.testing.assert_array_equal(np.load("out/y.npy"), a - b)
        Path("out/y.npy").unlink()


@pytest.mark.parametrize("path", ["lr=0.1/x.npy", "lr=0.1/x.npz", "unnamed.npz"])
def test_a_file_alone_is_the_only_input(path):
    Path("lr=0.1").mkdir()
    np.save("lr=0.1/x.npy", BLOCK)
    np.savez("lr=0.1/x.npz", x=BLOCK)
    np.savez("unnamed.npz", BLOCK)
    run(identity(BLOCK), path)
    np.testing.assert_array_equal(np.load("out/y.npy"), BLOCK)
    assert "'a' (float32[n])" in run(SUBTRACT, path, status=1).stderr


def test_several_values_may_follow_one_option():
    np.save("a.npy", BLOCK[0, 0])
    Path("model.onnx").write_bytes(SUBTRACT)
    run_cli("run", "model.onnx", "--input", "a=a.npy", "b=a.npy", "--output-dir", "out")
    assert np.load("out/y.npy").tolist() == [0, 0, 0, 0]


def test_pb():
    Path("1.pb").write_bytes(numpy_helper.from_array(BLOCK[0, 0], "b").SerializeToString())
    Path("k=v.pb").write_bytes(numpy_helper.from_array(BLOCK[0, 1]).SerializeToString())
    run(SUBTRACT, "1.pb", "a=k=v.pb")
    np.testing.assert_array_equal(np.load("out/y.npy"), BLOCK[0, 1] - BLOCK[0, 0])


def test_a_sequence_comes_from_an_npz_and_goes_to_a_file_for_each_item():
    np.savez("s.npz", BLOCK[0, 0], BLOCK[0, 1, :2])
    run(parse("(seq(float[?]) s) => (seq(float[?]) y) { y = Identity(s) }"), "s=s.npz")
    assert np.load("out/y.0.npy").tolist() == BLOCK[0, 0].tolist()
    assert np.load("out/y.1.npy").tolist() == BLOCK[0, 1, :2].tolist()


def test_any_output_name_gets_its_own_file_inside_the_folder():
    names = ["a/b", "a_b", "a\\b", "../up", "/root", "..", "n" * 300, "n" * 301, "logits:0"]
    names += ["船" * 100, "a\x7f\x9bb"]
    nodes = [helper.make_node("Constant", [], [name], value_int=i) for i, name in enumerate(names)]
    outputs = json.loads(run(build(nodes, {}, names)).stdout)["outputs"]
    files = {output["name"]: Path(output["file"]) for output in outputs}
    assert [np.load(files[name]) for name in names] == list(range(len(names)))
    assert set(files.values()) == set(Path().rglob("*.npy")) == set(Path("out").iterdir())
    assert (files["a_b"].name, files["logits:0"].name) == ("a_b.npy", "logits:0.npy")
    assert [files[name].stem for name in names[-2:]] == ["船" * 66, "a__b"]


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (BLOCK.astype(np.float64), "float64"),
        (BLOCK.astype(np.complex64), "'c8'"),
        (BLOCK.astype(object), "pickled"),
        ({"x": BLOCK}, "np.savez"),
        (np.zeros(2, "f4,f4"), "records"),
        (np.zeros(2, "V4"), "'V4'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_arrays_that_do_not_fit(array, message):
    np.save("x.npy", array)
    assert message in run(identity(BLOCK), "x=x.npy", status=1).stderr


@pytest.mark.parametrize("name", ["x.npy", "x.npz"])
def test_damaged_files_never_crash(name):
    np.save("x.npy", BLOCK)
    np.savez_compressed("x.npz", x=BLOCK)
    whole = Path(name).read_bytes()
    for size in range(0, len(whole), 13):
        Path(name).write_bytes(whole[:size])
        assert name in run(identity(BLOCK), f"x={name}", status=1).stderr
    for at in range(0, len(whole), 3):
        Path(name).write_bytes(whole[:at] + b"\xff" + whole[at + 1 :])
        command = [PROGRAM, "run", "model.onnx", "--input", f"x={name}"]
        assert subprocess.run(command, capture_output=True, timeout=PATIENCE).returncode in (0, 1)
