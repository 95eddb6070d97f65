"""The one standard of agreement between two engines, for tests and benchmarks."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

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


class Erf(OpRun):
    """The reference's own gives float32."""

    def _run(self, x: NDArray[np.float64]) -> tuple[NDArray[np.float64]]:
        return (np.vectorize(math.erf, otypes=[np.float64])(x),)


class ExactOracle:
    """onnx.reference in float64, for a model with no subgraphs and no casts to float32."""

    def __init__(self, path: Path) -> None:
        model = onnx.load(path)
        constants = [a.t for n in model.graph.node for a in n.attribute if a.HasField("t")]
        for tensor in [*model.graph.initializer, *constants]:
            if tensor.data_type == onnx.TensorProto.FLOAT:
                wide = numpy_helper.to_array(tensor).astype(np.float64)
                tensor.CopyFrom(numpy_helper.from_array(wide, tensor.name))
        self._evaluator = ReferenceEvaluator(model, new_ops=[Erf])

    def run(self, feeds: Arrays) -> Arrays:
        wide = {name: _as(array, np.float64) for name, array in feeds.items()}
        outputs: Any = self._evaluator.run(None, wide)
        names = self._evaluator.output_names
        return {name: _as(array, np.float32) for name, array in zip(names, outputs, strict=True)}


def _as(array: NDArray[Any], dtype: type[np.floating[Any]]) -> NDArray[Any]:
    return array.astype(dtype) if np.issubdtype(array.dtype, np.floating) else array
