"""The parts of the benchmarks that decide whether a figure means anything."""

import numpy as np
import pytest

from bench import graphs
from bench.flops import count_flops
from bench.paired import Timings
from tools.accuracy import Mismatch, check_outputs
from tools.zoo.catalogue import select

EXPECTED = {"y": np.array([100, 0], np.float32), "n": np.array([1_000_000])}


def test_the_tolerance_is_relative_to_the_largest_value():
    check_outputs(EXPECTED | {"y": np.array([100, 0.009], np.float32)}, EXPECTED)


@pytest.mark.parametrize(
    "wrong",
    [
        {"y": np.array([100, 0.011], np.float32)},
        {"y": np.array([100, np.nan], np.float32)},
        {"y": np.array([[100, 0]], np.float32)},
        {"y": np.array([100, 0], np.float64)},
        {"n": np.array([1_000_001])},
        {"extra": np.zeros(1)},
    ],
)
def test_a_wrong_output_is_caught(wrong):
    with pytest.raises(Mismatch, match=f"'{next(iter(wrong))}'"):
        check_outputs(EXPECTED | wrong, EXPECTED)


def test_the_speedup_pairs_rounds():
    timings = Timings({"ours": [1, 10, 4], "theirs": [2, 20, 1]})
    assert timings.speedup("ours", over="theirs") == 2


def test_flops_count_only_the_products():
    work = graphs.branches(count=2, depth=3, rows=5, width=7)
    assert count_flops(work.model, work.feeds) == 2 * 3 * (2 * 5 * 7 * 7)


def test_a_name_selects_whole_parts():
    names = ["net/1x1", "net/1x16", "net-fused/1x1", "network/1x1"]
    assert select(names, []) == names
    assert select(names, ["net"]) == names[:3]
    assert select(names, ["net/1x1"]) == ["net/1x1"]
    with pytest.raises(ValueError, match="nothing is called 'ne'"):
        select(names, ["net", "ne"])
