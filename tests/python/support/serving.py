"""Device servers for tests, a client that writes the protocol's bytes itself, and a proxy."""

import contextlib
import json
import os
import socket
import struct
import subprocess
import tempfile
import threading
from pathlib import Path

from farm import is_running
from processes import PATIENCE, PROGRAM

MAGIC = 0xFF271
INIT, CALL, RETURN, EXCEPTION, COPY_FROM, COPY_TO, COPY_ACK, LOOK_UP, FREE = range(2, 11)
ALLOCATE, FREE_DATA = 13, 14


class Served:
    def __init__(self, process, folder):
        self.process, self.pid, self.folder = process, process.pid, folder
        report = json.loads(process.stdout.readline())
        self.address, self.port = report["address"], report["port"]

    def children(self):
        listed = Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text()
        return [pid for pid in map(int, listed.split()) if is_running(pid)]

    def workers(self):
        """Those that have a client, the oldest first. The newest child is the spare."""
        return self.children()[:-1]

    def files(self, pattern):
        return list(self.folder.glob(f"oarlock-serve-*/{pattern}"))


@contextlib.contextmanager
def serving(*options, folder=None, **environment):
    """`oarlock serve` on loopback, with a temporary folder of its own."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(folder or temporary)
        with subprocess.Popen(
            [PROGRAM, "serve", "--port=0", "--json", *map(str, options)],
            env=os.environ | {"TMPDIR": str(folder)} | environment,
            stdout=subprocess.PIPE,
        ) as process:
            try:
                yield Served(process, folder)
            finally:
                process.kill()


def greeting(text="client:"):
    return struct.pack("<ii", MAGIC, len(text)) + text.encode()


def packet(code, body=b""):
    return struct.pack("<Qi", 4 + len(body), code) + body


def sequence(*items):
    return struct.pack("<i", len(items)) + b"".join(items)


def integer(number):
    return struct.pack("<iq", 1, number)


def pointer(handle):
    return struct.pack("<iQ", 4, handle)


def string(text):
    return struct.pack("<iQ", 8, len(text)) + text.encode()


CPU = struct.pack("<iii", 6, 1, 0)


def descriptor(handle, shape, offset=0):
    """Of float32."""
    return struct.pack(
        f"<QiiiBBH{len(shape)}qQ", handle, 1, 0, len(shape), 2, 32, 1, *shape, offset
    )


class RawClient(contextlib.AbstractContextManager):
    def __init__(self, server, text="client:"):
        self.socket = socket.create_connection(("127.0.0.1", server.port), timeout=PATIENCE)
        self.socket.sendall(greeting(text))
        (self.answer,) = struct.unpack("<i", self.read(4))
        if self.answer == MAGIC:
            self.name = self.read(*struct.unpack("<i", self.read(4)))

    def __exit__(self, *_):
        self.socket.close()

    def read(self, size):
        data = b""
        while len(data) < size and (part := self.socket.recv(size - len(data))):
            data += part
        return data

    def reply(self):
        length, code = struct.unpack("<Qi", self.read(12))
        return code, self.read(length - 4)

    def ask(self, code, body=b""):
        self.socket.sendall(packet(code, body))
        return self.reply()

    def refusal(self, code, body=b""):
        answer, text = self.ask(code, body)
        assert answer == EXCEPTION
        return text[16:].decode()

    def handle(self, code, *items):
        answer, body = self.ask(code, sequence(*items))
        assert (answer, body[:8]) == (RETURN, struct.pack("<ii", 1, 4)), body
        return struct.unpack("<Q", body[8:])[0]

    def allocate(self, size):
        return self.handle(ALLOCATE, CPU, integer(size))


class Proxy(contextlib.AbstractContextManager):
    """Forwards one connection. It notes what is asked, and hangs up after `limit` bytes."""

    def __init__(self, server, limit=float("inf")):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.settimeout(PATIENCE)
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.round_trips = 0
        self.requests = bytearray()
        self._has_request = False
        self._thread = threading.Thread(target=self._serve, args=(server.port, limit), daemon=True)
        self._thread.start()

    def __exit__(self, *_):
        self._thread.join(PATIENCE)
        self._listener.close()

    def _serve(self, port, limit):
        with (
            self._listener.accept()[0] as near,
            socket.create_connection(("127.0.0.1", port)) as far,
        ):
            back = threading.Thread(target=self._pass, args=(far, near, False, float("inf")))
            back.start()
            self._pass(near, far, True, limit)
            back.join()

    def _pass(self, source, target, is_request, limit):
        with contextlib.suppress(OSError):
            while limit > 0 and (data := source.recv(min(1 << 16, limit))):
                if data != bytes(8):  # A heartbeat is neither.
                    self.round_trips += self._has_request and not is_request
                    self._has_request = is_request
                if is_request:
                    self.requests += data
                limit -= len(data)
                target.sendall(data)
        with contextlib.suppress(OSError):
            target.shutdown(socket.SHUT_WR)
