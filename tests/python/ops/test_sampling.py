"""Operators that read an image at computed places, beyond what the node tests cover."""

import numpy as np
import pytest

from single_node import Node, integers, normal


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align", [0, 1])
def test_grid_sample(mode, padding, align):
    options = {"mode": mode, "padding_mode": padding, "align_corners": align}
    for sizes in ((7,), (4, 5), (2, 3, 2)):
        grid = 1.5 * normal(2, *[2] * len(sizes), len(sizes), seed=1)
        Node("GridSample", normal(2, 2, *sizes), grid, **options).matches_reference(1e-5)


def test_grid_sample_of_many_channels():
    node = Node("GridSample", normal(2, 37, 20, 30), normal(2, 25, 26, 2, seed=1), opset=20)
    node.matches_onnxruntime(1e-5)


@pytest.mark.parametrize(
    ("padding", "expected"), [("zeros", [0, 0, 0, 0]), ("border", [0, 3, 1, 3])]
)
def test_grid_sample_far_outside(padding, expected):
    x = np.array([[[1, 2, 3]]], np.float32)
    grid = np.array([np.nan, np.inf, -np.inf, 1e30], np.float32).reshape(1, 4, 1)
    Node("GridSample", x, grid, padding_mode=padding).gives(np.array([[expected]], np.float32))
    assert np.isfinite(Node("GridSample", x, grid, padding_mode="reflection").run()[0]).all()


@pytest.mark.parametrize("align", [0, 1])
def test_affine_grid(align):
    node = Node("AffineGrid", normal(2, 3, 4), [2, 1, 3, 4, 5], align_corners=align)
    node.matches_reference(1e-6)


def boxes(count):
    corners = 14 * normal(count, 2, seed=1) + 10
    return np.hstack([corners, corners + np.abs(25 * normal(count, 2, seed=2))])


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize("opset", [10, 16])
def test_roi_align(mode, ratio, opset):
    options = {"output_height": 3, "output_width": 2, "spatial_scale": 0.5, "sampling_ratio": ratio}
    inputs = normal(2, 19, 12, 15), boxes(40), integers(0, 2, 40)
    Node("RoiAlign", *inputs, mode=mode, opset=opset, **options).matches_onnxruntime(1e-5)


def test_bad_boxes():
    x = np.ones((1, 1, 4, 4), np.float32)
    Node("RoiAlign", x, boxes(1), [1]).fails("batch index (is )?1")
    Node("RoiAlign", x[:, :0], boxes(1), [1]).fails("batch index is 1")
    Node("RoiAlign", x[:, :0], boxes(1), [0]).gives(normal(1, 0, 1, 1))
    Node("RoiAlign", x, np.full((1, 4), np.nan, np.float32), [0]).fails("not finite")
    Node("RoiAlign", x, boxes(0), np.zeros(0, int)).gives(normal(0, 1, 1, 1))
    (vast,) = Node("RoiAlign", x, np.array([[0, 0, 1e18, 1e18]], np.float32), [0]).run()
    assert 0 <= vast.item() < 1e-30


@pytest.mark.parametrize("sizes", [(0, 2**44), (2**44, 0)])
def test_a_vast_box_in_an_empty_image(sizes):
    x, zero = np.zeros((1, 1, *sizes), np.float32), np.zeros((1, 1, 1, 1), np.float32)
    Node("RoiAlign", x, np.float32([[0, 0, 1e13, 1e13]]), [0]).gives(zero)
    Node("MaxRoiPool", x, np.float32([[0, 0, 0, 1e13, 1e13]]), pooled_shape=[1, 1]).gives(zero)


def test_max_roi_pool():
    rois = np.hstack([integers(0, 2, (30, 1), np.float32), boxes(30)])
    node = Node(
        "MaxRoiPool", normal(2, 5, 12, 15), rois, pooled_shape=[3, 4], spatial_scale=0.5, opset=21
    )
    node.matches_onnxruntime()


def test_deform_conv_with_both_kinds_of_group():
    options = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 0, 1]}
    x, weights, bias = normal(2, 6, 5, 4), normal(4, 3, 3, 2, seed=1), normal(4, seed=2)
    offsets, mask = normal(2, 36, 2, 3, seed=3), normal(2, 18, 2, 3, seed=4)
    node = Node("DeformConv", x, weights, offsets, bias, mask, group=2, offset_group=3, **options)
    node.matches_reference(1e-5)
