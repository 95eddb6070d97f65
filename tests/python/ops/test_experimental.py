"""Operators that ONNX dropped, but that published files hold and ONNX Runtime still runs."""

import pytest

from models import random
from operator_check import check, ints

IMAGE = random(2, 3, 5, 6)


@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        ("Affine", {"alpha": 2.0, "beta": -1.0}),
        ("Crop", {"border": [1, 2, 3, 0]}),
        ("Crop", {"border": [1, 2, 0, 0], "scale": [2, 3]}),
        ("ImageScaler", {"scale": 0.5, "bias": [1.0, 2.0, 3.0]}),
        ("MeanVarianceNormalization", {"across_channels": 1}),
        ("MeanVarianceNormalization", {"normalize_variance": 0}),
        ("ParametricSoftplus", {"alpha": 2.0, "beta": 0.5}),
        ("Scale", {"scale": 3.0}),
        ("ScaledTanh", {"alpha": 2.0, "beta": 0.5}),
        ("ThresholdedRelu", {"alpha": 0.5}),
    ],
)
def test_on_an_image(op_type, attributes):
    check(op_type, IMAGE, opset=7, **attributes)


def test_dynamic_slice():
    check("DynamicSlice", IMAGE, ints(1, -3), ints(2, 9), ints(1, 3), opset=9)
