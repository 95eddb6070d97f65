"""Quantises a model's weights to 8 bits, and its activations in each run, as ONNX Runtime does."""

from pathlib import Path

from onnx import TensorProto
from onnxruntime.quantization import quantize_dynamic


def quantize_dynamically(original: Path, path: Path) -> None:
    # ONNX cannot infer the types of what com.microsoft's operators give.
    quantize_dynamic(original, path, extra_options={"DefaultTensorType": TensorProto.FLOAT})
