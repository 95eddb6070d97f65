"""Batch inference on a Ray cluster. It needs the extra: `pip install 'oarlock[ray]'`.

model = oarlock.ray.share("model.onnx")
dataset.map_batches(oarlock.ray.Predictor, fn_constructor_args=[model], batch_size=64, num_cpus=4)
"""

from oarlock._ray import Predictor, SharedModel, share

__all__ = ["Predictor", "SharedModel", "share"]
