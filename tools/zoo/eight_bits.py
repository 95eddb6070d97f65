"""Quantises a model's weights and activations to 8 bits, with ONNX Runtime's quantiser."""

from pathlib import Path

from onnx import TensorProto
from onnxruntime.quantization import QuantFormat, QuantType, quantize_dynamic, quantize_static

from tools.zoo import feeds

CALIBRATION_IMAGES = 4


class _Calibration:
    def __init__(self) -> None:
        # The first image is the one that the benchmarks use.
        images = feeds.images(1 + CALIBRATION_IMAGES)["pixel_values"][1:]
        self._feeds = ({"pixel_values": image[None]} for image in images)

    def get_next(self) -> feeds.Feeds | None:
        return next(self._feeds, None)


def quantize_dynamically(original: Path, path: Path) -> None:
    """The activations get their scales in each run."""
    # ONNX cannot infer the types of what com.microsoft's operators give.
    quantize_dynamic(original, path, extra_options={"DefaultTensorType": TensorProto.FLOAT})


def quantize_image_model(original: Path, form: str, path: Path) -> None:
    """`form` is QDQ or QOperator. The types are those that ONNX Runtime is fastest with on x86."""
    quantize_static(
        original,
        path,
        _Calibration(),
        quant_format=QuantFormat[form],
        per_channel=True,
        activation_type=QuantType.QUInt8,
        weight_type=QuantType.QInt8,
    )
