"""The test cases of the installed onnx package, and how their results are judged."""

import os
import pickle
import tomllib
import warnings
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import oarlock
from tools.paths import cache_dir

KNOWN_FAILURES_FILE = Path(__file__).parents[1] / "onnx_known_failures.toml"


@dataclass(frozen=True)
class Case:
    name: str
    model: bytes
    data_sets: list  # Of (inputs, expected outputs), each a list in the graph's order
    rtol: float
    atol: float


@dataclass(frozen=True)
class KnownFailure:
    reason: str
    refused: bool  # Otherwise the case runs, and its expected values cannot be matched.
    only_plain: bool
    is_random: bool


@cache
def known_failures():
    groups = tomllib.loads(KNOWN_FAILURES_FILE.read_text())
    return {
        name: KnownFailure(
            group["reason"],
            kind == "refused",
            group.get("only_plain", False),
            group.get("random", False),
        )
        for kind in ("refused", "differs")
        for group in groups.get(kind, [])
        for name in group["cases"]
    }


def to_feed(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    if isinstance(value, list | tuple):
        return [to_feed(item) for item in value]
    return None if value is None else np.asarray(value)


def _generate_node_cases():
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        tests = load_model_tests(kind="node")
    for test in tests:
        data_sets = [(to_feed(inputs), to_feed(outputs)) for inputs, outputs in test.data_sets]
        yield test.name, (test.model.SerializeToString(), data_sets, test.rtol, test.atol)


@cache
def _pickled_node_cases():
    """Generating them takes many seconds. Each is pickled apart, so that listing them is quick."""
    path = cache_dir() / "onnx-tests" / f"node-onnx{onnx.__version__}-numpy{np.__version__}.pickle"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        cases = {name: pickle.dumps(fields) for name, fields in _generate_node_cases()}
        unfinished = path.with_suffix(f".{os.getpid()}")
        unfinished.write_bytes(pickle.dumps(cases))
        unfinished.replace(path)
    return pickle.loads(path.read_bytes())


def node_case_names():
    return sorted(_pickled_node_cases())


def node_case(name):
    return Case(name, *pickle.loads(_pickled_node_cases()[name]))


def assert_matches(actual, expected, rtol, atol):
    """As ONNX's own runner, which allows bfloat16 two units in the last place."""
    __tracebackhide__ = True
    if expected is None:
        assert actual is None
    elif isinstance(expected, list):
        assert isinstance(actual, list)
        assert len(actual) == len(expected)
        for pair in zip(actual, expected, strict=True):
            assert_matches(*pair, rtol, atol)
    else:
        assert isinstance(actual, np.ndarray)
        assert actual.shape == expected.shape
        if expected.dtype.kind in "OUS":
            assert actual.dtype == object
            texts = [text.decode() if isinstance(text, bytes) else text for text in expected.flat]
            assert list(actual.flat) == texts
            return
        assert actual.dtype == expected.dtype
        if "float" not in expected.dtype.name:
            np.testing.assert_array_equal(actual, expected)
            return
        if expected.dtype.name == "bfloat16":
            rtol = max(rtol, 2**-6)
        if expected.dtype.type.__module__ == "ml_dtypes":
            actual, expected = actual.astype(np.float32), expected.astype(np.float32)
        np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol)


def _run_and_compare(case, optimize):
    session = oarlock.Session(case.model, optimize=optimize)
    for inputs, expected in case.data_sets:
        feeds = dict(zip([value.name for value in session.inputs], inputs, strict=True))
        results = session.run(feeds)
        actual = [results[value.name] for value in session.outputs]
        assert_matches(actual, expected, case.rtol, case.atol)


def check_case(case, optimize):
    """Passes, or fails in exactly the way that the list of known failures says."""
    known = known_failures().get(case.name)
    if not known or (optimize and known.only_plain):
        _run_and_compare(case, optimize)
        return
    allowed = (oarlock.ModelError, oarlock.InputError) if known.refused else AssertionError
    try:
        _run_and_compare(case, optimize)
    except allowed:
        pytest.xfail(known.reason)
    if known.is_random:
        pytest.xfail(known.reason)
    pytest.fail(f"{case.name} passes now: take it out of {KNOWN_FAILURES_FILE.name}")


def structured_case():
    """What no node test has: functions, a sparse initializer and a fusable chain of layers."""
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21, "local": 1]>
        net (float[n, 2, 4, 4] x, bool c) => (float[n, 2] y) {
            image = Conv<pads = [1, 1, 1, 1]>(x, w)
            active = local.Outer<slope = 0.5>(image, c)
            pooled = GlobalAveragePool(active)
            flat = Flatten(pooled)
            y = Gemm(flat, sparse)
        }
        <domain: "local", opset_import: ["": 21, "local": 1]>
        Outer<slope>(a, c) => (b) {
            b = If(c) <then_branch = t() => (float[] r) { r = local.Inner<s: float = @slope>(a) },
                       else_branch = e() => (float[] r) { r = local.Inner(a) }>
        }
        <domain: "local", opset_import: ["": 21]>
        Inner<s: float = 2.0>(a) => (b) { b = LeakyRelu<alpha: float = @s>(a) }""")
    model.graph.initializer.append(numpy_helper.from_array(np.ones((2, 2, 3, 3), np.float32), "w"))
    values = numpy_helper.from_array(np.ones(2, np.float32), "sparse")
    indices = numpy_helper.from_array(np.array([0, 3]))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [2, 2]))
    inputs = [np.ones((1, 2, 4, 4), np.float32), np.array(True)]
    return Case("structured", model.SerializeToString(), [(inputs, None)], 0, 0)
