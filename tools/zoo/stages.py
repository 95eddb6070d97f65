"""Checks for models that magnify rounding errors."""

from collections.abc import Callable

import onnx

from tools.accuracy import Arrays, ExactOracle, Oracle, check_outputs
from tools.zoo.catalogue import Model
from tools.zoo.feeds import Feeds


def oracle_for(model: Model) -> Oracle | ExactOracle:
    return ExactOracle(model.path) if model.needs_exact_oracle else Oracle(model.path)


def check_in_stages(model: Model, feeds: Feeds, run: Callable[[bytes, Feeds], Arrays]) -> None:
    """Has `run` compute every node, but carry on from the oracle's copy of each unstable value.

    Its own copies become outputs, and are checked along with the model's.
    """
    proto = onnx.load(model.path)
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in model.unstable)
    expected = Oracle(proto.SerializeToString()).run(feeds)

    given = {f"{name}/given": expected[name] for name in model.unstable}
    for name, value in given.items():
        element = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
        proto.graph.input.append(onnx.helper.make_tensor_value_info(name, element, value.shape))
    for node in proto.graph.node:
        node.input[:] = [f"{name}/given" if name in model.unstable else name for name in node.input]
    check_outputs(run(proto.SerializeToString(), feeds | given), expected)
