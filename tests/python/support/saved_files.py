"""The .oar format as docs/formats.md gives it, to take files apart and to forge them.

Run as a program, it writes the sample of the current version.
"""

import ctypes
import struct
import tempfile
from pathlib import Path

import numpy as np

import oarlock
from models import parse

SAMPLES = Path(__file__).parents[1] / "saved"
HEADER = struct.Struct("<8sII3Q16xQ")

# Small whole numbers, so that every instruction set gives exactly the same results.
W = (np.arange(8 * 20).reshape(8, 20) % 7 - 3).astype(np.float32)
SAMPLE = parse(
    """(float[n, 8] x, float[n, 1] shift, bool up, int64 trips, int64[k] axes, string[m] words)
        => (picked, counted, reduced, greeted) {
        product = MatMul(x, w)
        moved = Add(product, shift)
        h = Relu(moved)
        picked = If(up) <then_branch = a() => (p) { p = Transpose(h) },
                         else_branch = b() => (q) { q = ReduceMax<keepdims = 0>(h) }>
        counted = Loop(trips, "", x) <body = c(i, go, v) => (go, next) { next = Add(v, x) }>
        reduced = ReduceSum<keepdims = 0>(h, axes)
        greeted = StringConcat(hello, words)
    }""",
    weights={"w": W, "hello": np.array(["hello, "], object)},
    metadata={"purpose": "a sample"},
)


def sample_case(rows=3, shifts=3, up=True, axes=(1,)):
    """Feeds and outputs. With `shifts=1` the two axes named `n` differ."""
    x = (np.arange(rows * 8).reshape(rows, 8) % 5 - 2).astype(np.float32)
    shift = np.arange(shifts, dtype=np.float32)[:, None]
    h = np.maximum(x @ W + shift, 0)
    feeds = {"x": x, "shift": shift, "up": np.array(up), "trips": np.array(2)}
    feeds |= {"axes": np.array(axes, np.int64), "words": np.array(["ø", ""], object)}
    greeted = np.array(["hello, ø", "hello, "], object)
    picked = h.T if up else np.array(h.max())
    return feeds, {"picked": picked, "counted": 3 * x, "reduced": h.sum(axes), "greeted": greeted}


SAMPLE_CASES = [sample_case(), sample_case(5, 5, False, (0,)), sample_case(4, 1)]


def contents_of(program):
    with tempfile.TemporaryDirectory() as folder:
        program.save(Path(folder, "model.oar"))
        return Path(folder, "model.oar").read_bytes()


def reloaded(program):
    return oarlock.load(contents_of(program))


def checksum(data):
    class Digest(ctypes.Structure):
        _fields_ = [("low", ctypes.c_uint64), ("high", ctypes.c_uint64)]

    function = ctypes.CDLL("libxxhash.so.0").XXH3_128bits
    function.restype, function.argtypes = Digest, [ctypes.c_char_p, ctypes.c_size_t]
    return function(bytes(data), len(data)).low


def description_of(contents):
    return contents[HEADER.unpack_from(contents)[3] :]


def with_description(contents, description, version=1):
    """The file with another description, and the checksums to match."""
    magic, _, _, offset, *_ = HEADER.unpack_from(contents)
    header = HEADER.pack(magic, version, 0, offset, len(description), checksum(description), 0)[:-8]
    return header + struct.pack("<Q", checksum(header)) + contents[64:offset] + bytes(description)


def varint(number):
    return bytes([number & 127 | 128]) + varint(number >> 7) if number >= 128 else bytes([number])


def length_field(tag, payload):
    return varint(tag << 3 | 2) + varint(len(payload)) + payload


def _split_varint(data):
    size = next(i for i, byte in enumerate(data) if byte < 128) + 1
    return sum((byte & 127) << 7 * i for i, byte in enumerate(data[:size])), data[size:]


def edited(message, path, edit):
    """The message with `edit(bytes)` in place of each field that the tags of `path` lead to."""
    if not path:
        return edit(message)
    result = b""
    while message:
        key, message = _split_varint(message)
        number, message = _split_varint(message)
        if key & 7 == 0:
            result += varint(key) + varint(number)
            continue
        value, message = message[:number], message[number:]
        result += length_field(
            key >> 3, edited(value, path[1:], edit) if key >> 3 == path[0] else value
        )
    return result


if __name__ == "__main__":
    oarlock.compile(SAMPLE).save(SAMPLES / "version1.oar")
