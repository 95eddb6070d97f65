"""A session here, with some or all of its nodes on the devices of servers."""

import contextlib
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import oarlock
from farm import TOKEN, freeze, kill, thaw
from models import COUNTER, FOREVER, MLP, RELU, counter_feeds, mlp, parse, random
from oarlock import rpc
from processes import PATIENCE, run_cli

X = random(3, 64)
LAYERS = 20
DEEP = parse(
    "(float[n, 64] h0) => (float[n, 64] y) {"
    + "".join(f"p{i} = MatMul(h{i}, w{i}) h{i + 1} = Softmax(p{i}) " for i in range(LAYERS))
    + f"y = Neg(h{LAYERS}) }}",
    weights={f"w{i}": random(64, 64, seed=i) for i in range(LAYERS)},
)


@pytest.fixture(scope="module")
def server():
    with rpc.Server() as server:
        yield server


@pytest.fixture
def device(server):
    return f"rpc://{server.address}/cpu"


def check_mlp(session, x=X):
    np.testing.assert_allclose(session.run({"x": x})["y"], mlp(x), atol=1e-5)


class Relay:
    """Stands between one client and its server. It counts requests, and can hold replies back."""

    def __init__(self, server):
        self.requests = 0
        self.holds_replies_until = 0  # That many requests have passed.
        self._changed = threading.Condition()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._serve, args=[server.address], daemon=True).start()

    def _serve(self, address):
        with self._listener:
            client, _ = self._listener.accept()
        with client, socket.create_connection(address.split(":")) as server:
            replies = threading.Thread(target=self._pass, args=[server, client, self._hold])
            replies.start()
            self._pass(client, server, self._count)
            replies.join()

    def _count(self):
        with self._changed:
            self.requests += 1
            self._changed.notify()

    def _hold(self):
        with self._changed:
            if not self._changed.wait_for(lambda: self.requests >= self.holds_replies_until, 30):
                raise ConnectionAbortedError("the client waits for a reply")

    @staticmethod
    def _pass(source, target, on_packet):
        with source.makefile("rb") as stream, contextlib.suppress(OSError):
            head = stream.read(8)
            target.sendall(head + stream.read(int.from_bytes(head[4:], "little")))
            while head := stream.read(8):
                if body := stream.read(int.from_bytes(head, "little")):
                    on_packet()
                target.sendall(head + body)
        with contextlib.suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)


def test_it_runs_with_changing_shapes_from_many_threads(device):
    session = oarlock.Session(MLP, device=device)
    assert set(session.placement.nodes.values()) == {device}
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda n: check_mlp(session, random(n % 7, 64, seed=n)), range(60)))
    np.testing.assert_allclose(session.run_async({"x": X}).result()["y"], mlp(X), atol=1e-5)
    session.trim()
    check_mlp(session)


def test_one_model_is_split_over_two_leases_and_the_host():
    with contextlib.ExitStack() as stack:
        tracker = stack.enter_context(rpc.Tracker(token=TOKEN))
        devices = []
        for _ in range(2):
            stack.enter_context(rpc.Server("k", tracker.address, token=TOKEN))
            remote = stack.enter_context(rpc.request(tracker.address, "k", token=TOKEN))
            devices.append(remote.device("cpu"))
        a, b = devices
        for place in ({"first": a, "second": b}, {"*": a, "activation": b}):
            session = oarlock.Session(MLP, place=place)
            check_mlp(session)
            assert {a, b} <= set(session.placement.nodes.values())
        check_mlp(oarlock.Session(oarlock.compile(MLP, device=a)))


def test_a_run_of_many_kernels_is_one_round_trip_and_repeats_nothing(server):
    relay = Relay(server)
    with rpc.connect(relay.address) as remote:
        session = oarlock.Session(DEEP, device=remote.device("cpu"))
        expected = oarlock.Session(DEEP).run({"h0": X})["y"]
        for _ in range(4):
            session.run({"h0": X})
        # What was freed while loading has been reported once this returns.
        remote.devices()
        requests, sent = relay.requests, remote.bytes_sent
        session.run({"h0": X})
        per_run = relay.requests - requests
        assert per_run <= 3
        assert remote.bytes_sent - sent < X.nbytes + 1000

        relay.holds_replies_until = relay.requests + per_run
        np.testing.assert_allclose(session.run({"h0": X})["y"], expected, atol=1e-6)


def test_weights_travel_once():
    sent = []
    with rpc.Server() as server:
        for _ in range(2):
            with rpc.connect(server.address) as remote:
                check_mlp(oarlock.Session(MLP, device=remote.device("cpu")))
                sent.append(remote.bytes_sent)
    assert sent[0] > len(MLP) > 20 * sent[1]


def test_a_tensor_larger_than_a_batch_goes_both_ways(device):
    x = random(9 << 20)
    assert np.array_equal(oarlock.Session(RELU, device=device).run({"x": x})["y"], np.maximum(x, 0))


def test_a_result_can_stay_on_the_server(server):
    with rpc.connect(server.address) as remote:
        session = oarlock.Session(RELU, device=remote.device("cpu"))
        x = random(100_000)
        y = session.run({"x": x}, resident=["y"])["y"]
        sent = remote.bytes_sent
        assert np.array_equal(session.run({"x": y})["y"], np.maximum(x, 0))
        assert remote.bytes_sent - sent < 2000


def test_a_loop_runs_and_can_be_stopped(device):
    session = oarlock.Session(COUNTER, device=device)
    with pytest.raises(oarlock.Timeout):
        session.run(counter_feeds(FOREVER), timeout=0.2)
    assert session.run(counter_feeds(200))["y"].tolist() == [200]


def test_a_timeout_stops_a_kernel_on_the_server(device):
    hours_of_work = parse(
        """(float[1] a, int64[2] shape) => (float y) {
            x = Expand(a, shape)
            """
        + "".join(f"x{'x' * (i + 1)} = MatMul(x{'x' * i}, x) " for i in range(100))
        + f"y = ReduceSum<keepdims = 0>({'x' * 101}) }}"
    )
    session = oarlock.Session(hours_of_work, device=device)
    with ThreadPoolExecutor(1) as threads, pytest.raises(oarlock.Timeout):
        feeds = {"a": np.ones(1, np.float32), "shape": np.array([6000, 6000])}
        threads.submit(session.run, feeds, timeout=0.3).result(PATIENCE)
    assert session.run(feeds | {"shape": np.array([1, 1])})["y"] == 1


def test_an_error_names_its_node_and_leaves_the_session_usable(device):
    model = parse("(float[4] x, int64[1] i) => (float[1] y) { [pick] y = Gather(x, i) }")
    session = oarlock.Session(model, device=device)
    x = random(4)
    with pytest.raises(oarlock.InputError, match="node 'pick'"):
        session.run({"x": x, "i": np.array([9])})
    assert session.run({"x": x, "i": np.array([2])})["y"] == x[2]


def test_strings_stay_on_the_host(device):
    model = parse("(string[2] s) => (float[2] y) { x = Cast<to = 1>(s) y = Softmax(x) }")
    with pytest.warns(match="Cast"):
        session = oarlock.Session(model, device=device)
    assert session.run({"s": np.array(["3", "3"], object)})["y"].tolist() == [0.5, 0.5]


def test_a_profile_has_the_servers_kernels(device):
    table = str(oarlock.Session(MLP, device=device).profile({"x": X}))
    assert all(part in table for part in (device, "first", "second"))


def test_it_can_be_a_gpu(server):
    check_mlp(oarlock.Session(MLP, device=f"rpc://{server.address}/opencl:0", strict=True))


def test_the_command_line_takes_the_token_from_the_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mlp.onnx").write_bytes(MLP)
    np.save("x.npy", X)
    with rpc.Server(token=TOKEN) as server:
        command = ["run", "mlp.onnx", "-i", "x.npy", "--place", f"first=rpc://{server.address}/cpu"]
        assert "needs a token" in run_cli(*command, status=1).stderr
        monkeypatch.setenv("OARLOCK_TOKEN", TOKEN)
        run_cli(*command, "-o", ".")
    np.testing.assert_allclose(np.load("y.npy"), mlp(X), atol=1e-5)


def test_a_device_that_is_not_there_is_a_device_error(server):
    with pytest.raises(oarlock.DeviceError, match="rpc://HOST:PORT/DEVICE"):
        oarlock.Session(MLP, device=f"rpc://{server.address}")
    with pytest.raises(oarlock.DeviceError, match="no device 'cuda:99'"):
        oarlock.Session(MLP, device=f"rpc://{server.address}/cuda:99")
    with rpc.Server() as gone:
        name = f"rpc://{gone.address}/cpu"
    program = oarlock.compile(MLP, device=name)
    with pytest.raises(oarlock.DeviceError, match="cannot connect"):
        oarlock.Session(program)


@pytest.mark.parametrize("fault", [kill, freeze])
def test_a_lost_server_fails_the_run_and_a_new_session_connects_again(fault):
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(rpc.Server(token=TOKEN))
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("OARLOCK_TOKEN", TOKEN)
        name = f"rpc://{server.address}/cpu"
        session = oarlock.Session(MLP, device=name)
        check_mlp(session)
        fault(server.pid)
        for _ in range(2):
            with pytest.raises(oarlock.RpcError, match=server.address):
                session.run({"x": X})
        if fault is freeze:
            thaw(server.pid)
        else:
            stack.enter_context(rpc.Server(port=int(server.address.split(":")[1])))
        check_mlp(oarlock.Session(MLP, device=name))
