"""Leases per second through Oarlock's tracker and through TVM's, under the same simulated farm."""

import contextlib
import os
import resource
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from bench.paired import time_paired
from bench.report import Case, Row, Settings, Table
from oarlock import rpc
from tools.paths import ROOT

SERVERS = 1000
# TVM's tracker sends a reply in two parts, and the second waits for a delayed acknowledgement. That
# is what holds it back with few clients. With many it is short of processor time, and at its best.
CLIENTS = (10, 500)
LEASES_PER_CLIENT = 20

TABLE = Table(
    f"Leases per second, {SERVERS} simulated servers; busy is the share of a core that each used",
    {
        "clients": ("clients", ".0f"),
        "oarlock": ("Oarlock", ".0f"),
        "tvm": ("TVM", ".0f"),
        "speedup": ("speedup", ".1f"),
        "oarlock_busy": ("Oarlock busy", ".0%"),
        "load_busy": ("its load busy", ".0%"),
        "tvm_busy": ("TVM busy", ".0%"),
    },
)


class _Load(subprocess.Popen[str]):
    def __init__(self, address: str, clients: int) -> None:
        self.leases = clients * LEASES_PER_CLIENT
        command = [str(ROOT / "build/bench/lease_load"), address, str(SERVERS), str(clients)]
        super().__init__(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def lease(self) -> None:
        print(self.leases, file=self.stdin, flush=True)
        if not (self.stdout and self.stdout.readline()):
            raise RuntimeError("the load generator failed")

    def busy_shares(self, tracker_pid: int) -> list[float]:
        """Of the tracker, and of this generator."""
        pids = (tracker_pid, self.pid)
        before, start = [_cpu_seconds(pid) for pid in pids], time.perf_counter()
        while time.perf_counter() - start < 1:
            self.lease()
        elapsed = time.perf_counter() - start
        return [(_cpu_seconds(pid) - old) / elapsed for pid, old in zip(pids, before, strict=True)]


def _cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def _compare(clients: int, rounds: int) -> Row:
    from tvm.rpc.tracker import Tracker

    _, most_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_descriptors, most_descriptors))
    with contextlib.ExitStack() as stack:
        ours = stack.enter_context(rpc.Tracker())
        theirs = Tracker("127.0.0.1", silent=True)
        stack.callback(theirs.terminate)
        our_load = stack.enter_context(_Load(ours.address, clients))
        their_load = stack.enter_context(_Load(f"127.0.0.1:{theirs.port}", clients))
        timings = time_paired({"oarlock": our_load.lease, "tvm": their_load.lease}, rounds)
        oarlock_busy, load_busy = our_load.busy_shares(ours.pid)
        return {
            "clients": clients,
            "oarlock": our_load.leases / timings.seconds("oarlock"),
            "tvm": our_load.leases / timings.seconds("tvm"),
            "speedup": timings.speedup("oarlock", over="tvm"),
            "oarlock_busy": oarlock_busy,
            "load_busy": load_busy,
            "tvm_busy": their_load.busy_shares(theirs.proc._proc.pid)[0],
        }


def _leases(settings: Settings) -> Iterator[Row]:
    return (_compare(clients, settings.rounds) for clients in CLIENTS)


CASES = [Case("leases", TABLE, _leases)]
