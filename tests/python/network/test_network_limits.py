"""The limits on frames and on spans, in processes that are capped like those of test_limits.py."""

import contextlib
import json
import socket
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from caps import MEMORY_BYTES, cap_process, capped
from models import COUNTER, counter_feeds
from oarlock import rpc
from processes import PATIENCE, PROGRAM
from serving import (
    CALL,
    EXCEPTION,
    FREE,
    LOOK_UP,
    MAGIC,
    RETURN,
    RawClient,
    descriptor,
    greeting,
    packet,
    pointer,
    sequence,
    serving,
    string,
)

LONGEST_PACKET = 2 << 30
REMOTE_RUN = ["bench", "model.onnx", "--remote"]
TRACKER_MAGIC = struct.pack("<I", 0x2F271)


@contextlib.contextmanager
def capped_server(*options):
    """Later workers inherit the caps."""
    with serving(*options) as served:
        for pid in (served.pid, *served.children()):
            cap_process(pid)
        yield served


@pytest.fixture(scope="module")
def server():
    with capped_server() as served:
        yield served


@pytest.fixture
def raw(server):
    with RawClient(server) as client:
        yield client


def count(number):
    return struct.pack("<Q", number)


def list_of(*values):
    return b"\5" + count(len(values)) + b"".join(values)


def encoded_call(client, arguments, released=()):
    """Of `oarlock.nothing`, by way of `oarlock.call`."""
    call = client.handle(LOOK_UP, string("oarlock.call"))
    encoded = b"\3" + count(15) + b"oarlock.nothing" + arguments + b"".join(map(count, released))
    return count(call) + sequence(struct.pack("<iQ", 9, len(encoded)) + encoded)


def plain_call(client, *items):
    return count(client.handle(LOOK_UP, string("oarlock.nothing"))) + sequence(*items)


def with_items(client, number):
    return plain_call(client, *[bytes(4)] * number)


def with_descriptor(client, rank):
    return plain_call(client, struct.pack("<i", 7) + descriptor(client.allocate(4), [1] * rank))


def with_values(client, number):
    return encoded_call(client, b"\5" + count(number) + bytes(number))


def with_nesting(client, depth):
    return encoded_call(client, (b"\5" + count(1)) * depth + b"\0")


def with_tensor(client, rank):
    return encoded_call(client, list_of(bytes([6, 1, rank]) + count(1) * rank + bytes(1 + 4)))


@pytest.mark.parametrize(
    ("make_call", "limit", "message"),
    [
        (with_items, 65536, "65537 values, but the limit is 65536"),
        (with_descriptor, 64, "65 axes, but the limit is 64"),
        (with_tensor, 64, "65 axes, but the limit is 64"),
        (with_values, 2**20, "may hold 1048576 values"),
        (with_nesting, 16, "nested 16 deep"),
    ],
)
def test_a_call_is_refused_past_a_limit_and_works_at_it(raw, make_call, limit, message):
    assert message in raw.refusal(CALL, make_call(raw, limit + 1))
    assert raw.ask(CALL, make_call(raw, limit))[0] == RETURN


def test_a_packet_past_the_limit_is_refused_on_its_length_alone(raw):
    raw.socket.sendall(count(LONGEST_PACKET + 1))
    code, text = raw.reply()
    assert code == EXCEPTION and b"the limit is 2048 MiB" in text
    assert raw.read(1) == b""


@pytest.mark.unsanitized
def test_a_packet_that_no_memory_holds_is_skipped_and_refused(raw):
    piece = bytes(1 << 20)
    raw.socket.sendall(struct.pack("<Qi", 4 + MEMORY_BYTES, CALL))
    for _ in range(MEMORY_BYTES // len(piece)):
        raw.socket.sendall(piece)
    code, text = raw.reply()
    assert code == EXCEPTION and b"DeviceError: out of memory" in text
    raw.allocate(1)


def test_a_connection_holds_a_bounded_number_of_handles(raw):
    batch = 512
    for _ in range(2**18 // batch):
        raw.socket.sendall(packet(LOOK_UP, sequence(string("oarlock.echo"))) * batch)
        replies = raw.read(batch * len(packet(RETURN, sequence(pointer(0)))))
    assert replies.endswith(pointer(2**18))
    assert "may hold 262144 handles" in raw.refusal(LOOK_UP, sequence(string("oarlock.echo")))
    assert raw.ask(FREE, sequence(pointer(1)))[0] == RETURN
    raw.allocate(1)


def test_a_client_at_its_limit_of_memory_can_release_some_with_any_call():
    limit = 64 << 20
    with capped_server("--max-memory-mb=64") as served, RawClient(served) as client:
        payload = list_of(b"\4" + count(100_000) + bytes(100_000))
        call = encoded_call(client, payload, released=[client.allocate(limit)])
        assert client.ask(CALL, call)[0] == RETURN
        client.allocate(limit)


def test_a_greeting_has_at_most_a_kibibyte(server):
    with RawClient(server, "client:".ljust(1024)) as client:
        assert client.answer == MAGIC
    with socket.create_connection(("127.0.0.1", server.port), timeout=PATIENCE) as peer:
        peer.sendall(struct.pack("<ii", MAGIC, 1025))
        assert peer.recv(1) == b""


def tracker_answer(port, frame):
    with socket.create_connection(("127.0.0.1", port), timeout=PATIENCE) as peer:
        peer.sendall(TRACKER_MAGIC)
        assert peer.recv(4, socket.MSG_WAITALL) == TRACKER_MAGIC
        peer.sendall(frame)
        return peer.recv(5, socket.MSG_WAITALL)


def test_a_tracker_hangs_up_on_a_message_that_is_too_long_or_too_deep():
    def frame(message):
        return struct.pack("<I", len(message)) + message

    command = [PROGRAM, "tracker", "--port=0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as tracker:
        try:
            port = json.loads(tracker.stdout.readline())["port"]
            cap_process(tracker.pid)
            assert tracker_answer(port, struct.pack("<I", 65537)) == b""
            assert tracker_answer(port, frame(b"[1," + b"[" * 32000 + b"]" * 32001)) == b""
            assert tracker_answer(port, frame(b"[1]".ljust(65536))) == frame(b"0")
            assert not rpc.query(f"127.0.0.1:{port}")["server_info"]
        finally:
            tracker.kill()


@pytest.mark.parametrize(
    ("command", "welcome", "reply", "message"),
    [
        (REMOTE_RUN, greeting("server:"), count(LONGEST_PACKET + 1), "claims to have 2147483649"),
        pytest.param(
            REMOTE_RUN,
            greeting("server:"),
            count(LONGEST_PACKET),
            "out of memory",
            marks=pytest.mark.unsanitized,
        ),
        (["query"], TRACKER_MAGIC, struct.pack("<I", 2**28 + 1), "to 268435456 bytes"),
    ],
    ids=["past the limit", "past the memory", "from a tracker"],
)
def test_a_client_refuses_too_long_a_reply(tmp_path, command, welcome, reply, message):
    def answer():
        with listener.accept()[0] as peer, contextlib.suppress(ConnectionResetError):
            for data in (welcome, reply + struct.pack("<i", RETURN), b""):
                peer.recv(1024)
                peer.sendall(data)

    (tmp_path / "model.onnx").write_bytes(COUNTER)
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as thread:
        listener.settimeout(PATIENCE)
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        thread.submit(answer)
        result = capped(tmp_path, *command, address)
    assert result.returncode == 1
    assert message in result.stderr


@pytest.mark.parametrize(("is_remote", "limit"), [(False, 1_000_000), (True, 100_000)])
def test_a_trace_is_cut_off_and_the_table_counts_on(tmp_path, server, is_remote, limit):
    trips = limit + 10
    (tmp_path / "model.onnx").write_bytes(COUNTER)
    options = ["--runs=1", "--threads=1", "--trace=trace.json", "--json"]
    for name, array in counter_feeds(trips).items():
        np.save(tmp_path / f"{name}.npy", array)
        options.append(f"--input={name}={name}.npy")
    if is_remote:
        options.append(f"--remote={server.address}")
    result = capped(tmp_path, "profile", "model.onnx", *options)
    assert result.returncode == 0, result.stderr
    assert max(kernel["calls"] for kernel in json.loads(result.stdout)["kernels"]) == trips
    trace = tmp_path / "trace.json"
    with trace.open("rb") as lines:
        assert sum(b'"dur"' in line for line in lines) == limit
    trace.unlink()
