"""Matrix products with what follows them, and attention."""

import math

import numpy as np

from random_graphs.functions import gelu, silu
from random_graphs.sizes import is_fixed, least, most


def can_multiply(x):
    return x.rank >= 2 and is_fixed(x.shape[-1]) and x.shape[-1] > 0


def project(g, x, columns):
    depth = x.shape[-1]
    weight = g.weight((1,) * (g.pick(1, 2) if g.noisy(0.1) else 0) + (depth, columns), depth**-0.5)
    shape = (1,) * (weight.rank - x.rank) + (*x.shape[:-1], columns)
    return g.op("MatMul", x, weight, shape=shape)


def activate(g, y):
    kind = g.pick("Relu", "Tanh", "Sigmoid", "LeakyRelu", "HardSwish", gelu, silu)
    return g.map(kind, y) if isinstance(kind, str) else kind(g, y, None)


def epilogue(g, x, flaw):
    """A product, perhaps reshaped, then a bias, an activation and a residual."""
    columns = g.pick(2, 4, 6, 16, 18, 34)
    if g.chance(0.7):
        y = project(g, x, columns)
    else:
        right = g.map("Mul", g.tensor((*x.shape[-3:-2], x.shape[-1], columns)), x.shape[-1] ** -0.5)
        y = g.op("MatMul", x, right, shape=(*x.shape[:-1], columns))
    if flaw == "product is needed":
        g.outputs.append(y)
    if flaw == "widening operand":
        return g.map("Add", y, g.tensor((2,) + (1,) * y.rank))
    if flaw == "operand on a split axis":
        return g.map("Add", g.reshape(y, (*y.shape[:-1], 2, columns // 2)), g.input((2, 1)))
    if flaw == "another type":
        return g.map("Where", g.input((columns,), lambda noise: noise > 0), y, 0)
    if g.chance(0.4):
        y = g.reshape(y, (math.prod(y.shape[:-1]), columns))
    elif g.noisy(0.3):
        y = g.reshape(y, (*y.shape[:-1], 2, columns // 2))
    y = g.map("Add", y, g.operand_for(y.shape) if g.noisy(0.4) else g.weight(y.shape[-1:]))
    if g.chance(0.6):
        y = activate(g, y)
    return g.map(g.pick("Add", "Sub", "Mul"), g.tensor(y.shape), y) if g.chance(0.5) else y


EPILOGUE_FLAWS = (
    "product is needed",
    "widening operand",
    "operand on a split axis",
    "another type",
)


def scaled_product(g, x, flaw):
    """A bias, a scale and a shift for each column. Folded, they leave an addition alone."""
    columns = g.pick(2, 5, 17)
    y = project(g, x, columns)
    if g.chance(0.5):
        y = g.map("Add", y, g.weight((columns,)))
    if flaw == "sum is needed":
        g.outputs.append(y)
    if flaw == "after an activation":
        y = g.map("Relu", y)
    scale = g.input((columns,)) if flaw == "fed scale" else g.weight((columns,))
    if flaw == "widening scale":
        scale = g.weight((1,) * y.rank + (columns,))
    if flaw == "scale for each row":
        scale = g.tensor((y.shape[-2], 1))
    return g.map("Add", g.map("Mul", y, scale), g.weight((columns,)))


SCALE_FLAWS = (
    *("sum is needed", "after an activation", "fed scale", "widening scale"),
    "scale for each row",
)


def can_attend(x):
    return 2 <= x.rank <= 4 and most(x.shape[-1]) <= 40


def _scale(g, x):
    factor = g.pick(0.5, 0.25, -0.5)
    return g.map("Mul", x, factor) if g.chance(0.5) else g.map("Div", x, 1 / factor)


def _repeat_heads(g, shape, groups, interleaved=True):
    batch, heads, *rest = shape
    x = g.tensor((batch, groups, *rest))
    axis = 2 if interleaved else 1
    spaced = [batch, groups, *rest]
    spaced.insert(axis, 1)
    x = g.op("Unsqueeze", x, g.ints([axis]), shape=spaced)
    spaced[axis] = heads // groups
    return g.reshape(g.op("Expand", x, g.sizes(spaced, x), shape=spaced), shape)


def _keys_and_values(g, q, keys, width):
    leading = [1 if g.noisy(0.1) else size for size in q.shape[:-2]]
    shapes = [(*leading, keys, q.shape[-1]), (*leading, keys, width)]
    if q.rank == 4 and leading[1] in (2, 4, 6) and g.chance(0.7):
        divisors = [n for n in (1, 2, 3) if leading[1] % n == 0]
        groups = g.pick(*divisors)
        return [
            _repeat_heads(g, s, g.pick(*divisors) if g.noisy(0.2) else groups, not g.noisy(0.2))
            for s in shapes
        ]
    return [g.tensor(shape) for shape in shapes]


# Where it may be all that a row has left. At -1e4, every engine would lose the scores' last digits.
MILD_MASK = -12.0


def _mask(g, shape, whole_rows, finite=-1e4):
    hidden = g.pick(-np.inf, np.finfo(np.float32).min, finite) if not whole_rows else -np.inf

    def hide(noise):
        mask = np.where(noise < -0.3, hidden, 0).astype(np.float32)
        if not whole_rows:
            mask[..., :1] = 0
        return mask

    shape = [size if g.chance(0.6) else 1 for size in shape[:-1]] + [shape[-1]]
    return g.input(shape[g.random.randrange(len(shape)) :], hide)


def _select(g, scores):
    """Replaces some scores. A fill that is not huge shows whether they are merely added to."""
    shape = [size if g.chance(0.6) else 1 for size in scores.shape]
    condition = g.map("Less", g.input(shape[g.random.randrange(len(shape)) :]), 0.0)
    fill = g.pick(-2.0, MILD_MASK, float(np.finfo(np.float32).min))
    return g.map("Where", condition, *g.pick((scores, fill), (fill, scores)))


def attention(g, q, flaw):
    keys = g.pick(g.size(), g.size(), 19, q.shape[-2] if most(q.shape[-2]) < 40 else 3)
    if flaw == "softmax over queries" and least(q.shape[-2]) == 0:
        flaw = "log softmax"
    k, v = _keys_and_values(g, q, keys, g.pick(1, 4, 16, 20))
    swap = [*range(q.rank - 2), q.rank - 1, q.rank - 2]
    q = g.map("Tanh", q)
    q = _scale(g, q) if g.chance(0.3) else q
    k = g.transpose(_scale(g, k) if g.chance(0.2) else k, swap)
    k = _scale(g, k) if g.chance(0.2) else k
    scores = g.op("MatMul", q, k, shape=(*q.shape[:-1], keys))
    if scores.rank > 2 and g.chance(0.15):
        scores = g.map("Mul", scores, g.input((scores.shape[-3], 1, 1)))
    scores = _scale(g, scores) if g.chance(0.5) else scores
    if flaw == "scores are needed":
        g.outputs.append(scores)
    if flaw == "scale for each key":
        scores = g.map("Mul", scores, g.input((keys,)))
    if flaw == "capped":
        scores = g.map("Tanh", scores)
    if flaw is None and g.chance(0.2):
        scores = _scale(g, g.map(g.pick("Add", "Sub"), scores, g.input((keys,))))
    if flaw == "mask minus scores":
        scores = g.map("Sub", g.input((keys,)), scores)
    if flaw is None and g.chance(0.1):
        scores = g.map("Add", scores, g.input((2, 1, 1, 1, 1)))
    finite = -1e4
    if g.chance(0.3):
        scores, finite = _select(g, scores), MILD_MASK
    guarded = flaw == "guard gives one" or (flaw is None and g.chance(0.3))
    if g.chance(0.3):
        widens = scores.rank < 4 and g.noisy(0.3)
        bias = g.input((2,) + (1,) * scores.rank) if widens else g.operand_for(scores.shape)
        scores = g.map("Add", scores, bias)
    if g.chance(0.6) and flaw not in ("softmax over queries", "log softmax"):
        scores = g.map("Add", scores, _mask(g, scores.shape, guarded, finite))
    axis = g.axis(scores.rank - (2 if flaw == "softmax over queries" else 1), scores.rank)
    weights = g.map("LogSoftmax" if flaw == "log softmax" else "Softmax", scores, axis=axis)
    if flaw == "weights are needed":
        g.outputs.append(weights)
    if guarded:
        weights = g.map("Where", g.map("IsNaN", weights), int(flaw is not None), weights)
    return g.op("MatMul", weights, v, shape=(*weights.shape[:-1], v.shape[-1]))


def can_attend_in_batches(x):
    return x.rank == 4 and can_attend(x)


def batched_attention(g, q, flaw):
    """Batch and heads are one axis, except where a mask is added."""
    batch, heads, queries, depth = q.shape
    keys, width, merged = g.size(), g.pick(3, 16), batch * heads

    def merge(x):
        return g.reshape(x, (merged, *x.shape[2:]))

    k = merge(g.transpose(g.tensor((batch, keys, heads, depth)), (0, 2, 1, 3)))
    v = merge(g.tensor((batch, heads, keys, width)))
    if flaw is None and g.chance(0.2):
        v = g.tensor((keys, width))
    scores = g.op(
        "MatMul",
        merge(_scale(g, g.map("Tanh", q))),
        g.transpose(k, (0, 2, 1)),
        shape=(merged, queries, keys),
    )
    if flaw or g.chance(0.7):
        if g.chance(0.3):
            # An input's merged axis is a symbol of its own, which hides that it equals the scores'.
            whole = g.noisy(0.5)
            mask = g.input((merged, 1, keys)) if whole else merge(g.input((batch, heads, 1, keys)))
            scores = g.map("Add", scores, mask)
        leading = (heads, batch) if g.noisy(0.2) else (batch, heads)
        split = (*leading, keys, queries) if flaw == "turned" else (*leading, queries, keys)
        scores = g.reshape(scores, split, q)
        scores = g.map("Add", scores, g.operand_for(split) if flaw else _mask(g, split, False))
        scores = _select(g, scores) if g.chance(0.3) else scores
        if flaw or g.chance(0.5):
            scores = g.reshape(scores, (merged, queries, keys))
    weights = g.reshape(g.map("Softmax", scores, axis=-1), (merged, queries, keys))
    y = g.op("MatMul", weights, v, shape=(merged, queries, width))
    return g.reshape(y, (batch, heads, queries, width), q)


def windowed_attention(g, q, _flaw):
    """The batch is the windows of several images, each of which has masks of its own."""
    images, heads, tokens, depth = q.shape
    first, windows = q, g.pick(2, 3)
    shape = (images * windows, heads, tokens, depth)

    def in_windows(x):
        return g.op(
            "Concat", x, *[g.tensor(x.shape) for _ in range(windows - 1)], axis=0, shape=shape
        )

    q = g.map("Tanh", in_windows(q))
    k, v = (in_windows(g.tensor(first.shape)) for _ in range(2))
    square = (*shape[:3], tokens)
    scores = g.op("MatMul", q, g.transpose(k, (0, 1, 3, 2)), shape=square)
    scores = g.map("Add", scores, g.operand_for(square[1:]))
    scores = g.reshape(scores, (images, windows, *square[1:]), first)
    scores = g.map("Add", scores, g.tensor((windows, 1, tokens, tokens)))
    scores = _select(g, scores) if g.chance(0.3) else scores
    weights = g.map("Softmax", g.reshape(scores, square, q), axis=-1)
    return g.op("MatMul", weights, v, shape=shape)


BATCHED_FLAWS = ("turned",)

ATTENTION_FLAWS = (
    *("scores are needed", "weights are needed", "scale for each key", "capped"),
    *("mask minus scores", "softmax over queries", "log softmax"),
    "guard gives one",
)
