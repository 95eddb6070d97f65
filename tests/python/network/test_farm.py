"""Trackers and servers as child processes, and leasing while nothing fails."""

import asyncio
import gc
import json
import os
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import oarlock
from farm import TOKEN, counts, eventually, freeze, is_running, kill, python_process, reach
from oarlock import rpc
from processes import PATIENCE, PROGRAM, run_cli

either_kind = pytest.mark.parametrize("kind", [rpc.Tracker, rpc.Server])


@pytest.fixture
def tracker():
    with rpc.Tracker() as tracker:
        yield tracker


def port_of(service):
    return int(service.address.rpartition(":")[2])


@either_kind
def test_it_serves_at_once_and_closes_twice(kind):
    with kind() as service:
        assert service.address.startswith("127.0.0.1:")
        socket.create_connection(("127.0.0.1", port_of(service))).close()
        assert Path(f"/proc/{service.pid}/exe").resolve() == PROGRAM.resolve()
    assert not is_running(service.pid)
    service.close()


@either_kind
def test_it_raises_the_reason_for_not_starting(kind):
    with kind() as first, pytest.raises(oarlock.RpcError, match="Address already in use"):
        kind(port=port_of(first))
    with pytest.raises(oarlock.RpcError, match=r"token.*insecure"):
        kind(host="0.0.0.0")
    for weak in ("", "password"):
        with pytest.raises(oarlock.RpcError, match="too weak"):
            kind(token=weak)
    with pytest.raises(oarlock.RpcError, match="65535"):
        kind(port=70000)


@either_kind
def test_it_ends_when_frozen_or_forgotten(kind):
    with kind() as service:
        freeze(service.pid)
    assert not is_running(service.pid)
    pid = kind().pid
    gc.collect()
    assert not is_running(pid)


def test_it_starts_in_an_event_loop_and_outlives_the_thread_that_started_it():
    async def start():
        return rpc.Tracker()

    with ThreadPoolExecutor(1) as threads:
        tracker = threads.submit(asyncio.run, start()).result()
    with tracker, rpc.Server("k", tracker.address):
        assert counts(tracker.summary(), "k") == (1, 0)


def test_children_end_with_a_killed_parent_even_if_it_has_forked():
    script = """
        tracker = rpc.Tracker()
        server = rpc.Server("k", tracker.address)
        if os.fork() == 0:
            sys.stdin.read()
            os._exit(0)
        print(tracker.pid, server.pid)
        sys.stdin.read()
    """
    with python_process(script) as parent:
        children = [int(pid) for pid in parent.stdout.readline().split()]
        assert [is_running(pid) for pid in children] == [True, True]
        kill(parent.pid)
        eventually(lambda: not any(map(is_running, children)))


def test_an_interrupt_ends_a_request_and_spares_the_children():
    script = """
        tracker = rpc.Tracker()
        print(tracker.address)
        try:
            rpc.request(tracker.address, "k")
        except KeyboardInterrupt:
            print("interrupted")
        sys.stdin.read()
    """
    with python_process(script) as parent:
        address = parent.stdout.readline().strip()
        eventually(lambda: counts(rpc.query(address), "k") == (0, 1))
        os.killpg(parent.pid, signal.SIGINT)
        assert parent.stdout.readline() == "interrupted\n"
        eventually(lambda: counts(rpc.query(address), "k") == (0, 0))


@pytest.mark.parametrize("token", [None, TOKEN], ids=["plain", "tls"])
def test_counts_follow_a_lease(token):
    with (
        rpc.Tracker(token=token) as tracker,
        rpc.Server("a:b", tracker.address, token=token) as server,
    ):
        [entry] = tracker.summary()["server_info"]
        assert (entry["key"], entry["addr"]) == ("server:a:b", ["127.0.0.1", port_of(server)])
        assert TOKEN not in Path(f"/proc/{server.pid}/cmdline").read_text()
        for _ in range(2):
            with rpc.request(tracker.address, "a:b", timeout=PATIENCE, token=token) as remote:
                assert counts(tracker.summary(), "a:b") == (0, 0)
                assert "cpu" in remote.devices()
            reach(tracker, "a:b", free=1, pending=0)
        server.close()
        reach(tracker, "a:b", free=0, pending=0)


def test_waiters_are_served_by_priority_and_then_by_arrival(tracker):
    served = []

    def lease(name, priority):
        with rpc.request(tracker.address, "k", priority, timeout=PATIENCE):
            served.append(name)

    with ThreadPoolExecutor(4) as threads:
        waiters = []
        for name, priority in {"low": 0, "first": 5, "second": 5, "high": 9}.items():
            waiters.append(threads.submit(lease, name, priority))
            reach(tracker, "k", free=0, pending=len(waiters))
        with rpc.Server("k", tracker.address):
            for waiter in waiters:
                waiter.result()
    assert served == ["high", "first", "second", "low"]


def test_a_request_that_times_out_names_the_keys(tracker):
    with rpc.Server("jetson", tracker.address):
        with pytest.raises(oarlock.Timeout, match=r'"jetsno".*"jetson" \(1 of 1 free\)') as caught:
            rpc.request(tracker.address, "jetsno", timeout=0.05)
        assert isinstance(caught.value, oarlock.RpcError)
        reach(tracker, "jetsno", free=0, pending=0)


def test_a_server_behind_a_forwarder_gives_its_address(tracker):
    with rpc.Server("k", tracker.address, advertise="localhost:7"):
        assert tracker.summary()["server_info"][0]["addr"] == ["localhost", 7]


def test_tokens_that_disagree_are_named(tracker, monkeypatch):
    with pytest.raises(oarlock.RpcError, match="has no token"):
        rpc.request(tracker.address, "k", token=TOKEN)
    with rpc.Tracker(token=TOKEN) as guarded:
        with pytest.raises(oarlock.RpcError, match="needs a token"):
            rpc.Server("k", guarded.address)
        with pytest.raises(oarlock.RpcError, match="different token"):
            rpc.request(guarded.address, "k", token=TOKEN[::-1])
        monkeypatch.setenv("OARLOCK_TOKEN", TOKEN)
        assert rpc.query(guarded.address)["server_info"] == []


def test_the_summary_is_a_table_with_keys_escaped(tracker):
    with rpc.Server("<b>&k", tracker.address) as server:
        summary = tracker.summary()
    assert "<td>&lt;b&gt;&amp;k</td><td>1</td><td>1</td><td>0</td>" in summary._repr_html_()
    assert str(summary).splitlines()[1].split() == ["<b>&k", "1", "1", "0", server.address]


def test_the_command_line_runs_and_queries_a_tracker(tmp_path):
    (tmp_path / "token").write_text(TOKEN + "\n")
    token_file = ["--token-file", tmp_path / "token"]
    command = [PROGRAM, "tracker", "--port", "0", "--json", *token_file]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            address = json.loads(process.stdout.readline())["address"]
            with rpc.Server("k", address, token=TOKEN) as server:
                table = run_cli("query", "--tracker", address, *token_file).stdout.splitlines()
                report = json.loads(run_cli("query", address, "--json", *token_file).stdout)
            assert [table[2].split(), table[4].split()] == [
                ["k", "1", "1", "0"],
                ["k", server.address],
            ]
            assert counts(report, "k") == (1, 0)
            assert "needs a token" in run_cli("query", address, status=1).stderr
        finally:
            process.terminate()
    assert process.returncode == 0


def test_dropped_connections_leave_nothing_behind(tracker):
    def descriptors():
        return len(os.listdir(f"/proc/{tracker.pid}/fd"))

    before = descriptors()
    for i in range(1000):
        message = json.dumps([4, f"key{i}", "", 1]).encode()
        with socket.create_connection(("127.0.0.1", port_of(tracker))) as peer:
            peer.sendall(b"\x71\xf2\x02\x00" + len(message).to_bytes(4, "little") + message)
            peer.recv(4)
    eventually(lambda: descriptors() == before)
    queues = tracker.summary()["queue_info"]
    assert list(queues.values()) == [{"free": 0, "pending": 0}] * 64
