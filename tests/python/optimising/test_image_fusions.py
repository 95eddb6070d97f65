"""What lies between a network's convolutions makes no more passes over an image than it must."""

from collections import Counter

import numpy as np
import pytest

import oarlock
from both_ways import i64
from models import parse, random
from operator_check import by_ort
from saved_files import reloaded

WEIGHTS = {
    "first": random(12, 3, 2, 2),
    "last": random(5, 12, 2, 2, seed=1),
    "of12": random(5, 12, 1, 1, seed=2),
    "of28": random(5, 28, 1, 1, seed=3),
    "of4": random(5, 4, 1, 1, seed=4),
    "scale": random(12, seed=5),
    "bias": random(12, seed=6),
    "gamma": random(12, 1, 1, seed=7),
    "beta": random(12, 1, 1, seed=8),
    "scale4": random(4, seed=9),
    "bias4": random(4, seed=10),
    "scale28": random(28, 1, 1, seed=11),
    "grouped": i64([0, 4, -1]),
    "sizes": i64([8, 4]),
}
SHAPES = pytest.mark.parametrize("shape", ["1, 3, 9, 11", "2, 3, 9, 11", "n, 3, h, w"])


def kernels_of(body, shape):
    """Checks a network that begins with a convolution into `a`, and counts what it runs."""
    model = parse(f"(float[{shape}] x) => (y) {{ a = Conv(x, first) {body} }}", weights=WEIGHTS)
    feeds = {"x": random(1 if shape[0] == "1" else 2, 3, 9, 11)}
    [expected] = by_ort(model, feeds)
    session = oarlock.Session(reloaded(oarlock.compile(model)))
    np.testing.assert_allclose(session.run(feeds)["y"], expected, atol=1e-5 * abs(expected).max())
    return Counter(kernel.kernel for kernel in session.profile(feeds).kernels)


@SHAPES
@pytest.mark.parametrize(
    "norm",
    [
        "b = InstanceNormalization(a, scale, bias)",
        "b = GroupNormalization<num_groups = 3>(a, scale, bias)",
        "b = GroupNormalization<num_groups = 1>(a, scale, bias)",
        """groups = Reshape(a, grouped)
           normed = InstanceNormalization(groups, scale4, bias4)
           shape = Shape(a)
           image = Reshape(normed, shape)
           scaled = Mul(image, gamma)
           b = Add(beta, scaled)""",
    ],
    ids=["instance", "groups", "one group", "as PyTorch exports it"],
)
def test_a_norm_keeps_its_image_channels_last(norm, shape):
    kernels = kernels_of(f"{norm} c = Relu(b) y = Conv(c, last)", shape)
    assert (kernels["group_moments"], kernels["norm"], kernels["copy"]) == (1, 0, 2)


def test_groups_that_cut_through_channels_are_not_channels():
    body = """rows = Constant<value_ints = [2, 8, -1]>()
        ones = Constant<value = float[8] {1, 1, 1, 1, 1, 1, 1, 1}>()
        groups = Reshape(a, rows)
        y = InstanceNormalization(groups, ones, ones)"""
    assert kernels_of(body, "2, 3, 9, 11")["group_moments"] == 0


@SHAPES
@pytest.mark.parametrize(
    "body",
    [
        "mean = GlobalAveragePool(a) gated = Mul(mean, a) y = Conv(gated, of12)",
        "b, c = Split<axis = 1>(a, sizes) y = Conv(c, of4)",
        "b, c = Split<axis = 1>(a, sizes) d = Concat<axis = 1>(a, c, a) y = Conv(d, of28)",
        """b, c = Split<axis = 1>(a, sizes)
           d = Concat<axis = 1>(a, c, a)
           e = Mul(scale28, d)
           f = Relu(e)
           y = Conv(f, of28)""",
    ],
    ids=["gate", "split", "concat", "dense"],
)
def test_a_pointwise_convolution_assembles_its_input(body, shape):
    kernels = kernels_of(body, shape)
    assert kernels["conv.assembled"] == 1
    assert (kernels["concat"], kernels["map"], kernels["copy"]) == (0, 0, 2)


def test_only_channels_are_assembled():
    kernels = kernels_of("b = Concat<axis = 2>(a, a) y = Conv(b, of12)", "n, 3, h, w")
    assert (kernels["concat"], kernels["conv.assembled"]) == (1, 0)


@pytest.mark.parametrize("outputs", [3, 20, 48, 196])
def test_a_deep_pointwise_convolution_with_a_narrow_last_strip(outputs):
    w = random(outputs, 1600, 1, 1)
    model = parse("(float[1, 1600, 8, 8] x) => (y) { y = Conv(x, w) }", weights={"w": w})
    x = random(1, 1600, 8, 8, seed=1)
    expected = np.einsum("oc,nchw->nohw", w[:, :, 0, 0].astype(np.float64), x)
    y = oarlock.Session(model).run({"x": x})["y"]
    np.testing.assert_allclose(y, expected, atol=1e-5 * abs(expected).max())
