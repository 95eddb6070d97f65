"""Convolutions and pools, on images of one or two spatial axes."""

import math

import numpy as np

from random_graphs.products import activate
from random_graphs.sizes import is_fixed, least


def is_image(x):
    return (
        x.rank in (3, 4)
        and is_fixed(x.shape[1])
        and x.shape[1] <= 64
        and all(least(size) > 0 for size in x.shape[1:])
    )


def _window(g, x):
    """Attributes, and the output's spatial sizes."""
    axes = []
    for size in x.shape[2:]:
        kernel, stride = g.pick(1, 2, 3, 3), g.pick(1, 1, 2)
        before = g.random.randrange(kernel)
        after = max(g.random.randrange(kernel), kernel - least(size) - before)
        axes.append((kernel, stride, before, after, (size + before + after - kernel) // stride + 1))
    kernel, strides, before, after, sizes = map(list, zip(*axes, strict=True))
    return {"kernel_shape": kernel, "strides": strides, "pads": before + after}, sizes


def _convolve(g, x, outputs, groups, attributes, sizes):
    shape = (outputs, x.shape[1] // groups, *attributes["kernel_shape"])
    scale = math.prod(shape[1:]) ** -0.5
    fed = g.noisy(0.1)
    weight = g.input(shape, lambda w: w * np.float32(scale)) if fed else g.weight(shape, scale)
    bias = [g.weight((outputs,))] if g.chance(0.6) else []
    result = (x.shape[0], outputs, *sizes)
    return g.op("Conv", x, weight, *bias, shape=result, group=groups, **attributes)


def _pad(g, x):
    pads = [n for _ in range(2) for n in (0, 0, *(g.pick(0, 1, 2) for _ in x.shape[2:]))]
    shape = [size + pads[axis] + pads[axis + x.rank] for axis, size in enumerate(x.shape)]
    mode, fill = g.pick(("constant", 0), ("constant", 0), ("constant", 1), ("edge", 0))
    return g.op("Pad", x, g.ints(pads), fill, shape=shape, mode=mode)


def convolution(g, x):
    x = _pad(g, x) if g.chance(0.2) else x
    channels = x.shape[1]
    groups = g.pick(1, 1, channels, *(n for n in (2, 3) if channels % n == 0))
    each = g.pick(1, 1, 2) if groups == channels else g.pick(1, 3, 8, 17)
    return _convolve(g, x, groups * each, groups, *_window(g, x))


def batch_norm(g, x):
    channels = (x.shape[1],)
    variance = g.constant(np.abs(g.normal(channels)) + 0.5)
    statistics = [g.weight(channels), g.weight(channels), g.weight(channels), variance]
    return g.op("BatchNormalization", x, *statistics, shape=x.shape, epsilon=0.01)


def conv_block(g, x, flaw):
    """A convolution, a batch norm, and perhaps an activation and a residual."""
    y = convolution(g, x)
    while y.shape[1] == 1:
        y = convolution(g, x)
        y = y if x.shape[1] > 1 else _convolve(g, x, 3, 1, *_window(g, x))
    if flaw == "convolution is needed":
        g.outputs.append(y)
    if flaw == "after an activation":
        y = g.map("Relu", y)
    y = batch_norm(g, y)
    if g.noisy(0.3):
        y = g.map("Add", y, g.tensor(y.shape) if g.chance(0.5) else g.operand_for(y.shape))
    return activate(g, y) if g.noisy(0.5) else y


CONV_FLAWS = ("convolution is needed", "after an activation")


def three_by_three(g, x, flaw=None):
    """Wide enough for Winograd's algorithm."""
    rank, dilation = x.rank - 2, g.pick(1, 1, 2)
    attributes = {"kernel_shape": [3] * rank, "dilations": [dilation] * rank}
    attributes["pads"] = [dilation] * (2 * rank)
    return activate(g, _convolve(g, x, g.pick(32, 34), 1, attributes, x.shape[2:]))


def _pointwise(g, x, outputs, stride=1, pad=0):
    rank = x.rank - 2
    attributes = {"kernel_shape": [1] * rank, "strides": [stride] * rank, "pads": [pad] * 2 * rank}
    sizes = [(size + 2 * pad - 1) // stride + 1 for size in x.shape[2:]]
    return _convolve(g, x, outputs, 1, attributes, sizes)


def _between_stages(g, y, flaw):
    y = batch_norm(g, y) if g.chance(0.5) else y
    if flaw == "residual":
        y = g.map("Add", g.map("Tanh", y), g.tensor(y.shape))
    y = activate(g, y) if g.chance(0.8) else y
    if flaw == "stage is needed":
        g.outputs.append(y)
    return y


def inverted_residual(g, x, flaw):
    """An expansion, a convolution with narrow groups, and a projection."""
    outer = {"stride": 2 if flaw == "strided" else 1, "pad": 1 if flaw == "padded" else 0}
    group = 3 if flaw == "groups of three" else g.pick(1, 1, 4)
    channels = g.pick(12, 24, 36)
    y = _between_stages(g, _pointwise(g, x, channels, **outer), flaw)
    y = _between_stages(g, _convolve(g, y, channels, channels // group, *_window(g, y)), flaw)
    y = _pointwise(g, y, g.pick(3, 17), **outer)
    return g.map("Add", y, g.tensor(y.shape)) if g.chance(0.5) else y


INVERTED_FLAWS = ("stage is needed", "residual", "strided", "padded", "groups of three")


def pool(g, x, flaw=None):
    attributes, sizes = _window(g, x)
    return g.op(g.pick("MaxPool", "AveragePool"), x, shape=(*x.shape[:2], *sizes), **attributes)


def upsample(g, x, flaw=None):
    factors = [g.pick(1, 2) for _ in x.shape[2:]]
    shape = (*x.shape[:2], *(s * f for s, f in zip(x.shape[2:], factors, strict=True)))
    mode = g.pick("nearest", "linear")
    return g.op("Resize", x, "", g.constant([1, 1, *factors], np.float32), shape=shape, mode=mode)
