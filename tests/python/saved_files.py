"""The .oar format as docs/formats.md gives it, to take files apart and to forge them.

`python tests/python/saved_files.py` writes the sample of the current version.
"""

import ctypes
import struct
import tempfile
from pathlib import Path

import numpy as np

import oarlock
from models import parse

SAMPLES = Path(__file__).with_name("saved")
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


if __name__ == "__main__":
    oarlock.compile(SAMPLE).save(SAMPLES / "version1.oar")
