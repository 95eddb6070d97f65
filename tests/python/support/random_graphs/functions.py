"""Norms and activations as exporters spell them. `flaw` names a way to get one wrong."""

import math

import numpy as np

from random_graphs.sizes import is_fixed, least


def _number(g, value, x, *, widen=False):
    """A single constant of any rank that x has, or with `widen` of a greater one."""
    rank = x.rank + 1 if widen else g.pick(0, 0, g.random.randint(0, x.rank))
    return g.constant(np.full([1] * rank, value))


def can_normalize(x):
    return x.rank >= 2 and all(least(size) > 0 for size in x.shape[-2:])


def _divide_by_root(g, x, spread, flaw):
    if flaw == "wrong root":
        return g.map("Mul", x, g.map("Pow", spread, -0.25))
    if flaw == "times the root":
        return g.map("Mul", x, g.map("Sqrt", spread))
    form = g.pick("divide", "power", "reciprocal", "one over", "negative power")
    if form == "negative power" and flaw != "two over":
        return g.map("Mul", x, g.map("Pow", spread, -0.5))
    root = g.map("Pow", spread, 0.5) if form == "power" else g.map("Sqrt", spread)
    if flaw == "two over":
        return g.map("Mul", x, g.map("Div", 2, root))
    if form in ("divide", "power"):
        return g.map("Div", x, root)
    return g.map(
        "Mul", x, g.map("Reciprocal", root) if form != "one over" else g.map("Div", 1, root)
    )


def _normalize(g, x, axis, flaw):
    other = g.map("Add", x, 1) if flaw == "spread of another" else x
    if flaw == "fourth power":
        square = g.map("Pow", x, 4)
    elif g.chance(0.5):
        square = g.map("Mul", other, other)
    else:
        square = g.map("Pow", other, _number(g, 2, x, widen=flaw == "widening exponent"))
    if flaw == "widening exponent" and square.rank == x.rank:
        square = g.map("Pow", x, _number(g, 2, x, widen=True))
    axes = [x.rank - 2, x.rank - 1] if flaw == "two axes" else [axis + square.rank - x.rank]
    variance = g.reduce("ReduceSum" if flaw == "sum" else "ReduceMean", square, axes)
    epsilon = _number(g, g.pick(0.01, 0.1), x, widen=flaw == "widening epsilon")
    if flaw == "fed epsilon":
        epsilon = g.input((), lambda e: np.abs(e) + np.float32(0.01))
    if flaw == "epsilon outside":
        y = g.map("Div", x, g.map("Add", g.map("Sqrt", g.map("Abs", variance)), 0.5))
    else:
        y = _divide_by_root(g, x, g.map("Add", variance, epsilon), flaw)
    along = (x.shape[axis],) + (1,) * (x.rank - 1 - axis)
    for op_type in g.pick((), ("Mul",), ("Add",), ("Mul", "Add"), ("Mul", "Add"), ("Add", "Mul")):
        vector = g.weight(along) if is_fixed(*along) else g.tensor(along)
        y = g.map(op_type, y, g.operand_for(y.shape) if g.noisy(0.3) else vector)
    return y


def rms_norm(g, x, flaw):
    return _normalize(g, x, x.rank - g.pick(1, 1, 2), flaw)


def layer_norm(g, x, flaw):
    axis, other_axis = g.pick((x.rank - 1, x.rank - 2), (x.rank - 2, x.rank - 1))
    source = g.map("Abs", x) if flaw == "mean of another" else x
    kind = "ReduceMax" if flaw == "maximum" else "ReduceMean"
    mean = g.reduce(kind, source, [other_axis if flaw == "mean on another axis" else axis])
    centered = g.map("Sub", *((mean, x) if flaw == "swapped" else (x, mean)))
    return _normalize(g, centered, axis, flaw)


NORM_FLAWS = (
    *("wrong root", "times the root", "two over", "spread of another", "fourth power", "sum"),
    *("widening exponent", "widening epsilon", "two axes", "fed epsilon", "epsilon outside"),
)
CENTERING_FLAWS = ("mean of another", "maximum", "mean on another axis", "swapped")


def _gate(g, x, t, flaw):
    half = _number(g, 0.5001 if flaw == "wrong half" else 0.5, x, widen=flaw == "widening half")
    if flaw == "half for each":
        half = g.input(x.shape[-1:], lambda noise: np.full_like(noise, 0.5))
    if flaw == "gates another":
        x = g.map("Abs", x)
    one = _number(g, 1.001 if flaw == "wrong one" else 1, x)
    gate = g.map("Sub", one, t) if flaw == "minus" else g.map("Add", one, t)
    first, second, third = g.random.sample([x, half, gate], 3)
    return g.map("Mul", g.map("Mul", first, second), third)


def gelu(g, x, flaw):
    root = 1.4143 if flaw == "wrong slope" else math.sqrt(2)
    scaled = g.map("Div", x, root) if g.chance(0.5) else g.map("Mul", x, 1 / root)
    return _gate(g, x, g.map("Tanh" if flaw == "wrong function" else "Erf", scaled), flaw)


def gelu_tanh(g, x, flaw):
    slope = 0.798 if flaw == "wrong slope" else math.sqrt(2 / math.pi)
    cubic = 0.0447 if flaw == "wrong cubic" else 0.044715
    if flaw == "square":
        inner = g.map("Mul", g.map("Add", x, g.map("Mul", g.map("Pow", x, 2), cubic)), slope)
    elif g.chance(0.3):
        factor = g.map("Add", g.map("Mul", g.map("Mul", x, cubic), x), 1)
        inner = g.map("Mul", g.map("Mul", x, slope), factor)
    else:
        cube = g.map("Pow", x, 3) if g.chance(0.5) else g.map("Mul", g.map("Mul", x, x), x)
        inner = g.map("Mul", g.map("Add", x, g.map("Mul", cube, cubic)), slope)
    return _gate(g, x, g.map("Erf" if flaw == "wrong function" else "Tanh", inner), flaw)


GELU_FLAWS = (
    *("wrong half", "widening half", "half for each", "gates another", "wrong one", "minus"),
    *("wrong slope", "wrong function"),
)


def silu(g, x, flaw):
    source = g.map("Mul", x, 1.702) if flaw == "scaled" else x
    gate = g.map("Tanh" if flaw == "wrong function" else "Sigmoid", source)
    return g.map("Add" if flaw == "sum" else "Mul", x, gate)


SILU_FLAWS = ("scaled", "wrong function", "sum")


def elementwise(g, x, flaw=None):
    """A small web of operators, which use some results twice."""
    made = [x]
    for _ in range(g.pick(1, 2, 3, 5, 5, 30)):
        a = made[-1]
        b = g.pick(*made) if g.chance(0.5) else g.operand_for(x.shape)
        if g.chance(0.15):
            b = _number(g, g.pick(0, 1, -2, 0.5), x, widen=x.rank < 4 and g.noisy(0.2))
        kind = g.pick("unary", "binary", "binary", "where", "divide", "power")
        if kind == "unary" or len(made) % 4 == 0:
            y = g.map(g.pick("Tanh", "Sigmoid", "Erf", "Softsign"), a)
        elif kind == "binary":
            y = g.map(g.pick("Add", "Sub", "Mul", "Min", "Max"), *g.random.sample([a, b], 2))
        elif kind == "where":
            y = g.map("Where", g.map("Less", g.input(x.shape[-1:]), 0), a, b)
        elif kind == "divide":
            y = g.map("Div", a, g.map("Add", g.map("Abs", b), 1))
        else:
            y = g.map("Pow", g.map("Tanh", a), g.pick(1, 2, 3, 4))
        made.append(y)
    return made[-1]
