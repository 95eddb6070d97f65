"""Runs one operator in every way that the compiler can meet it, against an oracle."""

import numpy as np
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import oarlock

NEWEST = 29


class Node:
    """An operator with its inputs, which are arrays, or None where one is left out."""

    def __init__(self, op_type, *inputs, outputs=1, opset=NEWEST, domain="", **attributes):
        names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
        self.arrays = {n: np.asarray(x) for n, x in zip(names, inputs, strict=True) if n}
        results = [f"y{i}" for i in range(outputs)]
        self.node = helper.make_node(op_type, names, results, domain=domain, **attributes)
        self.opsets = {"": 21, domain: opset}

    def model(self, form="fixed"):
        """Gives the model and its feeds.

        The inputs have "fixed" or "symbolic" sizes, or all but the first are "constant", or all are
        "initializers".
        """
        fed = list(self.arrays)[: {"constant": 1, "initializers": 0}.get(form)]
        inputs, initializers = [], []
        for name, array in self.arrays.items():
            if name not in fed:
                initializers.append(numpy_helper.from_array(array, name))
                continue
            shape = [f"{name}_{i}" for i in range(array.ndim)]
            element = helper.np_dtype_to_tensor_dtype(array.dtype)
            shape = shape if form == "symbolic" else array.shape
            inputs.append(helper.make_tensor_value_info(name, element, shape))
        outputs = [helper.make_empty_tensor_value_info(name) for name in self.node.output if name]
        graph = helper.make_graph([self.node], "test", inputs, outputs, initializers)
        opsets = [helper.make_opsetid(*entry) for entry in self.opsets.items()]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        return model, {name: self.arrays[name] for name in fed}

    def run(self, form="fixed", optimize=True):
        model, feeds = self.model(form)
        session = oarlock.Session(model.SerializeToString(), optimize=optimize)
        return list(session.run(feeds).values())

    def gives(self, *expected, rtol=0):
        for form in ("fixed", "symbolic", "constant"):
            for optimize in (True, False):
                for got, wanted in zip(self.run(form, optimize), expected, strict=True):
                    _compare(got, np.asarray(wanted), rtol, f"{form}, {optimize=}")

    def matches_reference(self, rtol=0):
        model, feeds = self.model()
        with np.errstate(all="ignore"):
            self.gives(*ReferenceEvaluator(model).run(None, feeds), rtol=rtol)

    def matches_onnxruntime(self, rtol=0, form="fixed"):
        """ONNX Runtime cannot be fed 4-bit types: give it those in the form "initializers"."""
        model, feeds = self.model(form)
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        self.gives(*session.run(None, feeds), rtol=rtol)

    def fails(self, message, error=(oarlock.ModelError, oarlock.InputError)):
        for form in ("fixed", "symbolic", "constant"):
            with pytest.raises(error, match=message):
                self.run(form)


def _compare(got, wanted, rtol, where):
    assert got.shape == wanted.shape, where
    if wanted.dtype.kind in "OU":
        assert got.tolist() == wanted.tolist(), where
        return
    assert got.dtype == wanted.dtype, where
    if wanted.dtype.kind in "iub":
        np.testing.assert_array_equal(got, wanted, where)
        return
    got, wanted = got.astype(np.float64), wanted.astype(np.float64)
    scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
    np.testing.assert_allclose(got, wanted, rtol=0, atol=rtol * scale, err_msg=where)


def integers(low, high, shape, dtype=np.int64, seed=0):
    """Uniform in [low, high), as any type."""
    return np.random.default_rng(seed).integers(low, high, shape).astype(dtype)


def normal(*shape, dtype=np.float32, seed=0):
    return np.asarray(np.random.default_rng(seed).standard_normal(shape)).astype(dtype)


def strings(values):
    return np.array(values, dtype=object)
