"""The `onnx.backend` API. It needs the onnx package."""

from oarlock._backend import is_compatible, prepare, run_model, run_node, supports_device

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]
