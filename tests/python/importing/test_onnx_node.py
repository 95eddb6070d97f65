"""Every node test of the installed onnx package. Pick some with `-k "resize and plain"`."""

import pytest

from onnx_cases import check_case, known_failures, node_case, node_case_names


@pytest.mark.parametrize("optimize", [True, False], ids=["optimized", "plain"])
@pytest.mark.parametrize("name", node_case_names())
def test_case(name, optimize):
    check_case(node_case(name), optimize)


def test_at_least_97_percent_are_held_to_pass():
    names = set(node_case_names())
    assert len(names - set(known_failures())) >= 0.97 * len(names)
