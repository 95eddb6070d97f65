"""The feeds that ONNX Runtime takes and Oarlock's own sessions do not."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from oarlock.ort._types import NodeArg
from oarlock.ort._values import OrtValue


def convert(feeds: Mapping[str, Any], inputs: Mapping[str, NodeArg]) -> dict[str, Any]:
    """What is not recognised is left for the session to refuse."""
    return {
        name: _convert(feed, inputs[name]) if name in inputs else feed
        for name, feed in feeds.items()
    }


def check_mapping(feeds: object) -> None:
    if not isinstance(feeds, Mapping):
        raise TypeError(
            f"input_feed must be a dict from input names to arrays, not {type(feeds).__name__}: "
            "call run(output_names, input_feed)"
        )


def check_complete(feeds: Mapping[str, Any], inputs: list[NodeArg]) -> None:
    required = (each.name for each in inputs if not each.type.startswith("optional"))
    if missing := [name for name in required if name not in feeds]:
        raise ValueError(f"the inputs {missing} are missing from the feed, which has {list(feeds)}")


def _convert(feed: Any, declared: NodeArg) -> Any:
    if isinstance(feed, OrtValue):
        feed = feed._feed()
    if declared._is_sequence:
        if isinstance(feed, list | tuple):
            return [item._feed() if isinstance(item, OrtValue) else item for item in feed]
        return feed
    if type(feed) in (list, tuple, bool, int, float, str):
        feed = _to_array(feed, declared)
    # ONNX Runtime does not check the rank of a scalar, and programs have come to feed it as [1].
    if declared._shape == () and isinstance(feed, np.ndarray) and feed.ndim and feed.size == 1:
        return feed.reshape(())
    return feed


def _to_array(feed: object, declared: NodeArg) -> Any:
    is_text = declared._dtype is not None and declared._dtype.hasobject
    try:
        return np.array(feed, str if is_text else declared._dtype)
    except (TypeError, ValueError, OverflowError) as error:
        message = f"input {declared.name!r}: cannot make {declared.type} of the feed: {error}"
        raise RuntimeError(message) from None
