"""The real models, which `make zoo` provides."""

import numpy as np
import pytest

from tools.zoo.catalogue import MODELS


def path(name):
    if not MODELS[name].path.exists():
        pytest.fail(f"{name} is not in the zoo; run `make zoo ARGS={name}`", pytrace=False)
    return MODELS[name].path


def next_step(fed, outputs):
    chosen = outputs["logits"][:, -1:].argmax(axis=-1)
    step = fed | {"input_ids": chosen}
    for name, value in outputs.items():
        if name.startswith("present."):
            step[name.replace("present", "past_key_values")] = value
    if "attention_mask" in fed:
        step["attention_mask"] = np.hstack([fed["attention_mask"], np.ones_like(chosen)])
        step["position_ids"] = fed["position_ids"][:, -1:] + 1
    return step
