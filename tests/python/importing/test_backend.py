"""`oarlock.backend`."""

import numpy as np
import onnx
import pytest
from onnx import helper

import oarlock
from models import MLP, mlp, random

X = random(2, 64)


def test_inputs_in_order_by_name_or_alone():
    prepared = oarlock.backend.prepare(onnx.load_from_string(MLP), optimize=False)
    for inputs in ([X], {"x": X}, X):
        outputs = prepared.run(inputs)
        assert outputs[0] is outputs["y"]
        np.testing.assert_allclose(outputs[0], mlp(X), atol=1e-5)
    with pytest.raises(oarlock.InputError, match="expected 1 inputs"):
        prepared.run([X, X])


def test_run_model():
    [y] = oarlock.backend.run_model(onnx.load_from_string(MLP), [X])
    np.testing.assert_allclose(y, mlp(X), atol=1e-5)


def test_run_node_with_omitted_and_repeated_inputs():
    [y] = oarlock.backend.run_node(
        helper.make_node("Clip", ["x", "", "top"], ["y"]), [X, np.float32(0)]
    )
    np.testing.assert_array_equal(y, X.clip(None, 0))
    [y] = oarlock.backend.run_node(helper.make_node("Mul", ["x", "x"], ["y"]), [X, X])
    np.testing.assert_array_equal(y, X * X)


def test_run_node_at_an_opset():
    node = helper.make_node("Softmax", ["x"], ["y"])
    x = np.zeros((1, 2, 4), np.float32)
    assert oarlock.backend.run_node(node, [x], opset_version=11)[0].max() == 1 / 8
    assert oarlock.backend.run_node(node, [x])[0].max() == 1 / 4


def test_devices():
    assert oarlock.backend.supports_device("CPU")
    assert not oarlock.backend.supports_device("CUDA")
    with pytest.raises(oarlock.DeviceError, match="CUDA"):
        oarlock.backend.prepare(MLP, "CUDA")
