"""Random operators. Seeds make the statistical checks come out the same each time."""

import math

import numpy as np
import pytest

import oarlock
from single_node import Node

COUNT = 100_000


def assert_distribution(samples, cdf):
    """By Kolmogorov and Smirnov, at the 0.1% level; and neighbours must not be correlated."""
    samples = samples.ravel().astype(np.float64)
    quantiles = np.array([cdf(x) for x in np.sort(samples)])
    assert np.abs(quantiles - (np.arange(COUNT) + 0.5) / COUNT).max() < 1.95 / math.sqrt(COUNT)
    assert abs(np.corrcoef(samples[1:], samples[:-1])[0, 1]) < 3.3 / math.sqrt(COUNT)


@pytest.mark.parametrize(("code", "dtype"), [(1, np.float32), (10, np.float16), (11, np.float64)])
def test_uniform_and_normal(code, dtype):
    (y,) = Node("RandomUniform", shape=[COUNT], low=-1.0, high=3.0, dtype=code, seed=1.0).run()
    assert y.dtype == dtype
    assert_distribution(y, lambda x: (x + 1) / 4)
    like = np.zeros((COUNT // 10, 10), dtype)
    (y,) = Node("RandomNormalLike", like, mean=1.0, scale=2.0, seed=2.0).run("symbolic")
    assert (y.dtype, y.shape) == (dtype, like.shape)
    assert_distribution(y, lambda x: (1 + math.erf((x - 1) / math.sqrt(8))) / 2)


def two_runs(**attributes):
    model, feeds = Node("RandomNormal", shape=[8], **attributes).model()
    session = oarlock.Session(model.SerializeToString())
    return [session.run(feeds)["y0"].tolist() for _ in range(2)]


def test_a_seed_fixes_a_stream_that_goes_on_between_runs():
    first, second = two_runs(seed=5.0)
    assert first != second
    assert two_runs(seed=5.0) == [first, second]
    assert two_runs(seed=5.5)[0] != first
    assert two_runs() != two_runs()


def test_bernoulli():
    chances = np.tile(np.float32([0, 0.25, 1]), (COUNT, 1))
    (y,) = Node("Bernoulli", chances, dtype=9, seed=3.0).run()
    assert y.dtype == bool
    assert y.mean(0).tolist() == [0, pytest.approx(0.25, abs=0.005), 1]


def test_multinomial():
    logits = np.float32([[-np.inf, 500, 500 + math.log(3)], [0, -np.inf, -np.inf]])
    (y,) = Node("Multinomial", logits, sample_size=COUNT, seed=4.0).run("symbolic")
    assert (y.dtype, y.shape) == (np.int32, (2, COUNT))
    assert (np.bincount(y[0]) / COUNT).tolist() == pytest.approx([0, 0.25, 0.75], abs=0.005)
    assert not y[1].any()


def test_empty_scalar_and_wrong_types():
    assert Node("RandomNormalLike", np.float32(0)).run()[0].shape == ()
    assert Node("RandomUniformLike", np.zeros((0, 2))).run("symbolic")[0].shape == (0, 2)
    Node("RandomUniformLike", [1]).fails("floats, not int64")
