"""A .oar file that was compiled for other devices than the CPU."""

import json
import pickle
import select
import socket

import numpy as np
import pytest

import oarlock
from farm import TOKEN
from gpus import GPU
from models import MLP, mlp, random
from oarlock import rpc
from processes import run_cli

X = random(3, 64)


def saved(folder, **options):
    oarlock.compile(MLP, **options).save(folder / "mlp.oar")
    return folder / "mlp.oar"


def check_mlp(session):
    np.testing.assert_allclose(session.run({"x": X})["y"], mlp(X), atol=1e-5)


@pytest.mark.parametrize("argument", ["device", "place"])
def test_a_file_cannot_make_its_reader_connect(tmp_path, monkeypatch, argument):
    monkeypatch.setenv("OARLOCK_TOKEN", TOKEN)
    with socket.create_server(("127.0.0.1", 0)) as stranger:
        device = f"rpc://127.0.0.1:{stranger.getsockname()[1]}/cpu"
        path = saved(tmp_path, **{argument: device if argument == "device" else {"sec*": device}})
        program = oarlock.load(path)
        assert program.placement.nodes["second"] == device
        refusal = f"'{device}'.* name it with .*{argument}="
        for model in (path, path.read_bytes(), program, pickle.loads(pickle.dumps(program))):
            with pytest.raises(oarlock.DeviceError, match=refusal):
                oarlock.Session(model)
        for command in ("inspect", "bench", "profile", "compare"):
            assert f"--{argument}" in run_cli(command, path, status=1).stderr
        with (
            rpc.Server() as server,
            rpc.connect(server.address) as remote,
            pytest.raises(oarlock.DeviceError, match=refusal),
        ):
            remote.load(path)
        assert select.select([stranger], [], [], 0)[0] == []


@pytest.mark.parametrize("pattern", [None, "second", "op:MatMul"])
def test_a_servers_device_is_used_once_the_caller_names_it(tmp_path, monkeypatch, pattern):
    def options(device):
        return {"place": {pattern: device}} if pattern else {"device": device}

    token_file = tmp_path / "token"
    token_file.write_text(TOKEN)
    with rpc.Server(token=TOKEN) as server, rpc.connect(server.address, token=TOKEN) as remote:
        name = f"rpc://{server.address}/cpu"
        path = saved(tmp_path, **options(name))
        check_mlp(oarlock.Session(path, **options(remote.device())))
        option = f"--place={pattern}={name}" if pattern else f"--device={name}"
        for command in ("inspect", "profile", "compare"):
            assert name in run_cli(command, path, option, "--token-file", token_file).stdout
        monkeypatch.setenv("OARLOCK_TOKEN", TOKEN)
        check_mlp(pickle.loads(pickle.dumps(oarlock.Session(path, **options(name)))))


def test_place_may_only_repeat_what_the_file_has(tmp_path):
    place = {"*": "reference", "first": "cpu", "op:Relu": "cpu"}
    path = saved(tmp_path, place=place)
    for same in (place, oarlock.load(path).placement.nodes):
        check_mlp(oarlock.Session(path, place=same))
    for other in ({"second": "cpu"}, {"*": "reference"}, {"third": "cpu"}, {"op:MatMul": GPU}):
        with pytest.raises(oarlock.InputError, match="compiled already"):
            oarlock.Session(path, place=other)


def test_the_command_line_says_where_a_file_runs(tmp_path):
    def report(*arguments):
        return json.loads(run_cli(*arguments, "--json").stdout)

    path = saved(tmp_path, device=GPU, place={"second": "cpu"})
    assert report("bench", path, "--runs", 1)["device"] == GPU
    for against in ("reference", "cpu"):
        compared = report("compare", path, "--against", against)
        assert compared["subject"] == f"optimised on {GPU} and cpu"
        assert compared["baseline"] == f"optimised on {against}"
    # The baseline really has other kernels, which add in another order.
    run_cli("compare", path, "--tolerance", 0, status=1)
    run_cli("compare", path, "--against", "cpu", "--tolerance", 0, status=1)

    copy = tmp_path / "copy.oar"
    run_cli("compile", path, "-o", copy, "--device", GPU)
    refused = run_cli("compile", path, "-o", copy, "--device", "cuda:0", status=1)
    assert "compiled already" in refused.stderr
    assert "its ONNX model" in run_cli("weights", "pack", path, tmp_path / "w", status=1).stderr
