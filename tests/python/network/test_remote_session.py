"""Sessions on a device server, from Python and from the command line."""

import json
import os

import numpy as np
import onnx
import pytest

import oarlock
from farm import TOKEN, eventually
from models import COUNTER, FOREVER, MLP, MLP_WEIGHTS, RELU, counter_feeds, mlp, parse, random
from oarlock import rpc
from processes import PATIENCE, run_cli, run_python
from serving import Proxy, serving

X = random(3, 64)
MIB = 1 << 20


def large_model(seed, mib=3):
    weights = {"w": random(mib * MIB // 4, seed=seed)}
    return parse("(int64[n] i) => (float[n] y) { y = Gather(w, i) }", weights=weights)


def check_large(session, seed, mib=3):
    results = session.run({"i": np.array([0, -1])})
    np.testing.assert_array_equal(results["y"], random(mib * MIB // 4, seed=seed)[[0, -1]])


def check_mlp(session, scale=1):
    np.testing.assert_allclose(session.run({"x": X})["y"], scale * mlp(X), atol=1e-5)


def sent_by(remote, action):
    before = remote.bytes_sent
    action()
    return remote.bytes_sent - before


@pytest.fixture(scope="module")
def server():
    with serving() as served:
        yield served


@pytest.fixture
def remote(server):
    with rpc.connect(server.address) as connected:
        yield connected


def test_it_looks_like_a_local_session(remote, tmp_path):
    model = parse("(float[n, 2] x) => (float[n, 2] y) { y = Relu(x) }", metadata={"a": "b"})
    there, here = remote.load(model, threads=1), oarlock.Session(model)
    for name in ("inputs", "outputs", "metadata", "placement"):
        assert getattr(there, name) == getattr(here, name)
    there.trim()
    profile = remote.load(MLP).profile({"x": X}, runs=2)
    assert profile.runs == 2 and {"first", "second"} <= {k.node for k in profile.kernels}
    profile.save(tmp_path / "trace.json")
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"]


@pytest.mark.parametrize("form", ["path", "bytes", "program", "oar", "loaded", "apart", "external"])
def test_every_form_of_a_model_loads(remote, tmp_path, form):
    path = tmp_path / "mlp"
    if form == "external":
        (tmp_path / "data").mkdir()
        options = {"save_as_external_data": True, "location": "data/weights.bin"}
        onnx.save(onnx.load_from_string(MLP), path, **options)
    elif form in ("oar", "loaded", "apart"):
        oarlock.compile(MLP).save(path, weights=tmp_path / "weights" if form == "apart" else None)
    else:
        path.write_bytes(MLP)
    others = {
        "bytes": lambda: MLP,
        "program": lambda: oarlock.compile(path, keep=["hidden"]),
        "loaded": lambda: oarlock.load(path),
    }
    session = remote.load(others.get(form, lambda: path)())
    check_mlp(session)
    assert len(session.outputs) == 1 + (form == "program")


def test_options_reach_the_server_and_errors_keep_their_kind(remote, tmp_path):
    session = remote.load(RELU, shapes={"x": [2]}, optimize=False, pool="inline")
    with pytest.raises(oarlock.InputError, match="input 'x' has the wrong shape"):
        session.run({"x": np.zeros(3, np.float32)})
    with pytest.raises(oarlock.InputError, match="unknown input 'z'"):
        session.run({"z": X})
    with pytest.raises(oarlock.DeviceError, match="cuda:99"):
        remote.load(RELU, device="cuda:99")
    with pytest.raises(oarlock.Error, match="nothing_like_it"):
        remote.load(MLP, place={"nothing_like_it": "cpu"})
    (tmp_path / "odd.onnx").write_bytes(parse("(float x) => (float y) { y = custom.Odd(x) }"))
    with pytest.raises(oarlock.ModelError, match=r"(?s)^odd\.onnx.*Odd"):
        remote.load(tmp_path / "odd.onnx")
    with pytest.raises(oarlock.ModelError, match="cannot open"):
        remote.load(tmp_path / "absent.onnx")
    with pytest.raises(oarlock.Error, match=r"out of (range|bounds)"):
        remote.load(large_model(0, mib=1)).run({"i": np.array([MIB])})
    assert session.run({"x": np.float32([-1, 1])})["y"].tolist() == [0, 1]


def test_external_data_stays_in_the_folder(remote):
    model = onnx.load_from_string(MLP)
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "../weights.bin")
    model.graph.initializer[0].ClearField("raw_data")
    with pytest.raises(oarlock.ModelError, match="leaves the model's folder"):
        remote.load(model.SerializeToString())


def test_sequences_optionals_and_strings(remote):
    session = remote.load(
        parse("""(seq(float[n]) s, optional(float[n]) o, string[n] t)
                 => (seq(float[n]) s2, optional(float[n]) o2, string[n] t2) {
            s2 = Identity(s)
            o2 = Identity(o)
            t2 = StringConcat(t, t)
        }""")
    )
    feeds = {"s": [X[0, ::2], X[1]], "o": None, "t": np.array(["é", ""], object)}
    results = session.run(feeds)
    assert [item.tolist() for item in results["s2"]] == [X[0, ::2].tolist(), X[1].tolist()]
    assert results["o2"] is None and results["t2"].tolist() == ["éé", ""]
    assert list(session.run(feeds, ["t2"])) == ["t2"]
    kept = session.run(feeds, resident=["*"])
    assert kept["s2"][1].numpy().tolist() == X[1].tolist()
    assert kept["t2"].numpy().tolist() == ["éé", ""]


GROWING = parse("""(float[n, 1024] past, float[1, 1024] x) => (float[m, 1024] present, float sum) {
    present = Concat<axis = 0>(past, x)
    sum = ReduceSum<keepdims = 0>(present)
}""")


def test_a_run_is_one_round_trip_and_resident_results_stay(server):
    with Proxy(server) as proxy, rpc.connect(proxy.address) as remote:
        session = remote.load(GROWING)
        feeds = {"past": np.ones((256, 1024), np.float32), "x": np.ones((1, 1024), np.float32)}
        feeds["past"] = session.run(feeds, resident=["present"])["present"]
        trips, sent, received = proxy.round_trips, remote.bytes_sent, remote.bytes_received
        for rows in range(258, 268):
            results = session.run(feeds, resident=["pres*"])
            feeds["past"] = results["present"]
            assert results["sum"] == rows * 1024
        assert proxy.round_trips - trips == 10
        assert remote.bytes_sent - sent < 50_000 and remote.bytes_received - received < 5_000
        assert feeds["past"].device == f"rpc://{proxy.address}/cpu"
        assert oarlock.Session(GROWING).run(feeds)["sum"] == 268 * 1024
    with pytest.raises(oarlock.Error, match="has been closed"):
        feeds["past"].numpy()


def test_weights_travel_once_across_connections(server, tmp_path):
    (tmp_path / "model.onnx").write_bytes(large_model(1))
    for least, most in [(3 * MIB, 3 * MIB + 4096), (0, 2048)]:
        with rpc.connect(server.address) as remote:
            check_large(remote.load(tmp_path / "model.onnx"), 1)
            assert least < remote.bytes_sent < most
    (tmp_path / "model.onnx").write_bytes(large_model(2))
    check_large(rpc.connect(server.address).load(tmp_path / "model.onnx"), 2)


@pytest.mark.parametrize("is_damaged", [False, True])
def test_an_upload_resumes_after_a_break(is_damaged):
    model = large_model(3, mib=8)
    with serving() as served:
        with Proxy(served, limit=11 * MIB // 2) as proxy, pytest.raises(oarlock.RpcError):
            rpc.connect(proxy.address).load(model)
        eventually(lambda: not served.workers())
        if is_damaged:
            (part,) = served.files("blobs/*")
            with part.open("r+b") as file:
                file.write(b"damage")
        remote = rpc.connect(served.address)
        check_large(remote.load(model), 3, mib=8)
        assert remote.bytes_sent // MIB == (11 if is_damaged else 3)


def test_the_store_evicts_the_oldest_that_is_not_in_use(tmp_path):
    options = ["--max-store-mb=7", f"--store={tmp_path}"]
    with serving(*options) as served, rpc.connect(served.address) as remote:
        held = [remote.load(large_model(seed)) for seed in (1, 2)]
        with pytest.raises(oarlock.RpcError, match="store holds 7 MiB"):
            remote.load(large_model(3))
        del held[1]
        check_large(remote.load(large_model(3)), 3)
        check_large(held[0], 1)
        assert sum(file.stat().st_size for file in (tmp_path / "blobs").iterdir()) <= 7 * MIB
    with serving(*options) as served, rpc.connect(served.address) as remote:
        sent = [sent_by(remote, lambda s=seed: remote.load(large_model(s))) for seed in (1, 3, 2)]
        assert [size // MIB for size in sent] == [0, 0, 3]


@pytest.mark.parametrize("form", ["dict", "folder", "cache"])
def test_weights_are_given_and_updated(remote, tmp_path, form):
    arrays = MLP_WEIGHTS | {"w2": 2 * MLP_WEIGHTS["w2"]}
    oarlock.weights.save(arrays, tmp_path, shard_mb=0.07)
    forms = {"dict": {"w2": arrays["w2"]}, "folder": tmp_path}
    weights = forms.get(form) or oarlock.weights.load(tmp_path)
    session = remote.load(MLP, weights=weights)
    check_mlp(session, 2)
    assert sent_by(remote, lambda: remote.load(MLP, weights=weights)) < 4096
    session.update_weights({"w2": 3 * MLP_WEIGHTS["w2"]})
    with pytest.raises(oarlock.Error, match="w1"):
        session.update_weights({"w2": MLP_WEIGHTS["w2"], "w1": X})
    check_mlp(session, 3)
    session.update_weights(tmp_path)
    check_mlp(session, 2)


def test_runs_stop_on_the_server(remote):
    session = remote.load(COUNTER)
    with pytest.raises(oarlock.Timeout):
        session.run(counter_feeds(FOREVER), timeout=0.05)
    with pytest.raises(oarlock.InputError):
        session.run_async({"trips": X, "x": X})
    endless = [session.run_async(counter_feeds(FOREVER)) for _ in range(2)]
    finite = [session.run_async(counter_feeds(trips)) for trips in range(20)]
    assert all(future.cancel() for future in reversed(endless))
    assert [future.result(PATIENCE)["y"][0] for future in finite] == list(range(20))


def test_a_callback_may_run_again(remote):
    session, seen = remote.load(RELU), []
    feeds = {"x": np.ones(2_000_000, np.float32)}
    for _ in range(3):
        session.run_async(feeds).add_done_callback(
            lambda _: seen.append(session.run(feeds)["y"][0])
        )
    eventually(lambda: seen == [1, 1, 1])


def test_ctrl_c_stops_a_run_and_keeps_the_connection(server):
    run_python(f"""
        from oarlock import rpc
        session = rpc.connect({server.address!r}).load(COUNTER)
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            session.run(counter_feeds(FOREVER))
        except KeyboardInterrupt:
            assert session.run(counter_feeds(3))["y"] == 3
        session.run_async(counter_feeds(FOREVER))
    """)


def test_the_command_line_runs_on_a_server(server, tmp_path):
    model = tmp_path / "mlp.onnx"
    model.write_bytes(MLP)
    np.save(tmp_path / "x.npy", X)
    run_cli("run", model, "-i", f"x={tmp_path}/x.npy", "-o", tmp_path, "--remote", server.address)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), mlp(X), atol=1e-5)
    assert server.files("blobs/*")
    assert (
        "refused the key"
        in run_cli("bench", model, "--remote", server.address, "--key=other", status=1).stderr
    )
    run_cli("run", model, "--remote", server.address, "--tracker", server.address, status=2)

    (tmp_path / "token").write_text(TOKEN + os.linesep)
    with (
        rpc.Tracker(token=TOKEN) as tracker,
        rpc.Server("k", tracker.address, token=TOKEN) as board,
    ):
        farm = ["--tracker", tracker.address, "--token-file", tmp_path / "token", "--json"]
        report = json.loads(run_cli("bench", model, "--runs=3", "--key=k", *farm).stdout)
        assert (report["runs"], report["device"]) == (3, f"rpc://{board.address}/cpu")
        report = json.loads(run_cli("profile", model, "--runs=2", "--key=k", *farm).stdout)
        assert report["runs"] == 2 and report["kernels"]
        assert '"k"' in run_cli("bench", model, "--key=z", "--wait=0.1", *farm, status=1).stderr
