"""A sweep of matrix products and attention against the peers, to show what whole models hide."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
from onnx import helper

from bench import peers
from bench.engines import Arrays, open_oarlock
from bench.graphs import Workload, assemble
from bench.report import Case, Row, Settings, Table
from tools.accuracy import Oracle, check_outputs

TABLE = Table(
    "Products: rows x depth x columns, there and back. Attention: heads x queries x keys x depth.",
    {"threads": ("threads", "d"), **peers.COLUMNS},
)
# Layers are repeated up to these, so that weights come from memory, as they do in a model.
WEIGHT_BYTES = 48e6
FLOPS = 4e9
MOST_LAYERS = 24

WEIGHTED = (
    *((rows, 768, 3072) for rows in (1, 2, 5, 7, 13, 20, 33, 77, 197)),
    *((rows, 384, 384) for rows in (3, 16, 50, 1500)),
    *((64, 1000, 1001), (129, 257, 515), (256, 4096, 1024), (3136, 96, 384), (10000, 24, 40)),
    (4096, 512, 3),
)
BATCHED = ((12, 100, 64, 100), (192, 49, 32, 49), (1, 512, 512, 512), (1000, 4, 8, 4))
ATTENTION = ((12, 45, 45, 64), (192, 49, 49, 32), (6, 577, 577, 64), (8, 1024, 77, 40))


def _normal(rng: np.random.Generator, *shape: int, scale: float = 1) -> np.ndarray:
    return rng.standard_normal(shape, np.float32) * np.float32(scale)


def weighted(rows: int, depth: int, columns: int, scale: float = 1) -> Workload:
    """Residual layers of two products. `scale` is that of the input."""
    rng, size = np.random.default_rng(0), depth * columns
    layers = max(1, int(min(WEIGHT_BYTES / (8 * size), FLOPS / (4 * rows * size), MOST_LAYERS)))
    nodes, weights = [], {}
    for i in range(layers):
        weights[f"up{i}"] = _normal(rng, depth, columns, scale=depth**-0.5)
        weights[f"down{i}"] = _normal(rng, columns, depth, scale=columns**-0.5 / 4)
        nodes += [
            helper.make_node("MatMul", [f"x{i}", f"up{i}"], [f"wide{i}"]),
            helper.make_node("Relu", [f"wide{i}"], [f"active{i}"]),
            helper.make_node("MatMul", [f"active{i}", f"down{i}"], [f"narrow{i}"]),
            helper.make_node("Add", [f"narrow{i}", f"x{i}"], [f"x{i + 1}"]),
        ]
    x = _normal(rng, rows, depth, scale=scale)
    x[:, 0] = 1
    return assemble(nodes, {"x0": x}, weights)


def batched(batch: int, rows: int, depth: int, columns: int) -> Workload:
    rng = np.random.default_rng(0)
    feeds = {"a": _normal(rng, batch, rows, depth), "b": _normal(rng, batch, depth, columns)}
    return assemble([helper.make_node("MatMul", ["a", "b"], ["c"])], feeds, {})


def batched_bytes(batch: int, rows: int, depth: int, columns: int) -> Workload:
    """Small codes, and scales that are powers of two, so that every engine is exact."""
    rng = np.random.default_rng(0)
    shapes = {"a": (batch, rows, depth), "b": (batch, depth, columns)}
    feeds = {name: rng.integers(0, 128, shape, np.uint8) for name, shape in shapes.items()}
    weights: Arrays = {"scale": np.array(2**-7, np.float32), "zero": np.array(64, np.uint8)}
    coding = list(weights)
    node = helper.make_node("QLinearMatMul", ["a", *coding, "b", *coding, *coding], ["c"])
    return assemble([node], feeds, weights)


def attention(heads: int, queries: int, keys: int, depth: int) -> Workload:
    rng, lengths = np.random.default_rng(0), {"q": queries, "k": keys, "v": keys}
    nodes = [
        helper.make_node("Transpose", ["k"], ["turned"], perm=[0, 1, 3, 2]),
        helper.make_node("MatMul", ["q", "turned"], ["scores"]),
        helper.make_node("Mul", ["scores", "scale"], ["scaled"]),
        helper.make_node("Softmax", ["scaled"], ["shares"], axis=-1),
        helper.make_node("MatMul", ["shares", "v"], ["y"]),
    ]
    feeds = {name: _normal(rng, 1, heads, length, depth) for name, length in lengths.items()}
    return assemble(nodes, feeds, {"scale": np.array(depth**-0.5, np.float32)})


def measure(build: Callable[[], Workload], settings: Settings) -> Iterator[Row]:
    """Checks a generated model's outputs, and times it against the peers."""
    workload = build()
    expected = Oracle(workload.model).run(workload.feeds)
    for threads in settings.threads:
        ours = open_oarlock(workload.model, threads)
        check_outputs(ours.outputs(workload.feeds), expected)
        figures = peers.against_peers(
            ours, workload.model, workload.feeds, threads, settings.rounds
        )
        yield {"threads": threads, **figures}


def _cases(
    kind: str, build: Callable[..., Workload], shapes: Sequence[Sequence[int]]
) -> list[Case]:
    return [
        Case(
            f"products/{kind}-{'x'.join(map(str, shape))}",
            TABLE,
            partial(measure, partial(build, *shape)),
        )
        for shape in shapes
    ]


CASES = [
    *_cases("weights", weighted, WEIGHTED),
    *_cases("denormal", partial(weighted, scale=1e-40), [(197, 768, 3072)]),
    *_cases("batched", batched, BATCHED),
    *_cases("bytes", batched_bytes, [(12, 128, 64, 128), (192, 49, 32, 49)]),
    *_cases("attention", attention, ATTENTION),
]
