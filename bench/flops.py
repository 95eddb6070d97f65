"""The arithmetic that a model's matrix products and convolutions take when done directly.

The shapes come from ONNX Runtime's profile of an unoptimised run, so the count owes nothing to how
Oarlock computes the model. An engine that uses Winograd's method may therefore exceed the FMA peak.
"""

import json
import tempfile
from math import prod
from pathlib import Path

import onnxruntime

from bench.engines import Arrays

Shape = list[int]


def _multiply_adds(operator: str, inputs: list[Shape], outputs: list[Shape]) -> int:
    match operator:
        case "MatMul":
            return prod(outputs[0]) * inputs[0][-1]
        case "Gemm":
            return prod(inputs[0]) * outputs[0][1]
        case "Conv":
            return prod(outputs[0]) * prod(inputs[1][1:])
        case "ConvTranspose":
            return prod(inputs[0]) * prod(inputs[1][1:])
        case "Attention" if len(inputs[1]) == 2:  # com.microsoft's, which holds the projections
            batch, length, _ = inputs[0]
            return batch * length * (prod(inputs[1]) + 2 * length * outputs[0][-1])
    return 0


def _shapes(typed_shapes: list[dict[str, Shape]]) -> list[Shape]:
    return [shape for entry in typed_shapes for shape in entry.values()]


def count_flops(model: Path | bytes, feeds: Arrays) -> int:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    options.enable_profiling = True
    # The profile leaves out the shapes of prepacked weights.
    options.add_session_config_entry("session.disable_prepacking", "1")
    with tempfile.TemporaryDirectory() as folder:
        options.profile_file_prefix = f"{folder}/profile"
        session = onnxruntime.InferenceSession(model, options)
        session.run(None, feeds)
        events = json.loads(Path(session.end_profiling()).read_bytes())
    nodes = [event["args"] for event in events if event["name"].endswith("_kernel_time")]
    return 2 * sum(
        _multiply_adds(
            node["op_name"], _shapes(node["input_type_shape"]), _shapes(node["output_type_shape"])
        )
        for node in nodes
    )
