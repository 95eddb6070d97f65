"""The tracker, a server and a client, each killed or frozen at each stage of leasing.

Most scenarios wait for one of the farm's deadlines, so they all run at once, each on its own farm.
"""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import oarlock
from farm import children_of, counts, eventually, freeze, kill, python_process, reach, thaw
from models import MLP, mlp, random
from oarlock import rpc
from processes import PATIENCE

X = random(3, 64)
CLIENT = """
    with rpc.request(sys.argv[1], "k", lease=float(sys.argv[2]) or None):
        print("leased")
        sys.stdin.read()
"""
# It takes a ticket as any client does, and stops before it dials the server.
CLIENT_WITH_TICKET = """
    from oarlock import _core
    def hold(address, match_key):
        print("ticket")
        sys.stdin.read()
    _core.lease_server(sys.argv[1], "k", 1, float("inf"), None, hold)
"""


class Farm(contextlib.ExitStack):
    def __init__(self):
        super().__init__()
        self.threads = self.enter_context(ThreadPoolExecutor())
        self.tracker = self.enter_context(rpc.Tracker())
        self.address = self.tracker.address

    def add_server(self, **options):
        return self.enter_context(rpc.Server("k", self.address, **options))

    def start_client(self, script=CLIENT, lease=0):
        return self.enter_context(python_process(script, self.address, lease))

    def lease(self):
        return self.enter_context(rpc.request(self.address, "k", timeout=PATIENCE))

    def revive_tracker(self, fault):
        if fault is freeze:
            thaw(self.tracker.pid)
        else:
            self.tracker = self.enter_context(rpc.Tracker(port=int(self.address.split(":")[1])))

    def check_a_lease_works(self):
        with self.lease() as remote:
            check(session_on(remote))
        reach(self.tracker, "k", free=1, pending=0)


def session_on(remote):
    return oarlock.Session(MLP, device=remote.device("cpu"))


def check(session):
    np.testing.assert_allclose(session.run({"x": X})["y"], mlp(X), atol=1e-5)


def tracker_before_a_request(farm, fault):
    farm.add_server()
    fault(farm.tracker.pid)
    with pytest.raises(oarlock.RpcError, match=farm.address):
        farm.lease()
    farm.revive_tracker(fault)
    farm.check_a_lease_works()


def tracker_while_a_client_waits(farm, fault):
    waiter = farm.threads.submit(rpc.request, farm.address, "k")
    reach(farm.tracker, "k", free=0, pending=1)
    fault(farm.tracker.pid)
    with pytest.raises(oarlock.RpcError, match=f"the tracker at {farm.address}"):
        waiter.result(PATIENCE)
    farm.revive_tracker(fault)
    reach(farm.tracker, "k", free=0, pending=0)


def tracker_during_a_lease(farm, fault):
    farm.add_server()
    with farm.lease() as remote:
        fault(farm.tracker.pid)
        check(session_on(remote))
        farm.revive_tracker(fault)
        eventually(lambda: farm.tracker.summary()["server_info"])
        assert counts(farm.tracker.summary(), "k") == (0, 0)
    farm.check_a_lease_works()


def tracker_at_a_release(farm, fault):
    farm.add_server()
    with farm.lease():
        fault(farm.tracker.pid)
    farm.revive_tracker(fault)
    farm.check_a_lease_works()


def server_on_offer(farm, fault):
    server = farm.add_server()
    fault(server.pid)
    eventually(lambda: not farm.tracker.summary()["server_info"])
    assert counts(farm.tracker.summary(), "k") == (0, 0)
    if fault is freeze:
        thaw(server.pid)
        farm.check_a_lease_works()


def server_whose_ticket_is_next(farm, fault):
    first = farm.add_server()
    farm.add_server()
    fault(first.pid)
    farm.check_a_lease_works()


def server_during_a_lease(farm, fault):
    server = farm.add_server()
    session = session_on(farm.lease())
    # A worker does not need its listener, so the fault strikes the whole machine.
    processes = [server.pid, *children_of(server.pid)]
    for pid in processes if fault is freeze else [server.pid]:
        fault(pid)
    with pytest.raises(oarlock.RpcError, match=server.address):
        session.run({"x": X})
    eventually(lambda: not farm.tracker.summary()["server_info"])
    if fault is freeze:
        for pid in reversed(processes):
            thaw(pid)
        farm.check_a_lease_works()


def client_waiting(farm, fault):
    client = farm.start_client()
    reach(farm.tracker, "k", free=0, pending=1)
    fault(client.pid)
    if fault is kill:
        reach(farm.tracker, "k", free=0, pending=0)
    farm.add_server()
    farm.check_a_lease_works()


def client_with_a_ticket(farm, fault):
    farm.add_server()
    client = farm.start_client(CLIENT_WITH_TICKET)
    assert client.stdout.readline() == "ticket\n"
    fault(client.pid)
    farm.check_a_lease_works()


def client_during_a_lease(farm, fault):
    farm.add_server()
    client = farm.start_client(lease=5 if fault is freeze else 0)
    assert client.stdout.readline() == "leased\n"
    fault(client.pid)
    farm.check_a_lease_works()


SCENARIOS = [
    (scenario, fault)
    for scenario in (
        tracker_before_a_request,
        tracker_while_a_client_waits,
        tracker_during_a_lease,
        tracker_at_a_release,
        server_on_offer,
        server_whose_ticket_is_next,
        server_during_a_lease,
        client_waiting,
        client_with_a_ticket,
        client_during_a_lease,
    )
    for fault in (kill, freeze)
]


def play(scenario, fault):
    with Farm() as farm:
        scenario(farm, fault)


@pytest.fixture(scope="module")
def outcomes():
    with ThreadPoolExecutor(len(SCENARIOS)) as threads:
        yield {case: threads.submit(play, *case) for case in SCENARIOS}


@pytest.mark.parametrize(("scenario", "fault"), SCENARIOS)
def test_the_others_recover_or_say_why(outcomes, scenario, fault):
    outcomes[scenario, fault].result()
