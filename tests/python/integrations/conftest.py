"""Tests that take `ort` run on ONNX Runtime too, which shows that they are right."""

import onnxruntime
import pytest

import oarlock.ort


@pytest.fixture(params=[onnxruntime, oarlock.ort], ids=["onnxruntime", "oarlock"])
def ort(request):
    return request.param
