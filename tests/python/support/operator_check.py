"""Holds one operator against an oracle, in each of the forms that a file may give it."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

import oarlock
from models import build
from onnx_cases import assert_matches

NEWEST = 29
TOLERANCES = {"float16": 2e-3, "bfloat16": 2e-2, "float64": 1e-7}


def ints(*values):
    return np.array(values, np.int64)


def by_ort(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options).run(None, feeds)


def by_reference(model, feeds):
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(onnx.load_from_string(model)).run(None, feeds)


def _with_symbolic_sizes(model, names):
    proto = onnx.load_from_string(model)
    for value in proto.graph.input:
        if value.name in names:
            for axis, dim in enumerate(value.type.tensor_type.shape.dim):
                dim.dim_param = f"{value.name}_{axis}"
    return proto.SerializeToString()


def _forms(op_type, inputs, opset, outputs, attributes):
    """(model, feeds): with fixed sizes; then symbolic, with the later inputs fed or constant."""
    names = ["" if value is None else f"x{i}" for i, value in enumerate(inputs)]
    feeds = {name: np.asarray(value) for name, value in zip(names, inputs, strict=True) if name}
    results = [f"y{i}" for i in range(outputs)]
    nodes = [helper.make_node(op_type, names, results, name="subject", **attributes)]
    fixed = build(nodes, feeds, results, opset=opset)
    yield fixed, feeds
    symbolic = {name for name, value in feeds.items() if name == "x0" or value.dtype != np.int64}
    yield _with_symbolic_sizes(fixed, symbolic), feeds
    if len(feeds) > 1:
        weights = dict(feeds)
        first = {"x0": weights.pop("x0")}
        model = build(nodes, first, results, opset=opset, weights=weights)
        yield model, first
        yield _with_symbolic_sizes(model, first), first


def check(op_type, *inputs, opset=21, outputs=1, oracle=by_ort, expected=None, **attributes):
    """An omitted input is None. `expected`, the one result or a list, replaces the oracle."""
    __tracebackhide__ = True
    forms = list(_forms(op_type, inputs, opset, outputs, attributes))
    if expected is None:
        expected = oracle(*forms[0])
    expected = [np.asarray(e) for e in (expected if isinstance(expected, list) else [expected])]
    tolerance = TOLERANCES.get(expected[0].dtype.name, 1e-5)
    for model, feeds in forms:
        for optimize in (False, True):
            actual = list(oarlock.Session(model, optimize=optimize).run(feeds).values())
            assert_matches(actual, expected, rtol=tolerance, atol=tolerance)


def check_refused(op_type, *inputs, match, opset=21, outputs=1, **attributes):
    """Whether while compiling or while running, the error names the node."""
    for model, feeds in _forms(op_type, inputs, opset, outputs, attributes):
        for optimize in (False, True):
            with pytest.raises((oarlock.ModelError, oarlock.InputError), match=match) as caught:
                oarlock.Session(model, optimize=optimize).run(feeds)
            assert "subject" in str(caught.value)
