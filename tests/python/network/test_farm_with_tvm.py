"""Leasing with the client, server and tracker of TVM. They run any code, so stay on loopback."""

import contextlib
import time

import pytest
import tvm.rpc
import tvm.rpc.tracker

import oarlock
from farm import counts, eventually, reach
from oarlock import rpc
from processes import PATIENCE

# An Oarlock server is dropped after six seconds of silence.
BEYOND_THE_HEARTBEAT_DEADLINE = 7
PORTS = {"port": 19190, "port_end": 19390}


def host_and_port(address):
    host, _, port = address.rpartition(":")
    return host, int(port)


@contextlib.contextmanager
def terminating(service):
    try:
        yield service
    finally:
        service.terminate()


def test_tvms_server_stays_through_a_long_lease_and_serves_both_clients():
    with rpc.Tracker() as tracker:
        address = host_and_port(tracker.address)
        server = tvm.rpc.Server("127.0.0.1", key="a:b", tracker_addr=address, silent=True, **PORTS)
        with terminating(server):
            reach(tracker, "a:b", free=1, pending=0)
            client = tvm.rpc.connect_tracker(*address)
            remote = client.request("a:b")
            time.sleep(BEYOND_THE_HEARTBEAT_DEADLINE)
            assert f"127.0.0.1:{server.port}" in client.text_summary()
            assert counts(client.summary(), "a:b") == (0, 0)
            del remote
            with rpc.request(tracker.address, "a:b", timeout=PATIENCE) as ours:
                assert ours.function("rpc.test.addone")(41) == 42
            reach(tracker, "a:b", free=1, pending=0)
        eventually(lambda: not tracker.summary()["server_info"])
        assert counts(tracker.summary(), "a:b") == (0, 0)


def test_tvms_client_leases_our_server():
    with rpc.Tracker() as tracker, rpc.Server("k", tracker.address):
        client = tvm.rpc.connect_tracker(*host_and_port(tracker.address))
        remote = client.request("k")
        assert tvm.runtime.tensor([1, 2], remote.cpu()).numpy().tolist() == [1, 2]
        assert counts(client.summary(), "k") == (0, 0)
        del remote
        reach(tracker, "k", free=1, pending=0)


def test_our_server_and_client_meet_at_tvms_tracker():
    with terminating(tvm.rpc.tracker.Tracker("127.0.0.1", silent=True, **PORTS)) as tracker:
        address = f"127.0.0.1:{tracker.port}"
        with rpc.Server("k", address):
            with rpc.request(address, "k", timeout=0) as remote:
                assert "cpu" in remote.devices()
                with pytest.raises(oarlock.Timeout, match=r'"k" \(0 of 1 free\)'):
                    rpc.request(address, "k", timeout=0)
            rpc.request(address, "k", timeout=PATIENCE).close()
            eventually(lambda: counts(rpc.query(address), "k")[0] == 1)
        eventually(lambda: counts(rpc.query(address), "k")[0] == 0)
