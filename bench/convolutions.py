"""A sweep of convolution shapes against the peers, to show the cliffs that whole models hide."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from math import prod

import numpy as np
from onnx import helper

from bench import peers
from bench.graphs import Workload, assemble
from bench.products import measure
from bench.report import Case, Table

TABLE = Table(
    "Convolutions. Each block runs four times over, so that no engine's change of layout shows.",
    {"threads": ("threads", "d"), **peers.COLUMNS},
)
REPEATS = 4


@dataclass(frozen=True)
class Layer:
    """With a bias and a ReLU. Its padding keeps the size, but for the stride."""

    outputs: int
    kernel: int
    stride: int = 1
    groups: int = 1
    dilation: int = 1
    transposed: bool = False


def _depthwise(channels: int, kernel: int, stride: int = 1, dilation: int = 1) -> Layer:
    return Layer(channels, kernel, stride, channels, dilation)


# The shape of the input, and a block of layers.
BLOCKS: dict[str, tuple[Sequence[int], Sequence[Layer]]] = {
    "stem-3x3": ((1, 3, 225, 225), [Layer(32, 3, 2)]),
    "stem-7x7": ((1, 3, 224, 224), [Layer(64, 7, 2)]),
    "patches-4x4": ((1, 3, 224, 224), [Layer(96, 4, 4)]),
    "1x1-shallow": ((1, 16, 75, 75), [Layer(96, 1), Layer(16, 1)]),
    "1x1-odd": ((3, 58, 19, 23), [Layer(116, 1), Layer(58, 1)]),
    "1x1-deep": ((1, 512, 7, 7), [Layer(2048, 1), Layer(512, 1)]),
    "1x1-strided": ((1, 256, 56, 56), [Layer(512, 1, 2)]),
    "3x3-narrow": ((1, 16, 130, 130), [Layer(16, 3)]),
    "3x3-odd": ((2, 72, 37, 29), [Layer(72, 3)]),
    "3x3-deep": ((1, 512, 7, 7), [Layer(512, 3)]),
    "3x3-batch": ((8, 256, 7, 7), [Layer(256, 3)]),
    "3x3-strided": ((1, 64, 57, 57), [Layer(128, 3, 2)]),
    "3x3-dilated": ((1, 128, 33, 33), [Layer(128, 3, dilation=2)]),
    "5x5": ((1, 48, 35, 35), [Layer(48, 5)]),
    "few-outputs": ((1, 32, 96, 96), [Layer(3, 7), Layer(32, 1)]),
    "groups-of-4": ((1, 128, 56, 56), [Layer(128, 3, groups=32)]),
    "groups-of-8": ((1, 208, 14, 14), [Layer(208, 3, groups=26)]),
    "groups-of-16": ((1, 288, 15, 15), [Layer(288, 3, groups=18)]),
    "groups-of-24": ((1, 216, 28, 28), [Layer(216, 3, groups=9)]),
    "groups-of-32": ((1, 1024, 7, 7), [Layer(1024, 3, groups=32)]),
    "depthwise-3x3": ((1, 144, 56, 56), [_depthwise(144, 3)]),
    "depthwise-7x7": ((1, 384, 14, 14), [_depthwise(384, 7)]),
    "depthwise-13x13": ((1, 128, 28, 28), [_depthwise(128, 13)]),
    "depthwise-strided": ((1, 96, 113, 113), [_depthwise(96, 5, 2)]),
    "depthwise-dilated": ((1, 480, 33, 33), [_depthwise(480, 3, dilation=2)]),
    "inverted-large": ((1, 24, 75, 75), [Layer(144, 1), _depthwise(144, 3), Layer(24, 1)]),
    "inverted-small": ((1, 160, 7, 7), [Layer(960, 1), _depthwise(960, 5), Layer(160, 1)]),
    "transposed-2x2": ((1, 64, 14, 14), [Layer(64, 2, 2, transposed=True), Layer(64, 1, 2)]),
    "transposed-4x4": ((1, 64, 28, 28), [Layer(32, 4, 2, transposed=True), Layer(64, 1, 2)]),
    "line-7": ((1, 64, 4001), [Layer(64, 7, dilation=3)]),
    "line-depthwise-31": ((1, 256, 301), [_depthwise(256, 31)]),
}


def build(shape: Sequence[int], block: Sequence[Layer]) -> Workload:
    """A chain of the block if it keeps the shape, and otherwise copies of it side by side."""
    rng, rank = np.random.default_rng(1), len(shape) - 2
    strides = (prod(x.stride for x in block if x.transposed == way) for way in (False, True))
    is_chain = block[-1].outputs == shape[1] and len(set(strides)) == 1
    nodes, weights, ends = [], {}, []
    value = "x"
    for repeat in range(REPEATS):
        value, channels = value if is_chain else "x", shape[1]
        for index, layer in enumerate(block):
            name, window = f"{repeat}.{index}", [layer.kernel] * rank
            sides = (layer.outputs, channels // layer.groups)
            size = (*(sides[::-1] if layer.transposed else sides), *window)
            weights[f"w{name}"] = rng.normal(0, (2 / (sides[1] * prod(window))) ** 0.5, size)
            weights[f"b{name}"] = rng.normal(0, 0.1, layer.outputs)
            convolution = helper.make_node(
                "ConvTranspose" if layer.transposed else "Conv",
                [value, f"w{name}", f"b{name}"],
                [f"sum{name}"],
                strides=[layer.stride] * rank,
                dilations=[layer.dilation] * rank,
                pads=[(layer.kernel - 1) * layer.dilation // 2] * (2 * rank),
                group=layer.groups,
            )
            value, channels = f"layer{name}", layer.outputs
            nodes += [convolution, helper.make_node("Relu", [f"sum{name}"], [value])]
        if not is_chain or repeat == REPEATS - 1:
            ends.append(f"mean{repeat}")
            nodes.append(helper.make_node("GlobalAveragePool", [value], [ends[-1]]))
    return assemble(
        [*nodes, helper.make_node("Sum", ends, ["y"])],
        {"x": rng.standard_normal(shape, np.float32)},
        {name: weight.astype(np.float32) for name, weight in weights.items()},
    )


CASES = [
    Case(f"conv/{name}", TABLE, partial(measure, partial(build, shape, block)))
    for name, (shape, block) in BLOCKS.items()
]
