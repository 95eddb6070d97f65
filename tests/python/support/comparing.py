"""Comparing the outputs of two runs."""

from contextlib import contextmanager

import numpy as np

TOLERANCE = 1e-4  # Of an output's scale.


@contextmanager
def noting(note):
    try:
        yield
    except Exception as error:
        error.add_note(note)
        raise


def difference(actual, expected, tolerance=TOLERANCE):
    """How two lists of outputs differ, if they do."""
    for index, (a, e) in enumerate(zip(actual, map(np.asarray, expected), strict=True)):
        if (a.dtype, a.shape) != (e.dtype, e.shape):
            return f"output {index} is {a.dtype}{a.shape} instead of {e.dtype}{e.shape}"
        a, e = a.astype(np.float64), e.astype(np.float64)
        # Masked scores are huge, and must not hide errors in the others.
        scale = np.abs(e[np.abs(e) < 1e3]).max(initial=1)
        close = np.isclose(a, e, rtol=tolerance, atol=tolerance * scale, equal_nan=True)
        if not close.all():
            return f"output {index} has {a[~close][:4]} instead of {e[~close][:4]}"
    return None
