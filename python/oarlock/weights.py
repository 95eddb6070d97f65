"""Weights kept apart from a model: sharded caches in TVM's format, and safetensors files.

oarlock.weights.save({"w": w}, "weights/")
session = oarlock.Session("model.oar", weights="weights/")
"""

from oarlock._weights import Cache, load, save

__all__ = ["Cache", "load", "save"]
