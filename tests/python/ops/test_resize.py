"""Resize and Upsample, beyond what the node tests cover."""

import numpy as np
import pytest

import oarlock
from single_node import Node, integers, normal, strings

TRANSFORMS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
]


def floats(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize(("antialias", "exclude"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_interpolation(transform, mode, antialias, exclude):
    options = {"mode": mode, "antialias": antialias, "exclude_outside": exclude}
    options["coordinate_transformation_mode"] = transform
    x = normal(2, 3, 19, 21)
    Node("Resize", x, None, floats(1, 1, 0.3, 1.7), **options).matches_reference(1e-5)
    Node("Resize", x, None, None, [40, 1], axes=[-2, 3], **options).matches_reference(1e-5)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
def test_nearest_breaks_ties_as_onnxruntime_does(transform, rounding):
    options = {"coordinate_transformation_mode": transform, "nearest_mode": rounding, "opset": 19}
    x = normal(1, 2, 10, 30)
    Node("Resize", x, None, floats(1, 1, 0.7, 1.2), **options).matches_onnxruntime()
    Node("Resize", x, None, None, [1, 2, 24, 14], **options).matches_onnxruntime()


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
def test_aspect_ratio(policy):
    options = {"mode": "linear", "axes": [1, 2], "keep_aspect_ratio_policy": policy, "antialias": 1}
    Node("Resize", normal(2, 23, 37, 3), None, None, [9, 11], **options).matches_reference(1e-5)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_crop(mode):
    options = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 7.0}
    region = floats(0, -0.21, 0.33, 1, 0.93, 1.31)
    for sizes in ([2, 9, 6], [2, 1, 8]):
        node = Node("Resize", normal(2, 9, 8), region, None, sizes, mode=mode, **options)
        node.matches_reference(1e-5)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_early_opsets(mode):
    x = normal(1, 2, 7, 9)
    Node("Resize", x, floats(1, 1, 0.6, 2.5), mode=mode, opset=10).matches_onnxruntime(1e-6)
    Node("Upsample", x, floats(1, 1, 1.5, 3), mode=mode, opset=9).matches_onnxruntime(1e-6)
    Node("Upsample", x, scales=[1.0, 1.0, 2.0, 1.5], mode=mode, opset=7).matches_onnxruntime(1e-6)


def test_other_types():
    scales = floats(2, 1.5)
    for dtype in (np.uint8, np.int32):
        x = integers(0, 256, (5, 4), dtype)
        Node("Resize", x, None, floats(2, 2), mode="cubic").matches_reference()
    Node("Resize", normal(5, 4, dtype=float), None, scales, mode="linear").matches_reference(1e-14)
    Node("Resize", normal(5, 4, dtype="f2"), None, scales, mode="linear").matches_reference(1e-3)
    Node("Resize", strings(["a", "b"]), None, floats(2)).gives(strings(["a", "a", "b", "b"]))


def test_an_infinity_stays_where_it_has_weight():
    options = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
    node = Node("Resize", floats(1, np.inf, 3), None, None, [5], **options)
    node.gives(floats(1, np.inf, np.inf, np.inf, 3))


def test_empty_and_invalid():
    Node("Resize", normal(0, 3), None, floats(1, 2), mode="linear").gives(normal(0, 6))
    Node("Resize", normal(2, 3), None, None, [2, 0], mode="linear").gives(normal(2, 0))
    Node("Resize", normal(0), None, None, [2], mode="linear").fails("empty axis")
    Node("Resize", normal(3), None, None, [-2]).fails("negative")
    Node("Resize", normal(3), None, floats(np.nan)).fails("scale|negative")
    Node("Resize", normal(3), None, floats(1, 2)).fails("scales must have shape|reshape")


@pytest.mark.parametrize("mode", ["nearest", "cubic"])
def test_constant_scales_serve_every_size_without_deferring(mode):
    def node(*shape):
        return Node("Resize", normal(*shape), None, floats(1, 1, 0.3, 2), mode=mode)

    model, _ = node(1, 1, 4, 4).model("constant")
    for i, dim in enumerate(model.graph.input[0].type.tensor_type.shape.dim):
        dim.dim_param = f"size{i}"
    program = oarlock.compile(model.SerializeToString())
    assert "deferred" not in program.text()
    session = oarlock.Session(program)
    for shape in ((2, 3, 11, 5), (1, 20, 47, 33)):
        (actual,) = session.run({"x0": normal(*shape)}).values()
        np.testing.assert_allclose(actual, node(*shape).run()[0], atol=1e-5)
