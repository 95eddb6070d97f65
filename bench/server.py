"""The device server beside TVM's, over loopback."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bench.paired import time_paired
from bench.report import Case, Row, Settings, Table
from oarlock import rpc

HOST = "127.0.0.1"
DROPPED_CONNECTIONS = 1000

_TVM_COLUMNS = {
    "speedup": ("speed-up", ".2f"),
    "speedup_with_tvms_client": ("with TVM's client", ".2f"),
}
CALLS = Table(
    "An empty call: each client on its own server, and then TVM's on both",
    {"oarlock_us": ("Oarlock µs", ".1f"), "tvm_us": ("TVM µs", ".1f"), **_TVM_COLUMNS},
)
UPLOADS = Table(
    "Uploading a tensor, in the same way",
    {
        "mib": ("MiB", ".0f"),
        "oarlock_gbps": ("Oarlock GB/s", ".2f"),
        "tvm_gbps": ("TVM GB/s", ".2f"),
        **_TVM_COLUMNS,
        "of_socket": ("of a bare socket", ".0%"),
    },
)
DROPS = Table(
    f"The server and its workers, after {DROPPED_CONNECTIONS} dropped connections",
    {
        "kib_before": ("KiB before", ".0f"),
        "kib_after": ("after", ".0f"),
        "descriptors_before": ("descriptors before", ".0f"),
        "descriptors_after": ("after", ".0f"),
    },
)

# Reads messages of one size into one buffer, and answers each with a byte.
_SINK = """
import socket, sys
peer, buffer = socket.socket(fileno=int(sys.argv[1])), bytearray(int(sys.argv[2]))
while peer.recv_into(buffer, 0, socket.MSG_WAITALL):
    peer.send(b"k")
"""


def _port_of(server: rpc.Server) -> int:
    return int(server.address.rpartition(":")[2])


@contextmanager
def _clients() -> Iterator[tuple[rpc.Remote, Any, Any]]:
    """Oarlock's client, TVM's on TVM's server, and TVM's on Oarlock's."""
    import tvm.rpc

    theirs = tvm.rpc.Server(HOST, port=19400, port_end=19600, silent=True)
    try:
        with rpc.Server() as ours, rpc.connect(ours.address) as remote:
            yield remote, tvm.rpc.connect(HOST, theirs.port), tvm.rpc.connect(HOST, _port_of(ours))
    finally:
        theirs.terminate()


@contextmanager
def _bare_socket(payload: memoryview) -> Iterator[Callable[[], object]]:
    with socket.create_server((HOST, 0)) as listener:
        near = socket.create_connection(listener.getsockname())
        far = listener.accept()[0]
    near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    command = [sys.executable, "-c", _SINK, str(far.fileno()), str(payload.nbytes)]

    def send() -> bytes:
        near.sendall(payload)
        return near.recv(1)

    with far, subprocess.Popen(command, pass_fds=[far.fileno()]), near:
        yield send


def _calls(settings: Settings) -> Iterator[Row]:
    with _clients() as (remote, theirs, mixed):
        contenders = {
            "oarlock": remote.function("oarlock.nothing"),
            "tvm": theirs.get_function("testing.nop"),
            "mixed": mixed.get_function("oarlock.nothing"),
        }
        timings = time_paired(contenders, settings.rounds)
    yield {
        "oarlock_us": 1e6 * timings.seconds("oarlock"),
        "tvm_us": 1e6 * timings.seconds("tvm"),
        "speedup": timings.speedup("oarlock", over="tvm"),
        "speedup_with_tvms_client": timings.speedup("mixed", over="tvm"),
    }


def _uploads(settings: Settings) -> Iterator[Row]:
    import tvm

    for mib in (1, 16, 128):
        array = np.ones(mib << 18, np.float32)
        with _clients() as (remote, theirs, mixed), _bare_socket(array.data) as bare:
            # Each makes a new tensor on the server, which is then dropped.
            contenders: dict[str, Callable[[], object]] = {
                "oarlock": partial(remote.function("oarlock.nothing"), array),
                "tvm": partial(tvm.runtime.tensor, array, theirs.cpu()),
                "mixed": partial(tvm.runtime.tensor, array, mixed.cpu()),
                "socket": bare,
            }
            timings = time_paired(contenders, settings.rounds)
        yield {
            "mib": mib,
            "oarlock_gbps": array.nbytes / timings.seconds("oarlock") / 1e9,
            "tvm_gbps": array.nbytes / timings.seconds("tvm") / 1e9,
            "speedup": timings.speedup("oarlock", over="tvm"),
            "speedup_with_tvms_client": timings.speedup("mixed", over="tvm"),
            "of_socket": timings.speedup("oarlock", over="socket"),
        }


def _holdings(server: rpc.Server) -> tuple[int, int]:
    """KiB of memory, and descriptors, once only the spare worker is left."""
    children = Path(f"/proc/{server.pid}/task/{server.pid}/children")
    give_up = time.monotonic() + 30
    while len(children.read_text().split()) > 1 and time.monotonic() < give_up:
        time.sleep(0.1)
    time.sleep(0.5)
    memory = descriptors = 0
    for pid in [server.pid, *children.read_text().split()]:
        memory += int(Path(f"/proc/{pid}/status").read_text().partition("RssAnon:")[2].split()[0])
        descriptors += len(os.listdir(f"/proc/{pid}/fd"))
    return memory, descriptors


def _drop(server: rpc.Server, count: int) -> None:
    """In turn: before a word, within the handshake, within a packet, and holding a tensor."""
    greeting = b"\x71\xf2\x0f\x00\x07\x00\x00\x00client:"
    starts = [b"", greeting[:6], greeting + (1 << 20).to_bytes(8, "little") + b"\x03\0\0\0part"]
    weight = np.ones(1 << 18, np.float32)
    for i in range(count):
        if i % 4 == len(starts):
            rpc.connect(server.address).function("vm.builtin.tensor_cache.update")("w", weight)
            continue
        with socket.create_connection((HOST, _port_of(server))) as peer:
            peer.sendall(starts[i % 4])


def _drops(_: Settings) -> Iterator[Row]:
    with rpc.Server() as server:
        _drop(server, 8)
        before = _holdings(server)
        _drop(server, DROPPED_CONNECTIONS)
        after = _holdings(server)
    yield {
        "kib_before": before[0],
        "kib_after": after[0],
        "descriptors_before": before[1],
        "descriptors_after": after[1],
    }


CASES = [
    Case("rpc/call", CALLS, _calls),
    Case("rpc/upload", UPLOADS, _uploads),
    Case("rpc/drops", DROPS, _drops),
]
