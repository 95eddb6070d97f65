"""The model tests of the installed onnx package that need no download."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import DATA_DIR, load_model_tests
from onnx.backend.test.runner import Runner

from onnx_cases import Case, check_case, known_failures, node_case_names

DATA = Path(DATA_DIR)
# Which of these there are depends on the version of onnx. The "real" ones stand for light CNNs.
KINDS = ("simple", "pytorch-converted", "pytorch-operator", "real")
TESTS = {
    test.name: test
    for kind in KINDS
    if (DATA / kind).is_dir()
    for test in load_model_tests(kind=kind)
    if test.model_dir or "/light/" in test.url
}


def read_value(path, declaration):
    if declaration.type.HasField("sequence_type"):
        return numpy_helper.to_list(onnx.SequenceProto.FromString(path.read_bytes()))
    return numpy_helper.to_array(onnx.load_tensor(path))


def read_values(folder, prefix, declarations):
    return [read_value(folder / f"{prefix}_{i}.pb", each) for i, each in enumerate(declarations)]


def load_case(test):
    path = (
        Path(test.model_dir, "model.onnx")
        if test.model_dir
        else DATA / "light" / Path(test.url).name
    )
    graph = onnx.load(path).graph
    defaults = {weight.name for weight in graph.initializer}
    inputs = [each for each in graph.input if each.name not in defaults]
    if test.model_dir:
        data_sets = [
            (read_values(folder, "input", inputs), read_values(folder, "output", graph.output))
            for folder in path.parent.glob("test_data_set_*")
        ]
    else:
        feeds = [np.asarray(Runner.generate_dummy_data(each)) for each in inputs]
        data_sets = [(feeds, read_values(path.parent, f"{path.stem}_output", graph.output))]
    assert data_sets
    return Case(test.name, path.read_bytes(), data_sets, test.rtol, test.atol)


@pytest.mark.parametrize("optimize", [True, False], ids=["optimized", "plain"])
@pytest.mark.parametrize("name", sorted(TESTS))
def test_case(name, optimize):
    check_case(load_case(TESTS[name]), optimize)


def test_every_known_failure_is_a_case():
    assert set(known_failures()) - set(TESTS) - set(node_case_names()) == set()
