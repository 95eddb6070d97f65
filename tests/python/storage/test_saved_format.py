"""What the .oar files that exist rely on, beyond the sample in saved/: the words that describe
kernels, and how prepared weights lie in memory. tests/program/format_test.cc pins the other names.

If the compiler stops writing one of these, the kernels must still read it: move the case to a test
of theirs.
"""

import re

import numpy as np
import pytest

import oarlock
from models import parse
from onnx_cases import known_failures, node_case, node_case_names
from random_graphs.generate import PATTERNS, single_pattern
from saved_files import SAMPLES, contents_of


def numbers(*shape, dtype=np.float32):
    return np.random.default_rng(0).integers(1, 100, shape).astype(dtype)


def panels(matrix):
    """[K, N] as [ceil(N / 16), K, 16]."""
    filled = np.pad(matrix, [(0, 0), (0, -matrix.shape[1] % 16)])
    return filled.reshape(len(matrix), -1, 16).transpose(1, 0, 2)


def by_tap(filters):
    """[O, C, H, W] as [H * W * C, O]."""
    return filters.transpose(2, 3, 1, 0).reshape(-1, len(filters))


def byte_panels(matrix):
    """[K, N] as [N / 16, K / 4, 16, 4]."""
    return matrix.reshape(len(matrix) // 4, 4, -1, 16).transpose(2, 0, 3, 1)


def records(codes, scales):
    """For each panel and block: the 16 scales, then the codes as [words, 16, 4]."""
    return np.concatenate(
        [
            part.ravel().view(np.uint8)
            for first in range(0, len(codes), 16)
            for block in range(codes.shape[1])
            for part in (
                scales[first : first + 16, block],
                codes[first : first + 16, block].reshape(16, -1, 4).transpose(1, 0, 2),
            )
        ]
    )


def winograd(filters):
    """For tiles of 2 by 2. The usual halves are left to the transform of the results."""
    g = np.float32([[1, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 1]])
    transformed = np.einsum("ih,ochw,jw->ijco", g, filters, g)
    return np.stack([panels(matrix) for matrix in transformed.reshape(16, *transformed.shape[2:])])


# The input, the node, its weights, words of its kernel, and its weights as a file holds them.
LAYOUTS = {
    "matrix": ("float[n, 8]", "MatMul(x, w)", [numbers(8, 20)], "packed_columns=20", panels),
    "half matrix": (
        "float16[n, 8]",
        "MatMul(x, w)",
        [numbers(8, 20, dtype=np.float16)],
        "element=10",
        panels,
    ),
    "byte matrix": (
        "uint8[n, 8]",
        "MatMulInteger(x, w)",
        [numbers(8, 32, dtype=np.int8)],
        "integer_matmul(",
        byte_panels,
    ),
    "4-bit matrix": (
        "float[n, 64]",
        "com.microsoft.MatMulNBits<K = 64, N = 32, block_size = 32>(x, w, s)",
        [numbers(32, 2, 16, dtype=np.uint8), numbers(32, 2)],
        "block=32, columns=32, element=21, scale=1",
        records,
    ),
    "filters": (
        "float[1, 3, 8, 8]",
        "Conv(x, w)",
        [numbers(20, 3, 2, 2)],
        "weights=panels",
        lambda w: panels(by_tap(w)),
    ),
    "depthwise filters": (
        "float[1, 20, 8, 8]",
        "Conv<group = 20>(x, w)",
        [numbers(20, 1, 3, 3)],
        "weights=interleaved",
        lambda w: panels(by_tap(w)),
    ),
    "transformed filters": (
        "float[1, 64, 10, 10]",
        "Conv(x, w)",
        [numbers(64, 64, 3, 3)],
        "tile=2, weights=winograd",
        winograd,
    ),
    "byte filters": (
        "uint8[1, 4, 8, 8]",
        "ConvInteger(x, w)",
        [numbers(32, 4, 2, 2, dtype=np.int8)],
        "weights=panels",
        lambda w: byte_panels(by_tap(w)),
    ),
}


def model_of(name):
    x, node, weights, *_ = LAYOUTS[name]
    return parse(f"({x} x) => (y) {{ y = {node} }}", weights=dict(zip("ws", weights, strict=False)))


@pytest.mark.parametrize("name", LAYOUTS)
def test_prepared_weights_keep_their_layout(name):
    *_, weights, words, arrange = LAYOUTS[name]
    program = oarlock.compile(model_of(name))
    assert words in program.bytecode()
    assert arrange(*weights).tobytes() in contents_of(program)


FREE_TEXT = ("dtype", "what", "pattern")


def words_in_use():
    """Each primitive with each of its attributes, and with the value if that is a word."""
    models = [node_case(name).model for name in node_case_names() if name not in known_failures()]
    models += [single_pattern(name, None, seed).model() for name in PATTERNS for seed in range(4)]
    words = set()
    for model in [*models, *map(model_of, LAYOUTS)]:
        for primitive, attributes in re.findall(
            r"= (\w+)\([t\d, ]*\) (.*)", oarlock.compile(model).bytecode()
        ):
            for name, word in re.findall(r"(\w+)=([a-z_]+\b)?", attributes):
                if name != "dims":
                    words.add(f"{primitive} {name} {'' if name in FREE_TEXT else word}".strip())
    return words


def test_attributes_keep_their_names():
    pinned = set((SAMPLES / "attributes.txt").read_text().splitlines())
    assert len(pinned) > 100
    assert pinned - words_in_use() == set()
