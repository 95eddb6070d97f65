"""The device server: its protocol byte by byte, its limits, and the functions it offers."""

import hashlib
import os
import random
import signal
import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import oarlock
from farm import TOKEN, eventually, is_running
from models import RELU
from oarlock import rpc
from processes import PATIENCE, run_python
from serving import (
    ALLOCATE,
    CALL,
    COPY_ACK,
    COPY_FROM,
    COPY_TO,
    CPU,
    EXCEPTION,
    FREE,
    FREE_DATA,
    INIT,
    LOOK_UP,
    MAGIC,
    RETURN,
    RawClient,
    descriptor,
    greeting,
    integer,
    packet,
    pointer,
    sequence,
    serving,
    string,
)

NONE = (RETURN, struct.pack("<ii", 1, 0))
VERSION = struct.pack("<Q", 5) + b"0.8.0"


@pytest.fixture(scope="module")
def server():
    with serving("--max-memory-mb=512", "--max-store-mb=8") as served:
        yield served


@pytest.fixture
def raw(server):
    with RawClient(server) as client:
        yield client


@pytest.fixture
def remote(server):
    with rpc.connect(server.address) as connected:
        yield connected


def count(size):
    return struct.pack("<Q", size)


def test_a_session_may_arrive_a_byte_at_a_time_or_all_at_once(server):
    requests = (
        greeting()
        + packet(INIT, VERSION + sequence())
        + bytes(8)
        + packet(LOOK_UP, sequence(string("oarlock.echo")))
        + packet(CALL, count(1) + sequence(integer(10)))
        + packet(LOOK_UP, sequence(string("absent")))
        + packet(1)
    )
    replies = (
        struct.pack("<ii", MAGIC, 7)
        + b"server:"
        + packet(*NONE)
        + packet(RETURN, sequence(pointer(1)))
        + packet(RETURN, sequence(integer(1), integer(10)))
        + packet(RETURN, sequence(pointer(0)))
    )
    for step in (1, len(requests)):
        with socket.create_connection(("127.0.0.1", server.port), timeout=PATIENCE) as peer:
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for start in range(0, len(requests), step):
                peer.sendall(requests[start : start + step])
            assert peer.makefile("rb").read() == replies


def test_a_wrong_key_is_refused():
    with serving("--key=board") as served:
        with RawClient(served, "client:other") as client:
            assert client.answer == MAGIC + 2
        with RawClient(served, "client:board -timeout=99.5") as client:
            assert client.name == b"server:board"
        with pytest.raises(oarlock.RpcError, match="refused the key ''"):
            rpc.connect(served.address)


@pytest.mark.parametrize("start", [b"GET / HTTP/1.1\r\n", struct.pack("<ii", MAGIC, 2**31 - 1)])
def test_a_stranger_is_hung_up_on(server, start):
    with socket.create_connection(("127.0.0.1", server.port), timeout=PATIENCE) as peer:
        peer.sendall(start[:8])
        assert peer.recv(1) == b""


def test_another_version_and_a_second_hop_are_refused(raw):
    assert "version '0.9.0'" in raw.refusal(INIT, count(5) + b"0.9.0" + sequence())
    assert "no hop" in raw.refusal(INIT, VERSION + sequence(string("rpc.Connect")))


@pytest.mark.parametrize(
    ("start", "reason"),
    [(count(2**62), "limit is 2048 MiB"), (count(3), "3 bytes"), (packet(99), "unknown code 99")],
)
def test_broken_framing_ends_the_connection_with_the_reason(raw, start, reason):
    raw.socket.sendall(start)
    code, text = raw.reply()
    assert code == EXCEPTION and reason.encode() in text
    assert raw.read(1) == b""


def test_copies_stay_within_their_memory(raw):
    handle = raw.allocate(16)
    data = struct.pack("<4f", 1, 2, 3, 4)
    assert raw.ask(COPY_TO, descriptor(handle, [4]) + count(16) + data) == NONE
    for offset, size in [(0, 17), (16, 1), (2**64 - 4, 8), (2**63, 0)]:
        start = descriptor(handle, [4], offset) + count(size)
        assert "out of the bounds" in raw.refusal(COPY_TO, start + bytes(size))
        assert "out of the bounds" in raw.refusal(COPY_FROM, start)
    assert "negative" in raw.refusal(COPY_FROM, descriptor(handle, [4]) + count(2**64 - 1))
    assert "comes with 4" in raw.refusal(COPY_TO, descriptor(handle, [4]) + count(8) + bytes(4))
    assert raw.ask(COPY_FROM, descriptor(handle, [4], 8) + count(8)) == (COPY_ACK, data[8:])


@pytest.mark.parametrize(
    ("shape", "offset", "reason"),
    [([5], 0, "bounds"), ([1], 2, "misaligned"), ([-1], 0, "negative"), ([2**62, 4], 0, "large")],
)
def test_a_tensor_argument_stays_within_its_memory(raw, shape, offset, reason):
    echo = raw.handle(LOOK_UP, string("oarlock.echo"))
    tensor = struct.pack("<i", 7) + descriptor(raw.allocate(16), shape, offset)
    assert reason in raw.refusal(CALL, count(echo) + sequence(tensor))


def test_handles_belong_to_one_connection_until_they_are_freed(server, raw):
    handle = raw.allocate(16)
    with RawClient(server) as other:
        assert "no handle" in other.refusal(COPY_FROM, descriptor(handle, [4]) + count(16))
    assert "expected a function" in raw.refusal(CALL, count(handle) + sequence())
    assert raw.ask(FREE_DATA, sequence(CPU, pointer(handle))) == NONE
    assert "no handle" in raw.refusal(FREE, sequence(pointer(handle)))
    assert raw.allocate(16) != handle


def test_memory_beyond_the_limit_is_refused_until_some_is_freed(raw):
    large = 300 << 20
    handle = raw.allocate(large)
    assert "limit of 512 MiB" in raw.refusal(ALLOCATE, sequence(CPU, integer(large)))
    assert raw.ask(FREE_DATA, sequence(CPU, pointer(handle))) == NONE
    raw.allocate(large)


def test_damaged_requests_are_answered_and_the_connection_goes_on(raw):
    call = raw.handle(LOOK_UP, string("oarlock.call"))
    echo = raw.handle(LOOK_UP, string("oarlock.echo"))
    memory = descriptor(raw.allocate(64), [4, 4])
    tensor = struct.pack("<BBBqB", 6, 1, 1, 2, 0) + bytes(8)
    encoded = b"\3" + count(12) + b"oarlock.echo" + b"\5" + count(1) + tensor
    samples = [
        (CALL, count(call) + sequence(struct.pack("<iQ", 9, len(encoded)) + encoded)),
        (CALL, count(echo) + sequence(struct.pack("<i", 7) + memory)),
        (COPY_TO, memory + count(8) + bytes(8)),
        (COPY_FROM, memory + count(8)),
        (16, sequence(*[struct.pack("<i", 7) + memory] * 2, pointer(0))),
        (INIT, VERSION + sequence()),
    ]
    assert all(raw.ask(*sample)[0] != EXCEPTION for sample in samples)
    generator = random.Random(0)
    for _ in range(3000):
        code, original = generator.choice(samples)
        body = bytearray(original)
        for _ in range(generator.randint(1, 3)):
            body[generator.randrange(len(body))] = generator.choice([0, 1, 7, 127, 128, 255])
        if generator.random() < 0.2:
            del body[generator.randrange(len(body)) :]
        assert raw.ask(code, body)[0] in (RETURN, EXCEPTION, COPY_ACK)


def test_values_make_the_round_trip(remote):
    echo = remote.function("oarlock.echo")
    plain = [None, -(2**63), 2.5, "", "a\0é", b"\0\xff", bytes(100_000), [[1], [], ["x", None]]]
    assert [echo(value) for value in plain] == plain
    assert echo(echo)(3) == 3
    dtypes = [np.bool_, np.uint64, np.float16, ml_dtypes.bfloat16, ml_dtypes.int4]
    arrays = [np.arange(6).reshape(2, 3).astype(dtype) for dtype in dtypes]
    large = np.arange(3_000_000.0).reshape(1000, -1)
    arrays += [
        np.zeros((0, 3)),
        np.array(1.5),
        large,
        large[::-2, 1::3],
        np.array(["a", ""], object),
    ]
    for array, result in zip(arrays, echo(arrays), strict=True):
        assert (result.dtype, result.shape) == (array.dtype, array.shape)
        assert (result == array).all()


def test_errors_keep_their_kind_and_the_connection(remote):
    assert remote.devices()[0] == "cpu"
    with pytest.raises(oarlock.RpcError, match="no function named 'absent'"):
        remote.function("absent")
    with pytest.raises(oarlock.InputError, match="takes 1 arguments, not 0"):
        remote.function("oarlock.echo")()
    assert remote.function("oarlock.nothing")() is None
    remote.close()
    remote.close()
    with pytest.raises(oarlock.RpcError, match="has been closed"):
        remote.devices()


@pytest.mark.parametrize("token", [None, TOKEN], ids=["plain", "tls"])
def test_threads_share_a_connection_with_large_messages_both_ways(token):
    def exchange(number):
        array = np.full(1 + number % 4 * 700_000, number, np.int64)
        return np.array_equal(echo(array), array)

    with serving(OARLOCK_TOKEN=token or "") as served, rpc.connect(served.address, "", token) as r:
        echo = r.function("oarlock.echo")
        with ThreadPoolExecutor(4) as pool:
            assert all(pool.map(exchange, range(24)))
        for pid in served.children():
            assert TOKEN.encode() not in Path(f"/proc/{pid}/environ").read_bytes()


@pytest.mark.parametrize("name", ["../x", "a/../../x", "{outside}/x", "a\0b"])
def test_paths_stay_in_the_connections_folder(remote, tmp_path, name):
    name = name.format(outside=tmp_path)
    folder = remote.function("oarlock.upload.folder")()
    calls = {
        "tvm.rpc.server.upload": (name, b"x"),
        "tvm.rpc.server.download": (name,),
        "tvm.rpc.server.remove": (name,),
        "tvm.rpc.server.listdir": (name,),
        "tvm.rpc.server.load_module": (name,),
        "vm.builtin.tensor_cache.load": (name, 1, 0),
        "oarlock.upload.begin": (folder, name, "0" * 64, 1),
    }
    for function, arguments in calls.items():
        with pytest.raises(oarlock.InputError, match=r"leaves the connection|^the path 'a"):
            remote.function(function)(*arguments)
    assert not list(tmp_path.iterdir())


def test_files_are_limited_and_end_with_their_connection(server, remote):
    upload = remote.function("tvm.rpc.server.upload")
    upload("models/relu.onnx", RELU)
    main = remote.function("tvm.rpc.server.load_module")("models/relu.onnx")["main"]
    assert main(np.float32([-1, 2])).tolist() == [0, 2]
    with pytest.raises(oarlock.RpcError, match="may take 8 MiB"):
        upload("large", bytes(9 << 20))
    assert server.files("*/models/relu.onnx")
    remote.close()
    eventually(lambda: not server.files("*/models"))


class Uploads:
    def __init__(self, remote):
        self.begin, self.append, self.finish, make_folder = (
            remote.function(f"oarlock.upload.{step}")
            for step in ("begin", "append", "finish", "folder")
        )
        self.folder = make_folder()

    def offer(self, data, name="file"):
        return self.begin(self.folder, name, hashlib.sha256(data).hexdigest(), len(data))


def test_the_store_takes_only_what_has_its_hash(remote):
    uploads, data = Uploads(remote), os.urandom(100)
    upload, _ = uploads.offer(data)
    with pytest.raises(oarlock.InputError, match="takes no more"):
        uploads.append(upload, bytes(101))
    uploads.append(upload, bytes(100))
    assert not uploads.finish(upload)
    upload, offset = uploads.offer(data)
    assert offset == 0
    uploads.append(upload, data)
    assert uploads.finish(upload)
    assert uploads.offer(data, "again") is None
    # Writing to the connection's file must not reach the store's.
    remote.function("tvm.rpc.server.upload")(".1/again", b"other")
    assert remote.function("tvm.rpc.server.download")(".1/file") == data
    with pytest.raises(oarlock.InputError, match="not a SHA-256"):
        uploads.begin(uploads.folder, "file", "../" * 21 + "x", 1)


def test_names_for_a_stored_file_count_towards_a_clients_limit(remote):
    uploads, data = Uploads(remote), os.urandom(10)
    upload, _ = uploads.offer(data)
    uploads.append(upload, data)
    assert uploads.finish(upload)
    with pytest.raises(oarlock.RpcError, match="may take 8 MiB"):
        for number in range(50):
            uploads.offer(data, f"{number}/" * 50 + "file")
    assert number >= 40
    del uploads, upload
    assert Uploads(remote).offer(data) is None


def test_two_clients_may_upload_the_same_at_once(server, remote):
    data = os.urandom(1000)
    with rpc.connect(server.address) as other:
        first, second = Uploads(remote), Uploads(other)
        stalled, _ = first.offer(data)
        first.append(stalled, data[:600])
        overtaking, offset = second.offer(data)
        assert offset == 600
        for uploads, upload in [(second, overtaking), (first, stalled)]:
            uploads.append(upload, data[600:])
            assert uploads.finish(upload)
        for client in (remote, other):
            assert client.function("tvm.rpc.server.download")(".1/file") == data


def test_clients_beyond_the_limit_are_refused_until_one_leaves():
    with serving("--max-clients=2") as served:
        first, second = rpc.connect(served.address), rpc.connect(served.address)
        with pytest.raises(oarlock.RpcError, match="is busy"):
            rpc.connect(served.address)
        del first
        eventually(lambda: len(served.workers()) == 1)
        assert rpc.connect(served.address).devices() == second.devices()


def test_silent_peers_keep_nobody_out(server):
    with ExitStack() as stack:
        address = ("127.0.0.1", server.port)
        peers = [stack.enter_context(socket.create_connection(address)) for _ in range(300)]
        peers[-1].sendall(greeting()[:5])
        assert rpc.connect(server.address).devices()
        peers[0].settimeout(PATIENCE)
        assert peers[0].recv(1) == b""


def test_dropped_connections_leave_nothing_behind():
    def holdings():
        return len(os.listdir(f"/proc/{served.pid}/fd")), len(served.children()), served.files("*")

    with serving() as served:
        before = holdings()
        session = greeting() + packet(ALLOCATE, sequence(CPU, integer(1 << 20)))
        for size in range(len(session) + 1):
            with socket.create_connection(("127.0.0.1", served.port)) as peer:
                peer.sendall(session[:size])
        with RawClient(served) as client:
            client.allocate(1)
        eventually(lambda: holdings() == before)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_workers_and_files_end_with_the_server(tmp_path, how):
    with serving(folder=tmp_path) as served, rpc.connect(served.address) as remote:
        remote.function("tvm.rpc.server.upload")("file", b"x")
        children = served.children()
        served.process.send_signal(how)
        assert served.process.wait(PATIENCE) == (0 if how == signal.SIGTERM else -how)
        eventually(lambda: not any(map(is_running, children)))
        with pytest.raises(
            oarlock.RpcError, match="shutting down" * (how == signal.SIGTERM) or None
        ):
            remote.devices()
    assert bool(served.files("*/file")) == (how == signal.SIGKILL)
    with serving(folder=tmp_path):
        assert not served.files("*/file")


def test_a_forked_child_leaves_the_connection_alone(server):
    run_python(f"""
        from oarlock import rpc
        remote = rpc.connect({server.address!r})
        if os.fork() == 0:
            try:
                remote.devices()
            except oarlock.RpcError as error:
                remote.close()
                del remote
                os._exit("before a fork" not in str(error))
            os._exit(1)
        assert os.wait()[1] == 0
        assert remote.devices()
    """)


@pytest.mark.parametrize(
    ("reply", "reason"),
    [(count(2**40) + bytes(4), "claims to have"), (packet(EXCEPTION, b"1"), "cut off"), (b"", "")],
    ids=["huge", "cut", "none"],
)
def test_the_client_survives_a_broken_server(reply, reason):
    def serve():
        with listener.accept()[0] as peer:
            peer.recv(1024)
            peer.sendall(greeting("server:"))
            peer.recv(1024)
            peer.sendall(reply)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=serve)
        thread.start()
        with pytest.raises(oarlock.RpcError, match=reason or "closed the connection"):
            rpc.connect(f"127.0.0.1:{listener.getsockname()[1]}")
        thread.join()
