"""The one standard of agreement between two engines, for tests and benchmarks."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

TOLERANCE = 1e-4
Arrays = Mapping[str, NDArray[Any]]


class Mismatch(AssertionError):
    """Two engines disagree."""


class Oracle:
    """ONNX Runtime with optimisation off."""

    def __init__(self, model: Path | bytes) -> None:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 3
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(model, options)

    def run(self, feeds: Arrays) -> Arrays:
        names = [output.name for output in self._session.get_outputs()]
        return dict(zip(names, self._session.run(names, feeds), strict=True))


def check_outputs(actual: Arrays, expected: Arrays) -> None:
    """Floats must be within TOLERANCE of their output's largest magnitude, and the rest equal."""
    if list(actual) != list(expected):
        raise Mismatch(f"the outputs are {list(actual)}, not {list(expected)}")
    for name, want in expected.items():
        got = actual[name]
        if (got.dtype, got.shape) != (want.dtype, want.shape):
            raise Mismatch(f"'{name}' is {got.dtype}{got.shape}, not {want.dtype}{want.shape}")
        if np.issubdtype(want.dtype, np.floating):
            error, scale = np.abs(got - want).max(initial=0), np.abs(want).max(initial=0)
            if not error <= TOLERANCE * scale:  # Written so that NaN fails.
                raise Mismatch(f"'{name}' is off by {error:.3g} at a scale of {scale:.3g}")
        elif not np.array_equal(got, want):
            raise Mismatch(f"'{name}' differs in {np.count_nonzero(got != want)} places")
