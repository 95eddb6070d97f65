"""Runs a model optimised and not, saved and not, and compares its outputs with known ones."""

import os

import numpy as np
import pytest

import oarlock
from saved_files import reloaded

DEVICE = os.environ.get("OARLOCK_TEST_DEVICE", "cpu")


def f32(values):
    return np.array(values, np.float32)


def i64(values):
    return np.array(values, np.int64)


def assert_outputs(outputs, *expected):
    __tracebackhide__ = True
    for (name, actual), wanted in zip(outputs.items(), expected, strict=True):
        pairs = zip(actual, wanted, strict=True) if isinstance(wanted, list) else [(actual, wanted)]
        for a, w in pairs:
            assert (a.dtype, a.shape) == (w.dtype, w.shape), name
            np.testing.assert_allclose(a, w, rtol=1e-5, atol=1e-6, err_msg=name)


class BothWays:
    """Each session serves all the calls, so that one run meets what the last left behind."""

    def __init__(self, model, **options):
        programs = [
            oarlock.compile(model, device=DEVICE, optimize=each, **options)
            for each in (False, True)
        ]
        self.sessions = [
            oarlock.Session(each, device=DEVICE) for each in [*programs, *map(reloaded, programs)]
        ]

    def expect(self, feeds, *expected):
        __tracebackhide__ = True
        for session in self.sessions:
            assert_outputs(session.run(feeds), *expected)

    def expect_error(self, feeds, kind, match):
        __tracebackhide__ = True
        for session in self.sessions:
            with pytest.raises(kind, match=match):
                session.run(feeds)
