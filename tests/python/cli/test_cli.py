"""The commands of the `oarlock` program. test_cli_files.py has the formats of tensors."""

import json
import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

import oarlock
from models import COUNTER, FOREVER, MLP, counter_feeds, mlp, parse, random
from processes import PATIENCE, PROGRAM, run_cli

X = random(3, 64)
UNSUPPORTED = parse(
    "(float[1] x) => (float[1] y) { a = custom.Foo(x) b = Relu(a) y = custom.Bar(b) }"
)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mlp.onnx").write_bytes(MLP)
    np.save("x.npy", X)


def saved(model):
    Path("model.onnx").write_bytes(model)
    return "model.onnx"


def report(*arguments, status=0):
    return json.loads(run_cli(*arguments, "--json", status=status).stdout)


@pytest.mark.parametrize(
    "options", [[], ["--no-optimize"], ["--threads", 1], ["--device", "reference"]], ids=str
)
def test_run_writes_outputs(options):
    run_cli("run", "mlp.onnx", "--input", "x=x.npy", "--output-dir", "a/b", *options)
    np.testing.assert_allclose(np.load("a/b/y.npy"), mlp(X), atol=1e-5)


def test_run_summarises_outputs():
    assert "float32[3, 32]" in run_cli("run", "--input", "x=x.npy", "mlp.onnx").stdout
    [y] = report("run", "-i", "x.npy", "mlp.onnx")["outputs"]
    assert (y["name"], y["dtype"], y["shape"]) == ("y", "float32", [3, 32])
    expected = [mlp(X).min(), mlp(X).max(), mlp(X).mean(), *mlp(X)[0, :8]]
    np.testing.assert_allclose([y["min"], y["max"], y["mean"], *y["first"]], expected, atol=1e-5)


def test_inspect():
    found = report("inspect", "mlp.onnx", "--shape", "x=100x64")
    assert [(each["name"], each["shape"]) for each in found["inputs"]] == [("x", ["batch", 64])]
    assert found["outputs"][0]["shape"] == [100, 32]
    assert found["operators"] == {"MatMul": 2, "Relu": 1}
    assert found["unsupported"] == []
    assert found["memory"]["file_weights"] == (64 * 256 + 256 * 32) * 4
    assert found["memory"]["working"] >= 100 * 256 * 4
    text = run_cli("inspect", "mlp.onnx").stdout
    for part in ("float32[batch, 64]", "float32[batch, 32]", "MatMul", "96.0 KiB"):
        assert part in text


def test_inspect_lists_all_that_is_unsupported():
    found = report("inspect", saved(UNSUPPORTED))
    assert [line.split()[0] for line in found["unsupported"]] == ["custom.Bar", "custom.Foo"]
    assert found["operators"]["Relu"] == 1
    assert "cannot run" in run_cli("inspect", "model.onnx").stdout
    assert "custom.Foo" in run_cli("run", "model.onnx", status=1).stderr


def test_inspect_prints_listings():
    program = oarlock.compile(MLP)
    assert run_cli("inspect", "mlp.onnx", "--ir").stdout == program.text()
    assert report("inspect", "mlp.onnx", "--bytecode") == {"bytecode": program.bytecode()}
    assert run_cli("inspect", saved(UNSUPPORTED), "--dot").stdout.count("->") == 4
    assert "subgraph cluster" in run_cli("inspect", saved(COUNTER), "--dot").stdout


def test_bench():
    found = report("bench", "mlp.onnx", "--shape", "x=5x64", "--runs", 7, "--threads", 1)
    assert (found["runs"], found["threads"], found["inputs"]) == (7, 1, {"x": "float32[5, 64]"})
    assert 0 < found["min_ms"] <= found["median_ms"] <= found["max_ms"]
    assert "median" in run_cli("bench", "mlp.onnx", "--runs", 1).stdout


def test_generated_inputs_follow_the_sizes_of_given_ones():
    model = parse("""(float[n, 64] x, int64[n] ids, bool[m, k] mask, int64[k] other) => (float y) {
        y = Gather<axis = 1>(x, ids)
    }""")
    found = report("bench", saved(model), "-i", "x=x.npy", "--shape", "other=7", "--runs", 1)
    assert found["inputs"] == {
        "x": "float32[3, 64]",
        "ids": "int64[3]",
        "mask": "bool[1, 7]",
        "other": "int64[7]",
    }


def test_profile():
    found = report("profile", "mlp.onnx", "--runs", 4, "--trace", "trace.json")
    calls = {node: row["calls"] for row in found["kernels"] for node in row["nodes"]}
    assert calls == {"first": 4, "activation": 4, "second": 4}
    assert json.loads(Path("trace.json").read_text())["traceEvents"]
    assert "GFLOP/s" in run_cli("profile", "mlp.onnx").stdout


def test_compare_finds_no_difference():
    assert "match" in run_cli("compare", "mlp.onnx").stdout
    found = report("compare", "mlp.onnx", "--against", "reference")
    assert (found["match"], found["first_difference"]) == (True, None)
    assert found["baseline"] == "optimised on reference"


@pytest.mark.parametrize("position", [0, 3, 6])
def test_compare_names_the_first_node_that_differs(position):
    # Negation is exact, while two back ends round a long sum differently.
    nodes = [f"[n{i}] v{i + 1} = Neg(v{i})" for i in range(7)]
    nodes[position] = f"[culprit] v{position + 1} = MatMul(v{position}, w)"
    model = parse(
        f"(float[8, 256] v0) => (float[] z, float[] v7) {{ {' '.join(nodes)} z = Abs(v0) }}",
        weights={"w": random(256, 256)},
    )
    arguments = ["compare", saved(model), "--against", "reference", "--tolerance", 0]
    found = report(*arguments, status=1)
    assert [output["match"] for output in found["outputs"]] == [True, False]
    assert found["first_difference"]["node"] == "culprit"
    assert "'culprit' (MatMul)" in run_cli(*arguments, status=1).stdout
    assert report(*arguments, status=1) == found
    assert report(*arguments, "--seed", 1, status=1) != found


def test_devices_and_version():
    assert [device["name"] for device in report("devices")["devices"]] == oarlock.devices()
    assert "cpu" in run_cli("devices").stdout
    assert run_cli("--version").stdout == f"oarlock {oarlock.__version__}\n"


def test_timeout():
    np.savez("feeds.npz", **counter_feeds(FOREVER))
    result = run_cli("run", saved(COUNTER), "-i", "feeds.npz", "--timeout", 0.05, status=1)
    assert "within 0.05 s" in result.stderr


def test_ctrl_c():
    np.savez("feeds.npz", **counter_feeds(FOREVER))
    with subprocess.Popen(
        [PROGRAM, "run", saved(COUNTER), "-i", "feeds.npz", "--timeout", str(PATIENCE)],
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.2)
        process.send_signal(signal.SIGINT)
        assert process.wait() == -signal.SIGINT


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Usage"),
        ("fly", "fly"),
        ("run", "MODEL"),
        ("run mlp.onnx x.npy", "not expected: x.npy"),
        ("run mlp.onnx --fast", "--fast"),
        ("run mlp.onnx --threads 0", "--threads"),
        ("run mlp.onnx --timeout nan", "--timeout"),
        ("compare mlp.onnx --no-optimize", "--against"),
        ("run mlp.onnx -i x.npy --wait 5", "--wait requires --tracker"),
        ("run mlp.onnx -i x.npy --lease 5", "--lease requires --tracker or --remote"),
        ("bench mlp.onnx --shape 1x64", "NAME=1x128"),
        ("bench mlp.onnx --shape x=1x", "NAME=1x128"),
        ("bench mlp.onnx --shape x=-1x64", "NAME=1x128"),
    ],
)
def test_wrong_usage(arguments, message):
    assert message in run_cli(*arguments.split(), status=2).stderr


@pytest.mark.parametrize("option", ["--weights", "--output-dir", "--remote", "--token-file"])
def test_an_empty_value_does_not_pass_for_an_omitted_option(option):
    stderr = run_cli("run", "mlp.onnx", "-i", "x.npy", option, "", status=2).stderr
    assert f"{option}: its value is empty" in stderr


@pytest.mark.parametrize("arguments", ["--help", "run mlp.onnx -i x.npy"])
def test_a_report_that_cannot_be_written(arguments):
    def run(stdout):
        command = [PROGRAM, *arguments.split()]
        result = subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, timeout=PATIENCE)
        return result.returncode, result.stderr

    with open("/dev/full", "wb") as full:
        assert run(full) == (1, b"oarlock: cannot write to standard output\n")
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as unread:
        assert run(unread) == (-signal.SIGPIPE, b"")


def test_a_shards_name_cannot_steer_the_terminal():
    run_cli("weights", "pack", "mlp.onnx", "cache")
    for manifest in Path("cache").glob("*.json"):
        contents = json.loads(manifest.read_text())
        contents["records"][0]["dataPath"] = "\x1b[2J.bin"
        manifest.write_text(json.dumps(contents))
    stderr = run_cli("weights", "verify", "cache", status=1).stderr
    assert r"\x1b[2J.bin" in stderr and "\x1b" not in stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run absent.onnx", "absent.onnx"),
        ("inspect x.npy", "x.npy"),
        ("run mlp.onnx", "missing input 'x' (float32[batch, 64])"),
        ("run mlp.onnx -i z=x.npy", "unknown input 'z'"),
        ("run mlp.onnx -i x=absent.npy", "absent.npy"),
        ("run mlp.onnx -i x=mlp.onnx", "not a .npy, .npz or .pb"),
        ("run mlp.onnx -i x.npy -i x.npy", "twice"),
        ("run mlp.onnx -i x.npy -o x.npy", "cannot create"),
        ("run mlp.onnx -i x.npy --device tpu", "tpu"),
        ("bench mlp.onnx --shape x=1x65", "64"),
        ("bench mlp.onnx --shape z=1", "unknown input 'z'"),
        ("bench mlp.onnx --shape x=1x64 -i x.npy", "both"),
        ("bench mlp.onnx --shape x=9999999999999x64", "too large"),
        ("profile mlp.onnx --trace absent/trace.json", "cannot write"),
    ],
)
def test_failures(arguments, message):
    result = run_cli(*arguments.split(), status=1)
    assert result.stdout == ""
    assert result.stderr.startswith("oarlock: ")
    assert message in result.stderr
