"""Whole models: patterns one after another, some of them inside If and Loop."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto, helper

from random_graphs import functions, images, movement, products
from random_graphs.graph import Graph, Value
from random_graphs.sizes import RUNS, Size, at, most

MOST_ELEMENTS = 40_000


def _rows(g):
    return (g.size(), g.size(empty=False) + 1, g.pick(2, 5, 8, 17))


def _heads(g):
    return (g.size(), g.pick(1, 2, 4, 6), g.size(), g.pick(3, 8, 16))[g.pick(0, 0, 0, 1, 2) :]


def _image(g):
    spatial = [g.size(empty=False) + g.pick(0, 3) for _ in range(g.pick(1, 2, 2))]
    return (g.size(), g.pick(1, 3, 4, 16), *spatial)


def _large_image(g):
    return (g.pick(1, Size((1, 2, 1, 0))), 32, g.pick(17, Size((5, 13, 1, 4))), g.pick(17, 18))


@dataclass(frozen=True)
class Pattern:
    build: Callable
    accepts: Callable = lambda x: True
    shape: Callable = _rows  # Of an input that it accepts.
    flaws: tuple = ()


PATTERNS = {
    "rms_norm": Pattern(functions.rms_norm, functions.can_normalize, flaws=functions.NORM_FLAWS),
    "layer_norm": Pattern(
        functions.layer_norm,
        functions.can_normalize,
        flaws=functions.NORM_FLAWS + functions.CENTERING_FLAWS,
    ),
    "gelu": Pattern(functions.gelu, flaws=functions.GELU_FLAWS),
    "gelu_tanh": Pattern(
        functions.gelu_tanh, flaws=(*functions.GELU_FLAWS, "wrong cubic", "square")
    ),
    "silu": Pattern(functions.silu, flaws=functions.SILU_FLAWS),
    "attention": Pattern(products.attention, products.can_attend, _heads, products.ATTENTION_FLAWS),
    "batched_attention": Pattern(
        products.batched_attention,
        products.can_attend_in_batches,
        lambda g: (g.size(), g.pick(2, 3), g.pick(5, 9), g.pick(3, 16)),
        products.BATCHED_FLAWS,
    ),
    "windowed_attention": Pattern(
        products.windowed_attention,
        products.can_attend_in_batches,
        lambda g: (g.size(), g.pick(1, 3), g.pick(4, 9), g.pick(3, 16)),
    ),
    "epilogue": Pattern(products.epilogue, products.can_multiply, flaws=products.EPILOGUE_FLAWS),
    "scaled_product": Pattern(
        products.scaled_product, products.can_multiply, flaws=products.SCALE_FLAWS
    ),
    "conv_block": Pattern(images.conv_block, images.is_image, _image, images.CONV_FLAWS),
    "three_by_three": Pattern(images.three_by_three, images.is_image, _large_image),
    "inverted_residual": Pattern(
        images.inverted_residual, images.is_image, _image, images.INVERTED_FLAWS
    ),
    "pool": Pattern(images.pool, images.is_image, _image),
    "upsample": Pattern(images.upsample, images.is_image, _image),
    "elementwise": Pattern(functions.elementwise),
    "views": Pattern(movement.views, shape=_heads),
    "rearrange": Pattern(movement.rearrange, shape=_image),
}
_WEIGHTS = {"views": 4, "rearrange": 5, "elementwise": 2, "conv_block": 3, "attention": 2}


def _branch(g, x, depth):
    taken = [g.chance(0.5) for _ in range(RUNS)]
    then, (a,), _ = g.subgraph([], lambda: [_steps(g, x, g.pick(0, 1, 2), depth + 1)])

    def alternative():
        y = _steps(g, x, g.pick(0, 1), depth + 1)
        return [y if y.rank == a.rank else g.tensor(a.shape)]

    otherwise, (b,), _ = g.subgraph([], alternative)
    shape = [
        p if p == q else Size(tuple(at(p if taken[run] else q, run) for run in range(RUNS)))
        for p, q in zip(a.shape, b.shape, strict=True)
    ]
    condition = g.feed([np.array(choice) for choice in taken], ())
    return g.op("If", condition, shape=shape, then_branch=then(), else_branch=otherwise())


def _loop(g, x, depth):
    trips = Size((2, 1, 3, 2))
    go, carried = Value(g.name(), ()), Value(g.name(), x.shape)
    inputs = [
        helper.make_tensor_value_info(g.name(), TensorProto.INT64, []),
        helper.make_tensor_value_info(go.name, TensorProto.BOOL, []),
        helper.make_tensor_value_info(carried.name, g.element, None),
    ]

    def body():
        y = _steps(g, g.offer(carried), g.pick(1, 2), depth + 1)
        # Damped, or a norm would multiply rounding errors at each trip.
        mixed = g.map("Add", g.map("Mul", y if y.shape == x.shape else carried, 0.125), x)
        return [go, g.map("Tanh", mixed), y]

    finish, (_, _, row), inner = g.subgraph(inputs, body)
    rows = [value for value in [row, *inner] if value.rank > 0]
    limit = g.feed([np.array(n, np.int64) for n in trips.runs], ())
    operands = [limit, g.constant(True, bool), x]
    last, *stacks = g.node("Loop", operands, 1 + len(rows), body=finish(rows[1:]))
    g.outputs += [Value(n, (trips, *v.shape)) for n, v in zip(stacks, rows, strict=True)]
    return Value(last, x.shape)


def _choose(g, x):
    names = [name for name, pattern in PATTERNS.items() if x is None or pattern.accepts(x)]
    return PATTERNS[g.random.choices(names, [_WEIGHTS.get(name, 1) for name in names])[0]]


def _apply(g, pattern, x):
    flaw = g.pick(*pattern.flaws) if pattern.flaws and g.chance(0.4) else None
    y = pattern.build(g, x, flaw)
    # Bounded values keep rounding errors from growing along the graph.
    return g.offer(g.map("Tanh", y) if flaw or g.chance(0.2) else y)


def _steps(g, x, count, depth=0):
    for _ in range(count):
        if most(math.prod(x.shape)) > MOST_ELEMENTS or x.rank > 5:
            break
        if depth < 2 and g.chance(0.1):
            x = g.pick(_branch, _loop)(g, x, depth)
        else:
            x = _apply(g, _choose(g, x), x)
    return x


def random_graph(seed, dtype=np.float32):
    g = Graph(seed, noise=True, dtype=dtype)
    if g.chance(0.1):
        g.growth = 31  # Enough work for kernels and branches to use a second thread.
    for _ in range(g.pick(1, 1, 2)):
        first = _choose(g, None)
        x = _apply(g, first, g.offer(g.tensor(first.shape(g))))
        g.outputs.append(_steps(g, x, g.pick(1, 2, 4, 6)))
    return g


def single_pattern(name, flaw, seed):
    g = Graph(seed, noise=False)
    pattern = PATTERNS[name]
    g.outputs.append(pattern.build(g, g.input(pattern.shape(g)), flaw))
    return g
