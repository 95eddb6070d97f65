"""Clients, workers and servers that are killed or frozen. The scenes wait side by side."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest

import oarlock
from farm import TOKEN, eventually, freeze, is_running, kill, python_process
from models import COUNTER, FOREVER, MLP, counter_feeds, parse
from oarlock import rpc
from processes import PATIENCE
from serving import COPY_FROM, RawClient, descriptor, packet, serving

SILENCE = 4


def crash(pid):
    os.kill(pid, signal.SIGBUS)


@contextmanager
def connected(*options, token=""):
    with (
        serving(*options, OARLOCK_TOKEN=token) as server,
        rpc.connect(server.address, token=token or None) as remote,
    ):
        yield server, remote


def long_call(remote, seconds):
    """A call that keeps the worker from reading, and takes no processor time."""
    evaluator = remote.function("runtime.RPCTimeEvaluator")
    return evaluator(None, "oarlock.nothing", 1, 0, 1, 1, 0, 0, int(1000 * seconds), 1, 0, "")


def check_recovery(server, token=""):
    eventually(lambda: not server.files("[0-9]*"))
    assert rpc.connect(server.address, token=token or None).load(MLP).inputs


def worker_fails(fault, stage, token=""):
    reason = {kill: "was killed", crash: r"crashed \(Bus error", freeze: "frozen"}[fault]
    with connected(token=token) as (server, remote), ThreadPoolExecutor() as threads:
        (worker,) = server.workers()
        if stage == "call":
            call = threads.submit(long_call(remote, PATIENCE))
            time.sleep(0.2)
        fault(worker)
        if stage == "upload":
            call = threads.submit(remote.function, "x" * (64 << 20))
        elif stage == "idle":
            call = threads.submit(remote.devices)
        for attempt in (call.result, remote.devices):
            with pytest.raises(oarlock.RpcError, match=reason):
                attempt()
        check_recovery(server, token)
        assert not is_running(worker)


def spare_fails(fault):
    with serving() as server:
        fault(*server.children())
        assert rpc.connect(server.address).devices()


def server_fails(fault):
    with connected() as (server, remote):
        session = remote.load(COUNTER)
        run = session.run_async(counter_feeds(FOREVER))
        for pid in [server.pid, *(server.workers() if fault is freeze else [])]:
            fault(pid)
        assert isinstance(run.exception(PATIENCE), oarlock.RpcError)
        assert server.address in str(run.exception())


def frozen_server_times_out():
    with connected() as (server, remote):
        session = remote.load(COUNTER)
        freeze(*server.workers())
        with pytest.raises(oarlock.Timeout):
            session.run(counter_feeds(1), timeout=0.1)


def client_fails(fault, token=""):
    script = """
        from models import COUNTER, FOREVER, counter_feeds
        remote = rpc.connect(sys.argv[1], token=sys.argv[2] or None)
        run = remote.load(COUNTER).run_async(counter_feeds(FOREVER))
        print("running")
        run.result()
    """
    with (
        serving("--max-clients=1", OARLOCK_TOKEN=token) as server,
        python_process(script, server.address, token) as client,
    ):
        assert client.stdout.readline() == "running\n"
        os.setpriority(os.PRIO_PROCESS, *server.workers(), 19)
        fault(client.pid)
        check_recovery(server, token)


def client_stalls(stage):
    with serving("--max-clients=1") as server, RawClient(server) as client:
        size = 64 << 20
        request = packet(
            COPY_FROM, descriptor(client.allocate(size), []) + size.to_bytes(8, "little")
        )
        client.socket.sendall(request if stage == "reading" else request[:-1])
        check_recovery(server)


def lease_expires(state, token=""):
    with serving("--max-lease=3", OARLOCK_TOKEN=token) as server:
        with pytest.raises(oarlock.RpcError, match=r"lease .* has expired: it was for 3 seconds"):
            call = long_call(rpc.connect(server.address, token=token or None), PATIENCE)
            for worker in server.workers() if state == "frozen" else []:
                os.kill(worker, signal.SIGSTOP)
            if state == "idle":
                eventually(lambda: not server.workers())
            call()
        eventually(lambda: not server.files("[0-9]*"))


def worker_outgrows_its_memory():
    model = parse("(int64[1] n) => (float[n] y) { y = ConstantOfShape<value = float[1] {1}>(n) }")
    with (
        pytest.raises(oarlock.Error, match="limit of 32 MiB"),
        connected("--max-memory-mb=32") as (server, remote),
    ):
        held = remote.load(model).run({"n": np.array([12 << 20])}, resident=["y"])
        eventually(lambda: not server.workers())
        held["y"].numpy()


def patience_outlasts(what, token=""):
    with connected(token=token) as (_, remote):
        if what == "call":
            long_call(remote, 3 * SILENCE + 1)()
        else:
            time.sleep(3 * SILENCE + 1)
        assert remote.devices()


SCENES = [
    *[(worker_fails, f, s) for f in (kill, crash, freeze) for s in ("idle", "upload", "call")],
    *[(scene, f) for scene in (spare_fails, server_fails, client_fails) for f in (kill, freeze)],
    *[(lease_expires, state) for state in ("idle", "busy", "frozen")],
    (frozen_server_times_out,),
    (client_stalls, "reading"),
    (client_stalls, "writing"),
    (worker_outgrows_its_memory,),
    (patience_outlasts, "call"),
    (patience_outlasts, "rest"),
    (worker_fails, crash, "call", TOKEN),
    (client_fails, kill, TOKEN),
    (lease_expires, "busy", TOKEN),
    (patience_outlasts, "call", TOKEN),
]


def name_of(scene):
    return "-".join("tls" if part == TOKEN else getattr(part, "__name__", part) for part in scene)


@pytest.fixture(scope="module")
def outcomes():
    with (
        mock.patch.dict(os.environ, OARLOCK_RPC_SILENCE=str(SILENCE)),
        ThreadPoolExecutor(len(SCENES)) as threads,
    ):
        yield {scene: threads.submit(*scene) for scene in SCENES}


@pytest.mark.parametrize("scene", SCENES, ids=name_of)
def test_the_others_recover_or_say_why(outcomes, scene):
    outcomes[scene].result()
