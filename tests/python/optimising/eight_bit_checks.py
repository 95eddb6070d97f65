"""How close a result of 8-bit arithmetic must be."""

import numpy as np


def assert_near(actual, expected):
    __tracebackhide__ = True
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype == np.float32:
        np.testing.assert_allclose(actual, expected, 0, 1e-5 * np.abs(expected).max())
    else:
        # The last bit of a float decides a near tie.
        errors = np.abs(actual.astype(int) - expected)
        assert errors.max() <= 1
        assert errors.mean() < 0.005
