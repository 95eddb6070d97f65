"""Views, and the operators that a transpose can sink through."""

import math

from random_graphs.graph import Value
from random_graphs.sizes import combine, is_fixed, least, most


def _with(shape, axis, *sizes):
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def _any_axis(g, x):
    return g.random.randrange(x.rank)


def transpose(g, x):
    return g.transpose(x, g.random.sample(range(x.rank), x.rank))


def reshape(g, x):
    shape = x.shape
    for _ in range(g.pick(1, 1, 2)):
        axis = g.random.randrange(len(shape))
        size = shape[axis]
        factors = [n for n in (2, 3, 4) if is_fixed(size) and size % n == 0]
        kind = g.pick("split", "split", "merge", "merge", "swap")
        if kind == "split" and len(shape) < 5:
            factor = g.pick(1, *factors, *factors)
            shape = _with(shape, axis, *g.random.sample([factor, size // factor], 2))
        elif axis + 1 < len(shape):
            pair = [size * shape[axis + 1]] if kind == "merge" else [shape[axis + 1], size]
            shape = (*shape[:axis], *pair, *shape[axis + 2 :])
    symbolic = [axis for axis, size in enumerate(shape) if not is_fixed(size)]
    if len(symbolic) == 1 and least(math.prod(_with(shape, symbolic[0]))) > 0 and g.chance(0.5):
        return g.op("Reshape", x, g.ints(_with(shape, symbolic[0], -1)), shape=shape)
    return g.reshape(x, shape)


def slice_(g, x):
    axis = _any_axis(g, x)
    step = g.pick(1, 1, 1, 2, -1) if least(x.shape[axis]) > 0 else g.pick(1, 2)
    start, end = g.pick((0, 2), (1, 2**62), (0, -1), (-2, 99), (2, 4), (1, -1), (0, 99))
    if step < 0:
        start, end = g.pick((-1, -(2**62)), (2, 0), (99, -3))
    size = combine(lambda n: len(range(n)[start:end:step]), x.shape[axis])
    operands = [g.ints([n]) for n in (start, end, g.axis(axis, x.rank), step)]
    return g.op("Slice", x, *operands, shape=_with(x.shape, axis, size))


def split(g, x):
    axes = [axis for axis, size in enumerate(x.shape) if is_fixed(size) and size in range(2, 99, 2)]
    if not axes:
        return slice_(g, x)
    axis = g.pick(*axes)
    shape = _with(x.shape, axis, x.shape[axis] // 2)
    names = g.node("Split", [x], 2, axis=axis, num_outputs=2)
    return g.pick(*(g.offer(Value(name, shape)) for name in names))


def expand(g, x):
    shape = tuple(g.size() if size == 1 else size for size in x.shape)
    shape = (g.size(), *shape) if x.rank < 4 and g.chance(0.3) else shape
    return g.op("Expand", x, g.sizes(shape, x), shape=shape)


def concat(g, x):
    axis = _any_axis(g, x)
    parts = [x, g.pick(x, g.map("Neg", x)), g.tensor(_with(x.shape, axis, g.size()))]
    parts = g.random.sample(parts[: g.pick(2, 3)], 2) + parts[: g.pick(0, 1)]
    shape = _with(x.shape, axis, sum(part.shape[axis] for part in parts))
    return g.op("Concat", *parts, shape=shape, axis=g.axis(axis, x.rank))


def pad(g, x):
    roomy = all(least(size) > 1 for size in x.shape)
    mode = g.pick("constant", "edge", "reflect") if roomy else "constant"
    pads = [g.pick(0, 0, 1) for _ in range(2 * x.rank)]
    shape = [size + pads[axis] + pads[axis + x.rank] for axis, size in enumerate(x.shape)]
    return g.op("Pad", x, g.ints(pads), g.pick(0, 0.5), shape=shape, mode=mode)


def _filled_axes(x):
    return [axis for axis, size in enumerate(x.shape) if least(size) > 0]


def reduce(g, x):
    filled = _filled_axes(x)
    if not filled:
        return g.reduce("ReduceSum", x, [_any_axis(g, x)])
    axes = g.random.sample(filled, min(len(filled), g.pick(1, 1, 2)))
    keep = len(axes) == x.rank or g.chance(0.7)
    return g.reduce(g.pick("ReduceMean", "ReduceMax", "ReduceMin"), x, axes, keep)


def softmax(g, x):
    return g.map(g.pick("Softmax", "LogSoftmax"), x, axis=g.axis(_any_axis(g, x), x.rank))


def normalize(g, x):
    if least(x.shape[-1]) == 0:
        return x
    vectors = [g.tensor(x.shape[-1:]) for _ in range(g.pick(1, 2))]
    return g.op("LayerNormalization", x, *vectors, shape=x.shape, epsilon=0.05)


def gather(g, x):
    if not _filled_axes(x):
        return x
    axis = g.pick(*_filled_axes(x))
    limit = least(x.shape[axis])
    indices = [g.random.randrange(-limit, limit) for _ in range(2)]
    indices, sizes = g.pick((indices, (2,)), (indices, (2,)), ([indices], (1, 2)), (indices[0], ()))
    if not 1 <= x.rank + len(sizes) - 1 <= 5:
        return x
    return g.op("Gather", x, g.ints(indices), shape=_with(x.shape, axis, *sizes), axis=axis)


def accumulate(g, x):
    axis = _any_axis(g, x)
    if most(x.shape[axis]) > 40:
        return x  # A long sum that cancels keeps too few digits to compare.
    sums = g.op("CumSum", x, g.ints(axis), shape=x.shape, reverse=g.pick(0, 1))
    return g.map("Softsign", sums)


def shuffle(g, x):
    y = reshape(g, transpose(g, x))
    return transpose(g, g.map("Max", y, 0) if g.chance(0.5) else y)


def shape_arithmetic(g, x):
    """Adds a number that is computed from the sizes, negative ones on the way included."""
    sizes = g.node("Shape", [x])[0]
    result = sizes
    for _ in range(g.pick(1, 2, 4)):
        op_type = g.pick("Add", "Sub", "Mul", "Div", "Mod", "Min", "Max", "Neg", "Abs", "Where")
        other = g.ints(g.pick(1, 2, 3, -2, 5))
        if op_type not in ("Div", "Mod") and g.chance(0.5):
            other = g.node("Gather", [sizes, g.ints(_any_axis(g, x))])[0]
        operands = [result] if op_type in ("Neg", "Abs") else [result, other]
        if op_type == "Where":
            test = g.node(g.pick("Less", "Equal", "GreaterOrEqual"), operands)[0]
            operands = [test, result, g.node("Neg", [other])[0]]
        result = g.node(op_type, operands)[0]
    numbers = g.op("Cast", result, shape=(x.rank,), to=g.element)
    g.outputs.append(numbers)
    return g.map("Add", x, g.map("Softsign", g.reduce("ReduceMax", numbers, [0])))


VIEWS = (transpose, transpose, reshape, reshape, reshape, slice_, split, expand, shuffle)
OTHERS = (concat, pad, slice_, reduce, softmax, normalize, gather, accumulate, shape_arithmetic)


def views(g, x, flaw=None):
    for _ in range(g.pick(1, 2, 3, 5)):
        x = g.pick(*VIEWS)(g, x)
    return x


def rearrange(g, x, flaw=None):
    return g.pick(*OTHERS)(g, x)
