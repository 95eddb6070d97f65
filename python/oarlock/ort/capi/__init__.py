"""The inner modules of ONNX Runtime that other libraries import."""

from oarlock.ort.capi import onnxruntime_pybind11_state as onnxruntime_pybind11_state

_pybind_state = onnxruntime_inference_collection = onnxruntime_pybind11_state
