"""Convolution and pooling, on seeded random combinations of their attributes."""

import numpy as np
import pytest

from models import random
from operator_check import by_reference, check, check_refused, ints

SEEDS = range(24)


def draw_window(seed, *, same_allows_dilation=False):
    """The spatial sizes of an input, and the attributes of a window that fits it."""
    rng = np.random.default_rng(seed)
    rank = seed % 3 + 1
    kernel = rng.integers(1, 4, rank)
    attributes = {"kernel_shape": kernel.tolist(), "strides": rng.integers(1, 4, rank).tolist()}
    padding = ["NOTSET", "SAME_UPPER", "NOTSET", "SAME_LOWER", "NOTSET", "VALID"][seed // 3 % 6]
    if padding == "NOTSET":
        attributes["pads"] = rng.integers(0, np.tile(kernel, 2)).tolist()
    else:
        attributes["auto_pad"] = padding
    if "SAME" not in padding or same_allows_dilation:
        attributes["dilations"] = rng.integers(1, 3, rank).tolist()
    if "SAME" in padding:
        # The oracles disagree where the strides skip so much that the padding is negative.
        attributes["strides"] = np.minimum(attributes["strides"], kernel).tolist()
    return rng.integers(5, 9, rank).tolist(), attributes


def draw_channels(seed):
    """Groups, and the input and output channels of each."""
    return [(1, 3, 4), (2, 2, 3), (3, 1, 1), (2, 1, 2), (1, 1, 2)][seed % 5]


@pytest.mark.parametrize("seed", SEEDS)
def test_conv(seed):
    sizes, attributes = draw_window(seed)
    groups, inputs, outputs = draw_channels(seed)
    x = random(2, groups * inputs, *sizes)
    w = random(groups * outputs, inputs, *attributes["kernel_shape"], seed=1)
    check("Conv", x, w, random(groups * outputs, seed=2), group=groups, **attributes)


@pytest.mark.parametrize("seed", SEEDS)
def test_conv_transpose(seed):
    sizes, attributes = draw_window(seed, same_allows_dilation=True)
    groups, inputs, outputs = draw_channels(seed)
    if "pads" in attributes:
        attributes["output_padding"] = [stride - 1 for stride in attributes["strides"]]
    x = random(2, groups * inputs, *sizes)
    w = random(groups * inputs, outputs, *attributes["kernel_shape"], seed=1)
    check("ConvTranspose", x, w, random(groups * outputs, seed=2), group=groups, **attributes)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("ceil_mode", [0, 1])
def test_pools(seed, ceil_mode):
    sizes, attributes = draw_window(seed)
    attributes["ceil_mode"] = ceil_mode
    x = random(2, 3, *sizes)
    # Rounded, so that windows have several maxima and the first must win.
    check("MaxPool", x.round(), outputs=2, storage_order=seed % 2, **attributes)
    check("AveragePool", x, count_include_pad=seed % 2, **attributes)
    check("LpPool", x, p=seed % 3 + 1, **attributes)


def test_same_padding_counts_the_dilation():
    x, w = random(1, 2, 7), random(3, 2, 3, seed=1)
    check("Conv", x, w, auto_pad="SAME_LOWER", dilations=[2], strides=[2], oracle=by_reference)


def test_conv_transpose_with_an_output_shape():
    x, w = random(1, 2, 4, 4), random(2, 3, 3, 3, seed=1)
    check("ConvTranspose", x, w, strides=[2, 2], output_shape=[8, 6])
    check("ConvTranspose", x, w, strides=[2, 2], output_shape=[8, 6], auto_pad="SAME_UPPER")


def test_other_types():
    x, w = (random(1, 2, 5, 5) * 20).round(), random(3, 2, 2, 2, seed=1).round()
    check("MaxPool", x.astype(np.int8), kernel_shape=[2, 2], pads=[1, 1, 0, 0])
    for dtype in (np.float16, np.float64):
        check("Conv", x.astype(dtype), w.astype(dtype), oracle=by_reference)


def test_an_empty_batch():
    x, w = random(0, 2, 5), random(2, 2, 3)
    check("Conv", x, w, expected=random(0, 2, 3))
    check("ConvTranspose", x, w, expected=random(0, 2, 7))
    check("MaxPool", x, kernel_shape=[2], expected=random(0, 2, 4))
    check("GlobalAveragePool", x, expected=random(0, 2, 1))


def test_global_pools_and_unpooling():
    x = random(2, 3, 4, 2, 3)
    check("GlobalMaxPool", x)
    check("GlobalLpPool", x, p=3)
    indices = ints(0, 3, 6, 9).reshape(1, 2, 2)
    check("MaxUnpool", random(1, 2, 2), indices, ints(1, 2, 5), kernel_shape=[2], strides=[2])
    check_refused("MaxUnpool", random(1, 2, 2), indices, kernel_shape=[2], match="index")


def test_col2im():
    attributes = {"pads": [1, 0, 0, 1], "strides": [2, 1], "dilations": [1, 2]}
    check("Col2Im", random(2, 12, 6), ints(5, 4), ints(3, 2), **attributes)
    # As many elements as [1, 2, 6], which is what these sizes call for.
    check_refused("Col2Im", random(1, 3, 4), ints(7), ints(2), match="shape")


def test_what_cannot_work_is_refused():
    x, w = random(1, 2, 4, 4), random(3, 2, 3, 3)
    check_refused("Conv", x[:, :1], w, match="1 channels, but the weight expects 2")
    check_refused("Conv", x[:, :, :2], w, match="window spans 3")
    check_refused("Conv", x, w, random(2), match="shape")
    check_refused("Conv", x, w, strides=[0, 1], match="strides")
    check_refused("Conv", x, w, group=0, match="groups")
    check_refused("Conv", x, w, kernel_shape=[2, 2], match="kernel_shape")
    check_refused("MaxPool", x, kernel_shape=[2], match="does not suit")
    check_refused("MaxPool", x, kernel_shape=[2, 2], auto_pad="SAME", match="auto_pad")
    check_refused("LpPool", x, kernel_shape=[2, 2], p=0, match="'p' must be positive")
    check_refused("GlobalLpPool", x, p=0, match="'p' must be positive")
