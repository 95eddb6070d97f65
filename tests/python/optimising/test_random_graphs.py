"""Optimisation changes no answer, and fuses exactly what it should.

A failure names its seed. `random_graph(seed).model()` gives that model again.
"""

import re

import numpy as np
import pytest

import oarlock
from comparing import difference, noting
from oarlock import _core
from operator_check import by_ort, by_reference
from random_graphs.generate import PATTERNS, random_graph, single_pattern

BATCH = 25
QUICK_BATCHES = 24
ALL_BATCHES = 160


def check_against_oracles(model, feeds, actual):
    """Each oracle has faults of its own, above all on empty tensors, so either may agree."""
    has_empty = any(array.size == 0 for array in [*feeds.values(), *actual])
    differences = []
    for oracle in (by_reference, by_ort) if has_empty else (by_ort, by_reference):
        try:
            expected = oracle(model, feeds)
        except Exception:
            continue
        differences.append(difference(actual, expected))
        if differences[-1] is None:
            return True
    assert not differences, differences
    return False


def check(graph, isas):
    """Gives the number of runs that an outside oracle confirmed."""
    model = graph.model()
    plain = oarlock.Session(model, device="reference", optimize=False)
    expected = [list(plain.run(feeds).values()) for feeds in graph.feeds]
    for isa in isas:
        program = oarlock.compile(model, device=f"cpu/{isa}")
        for threads in (1, 2):
            session = oarlock.Session(program, device=f"cpu/{isa}", threads=threads)
            # The first sizes come twice, to meet what the others left behind.
            for run in [*range(len(expected)), 0]:
                with noting(f"{isa}, {threads} threads, run {run}"):
                    problem = difference(session.run(graph.feeds[run]).values(), expected[run])
                    assert problem is None
    return sum(
        check_against_oracles(model, feeds, outputs)
        for feeds, outputs in zip(graph.feeds, expected, strict=True)
    )


@pytest.mark.parametrize(
    "batch",
    [
        pytest.param(batch, marks=[pytest.mark.slow] if batch >= QUICK_BATCHES else [])
        for batch in range(ALL_BATCHES)
    ],
)
def test_random_graphs_give_the_same_answers_everywhere(batch):
    runs = confirmed = 0
    for seed in range(batch * BATCH, (batch + 1) * BATCH):
        with noting(f"seed {seed}"):
            graph = random_graph(seed)
            confirmed += check(graph, _core.available_isas())
            runs += len(graph.feeds)
    assert confirmed >= 0.85 * runs


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float16, 3e-2), (np.float64, 1e-10)])
@pytest.mark.parametrize("count", [80, pytest.param(800, marks=pytest.mark.slow)])
def test_optimisation_holds_for_other_float_types(dtype, tolerance, count):
    """Without it half precision rounds at every step, which sets that tolerance."""
    for seed in range(count):
        with noting(f"seed {seed}"):
            graph = random_graph(seed, dtype)
            plain = oarlock.Session(graph.model(), device="reference", optimize=False)
            optimized = oarlock.Session(graph.model())
            for feeds in graph.feeds:
                outputs = [session.run(feeds).values() for session in (optimized, plain)]
                assert difference(*outputs, tolerance) is None


def _has(pattern):
    return lambda main: re.search(pattern, main) is not None


IS_FUSED = {
    "rms_norm": _has(r"= norm\(.*center=0"),
    "layer_norm": _has(r"= norm\(.*center=1"),
    "gelu": _has(r"gelu\("),
    "gelu_tanh": _has(r"gelu_tanh\("),
    "silu": _has(r"silu\("),
    "attention": _has(r"= attention\("),
    "batched_attention": _has(r"= attention\("),
    "windowed_attention": _has(r"= attention\("),
    "epilogue": _has(r"= matmul\(.*epilogue="),
    "scaled_product": lambda main: "mul(" not in main.replace("matmul(", ""),
    "conv_block": lambda main: "mul(" not in main,
    "inverted_residual": _has(r"= separable_conv\("),
}


def test_wide_three_by_three_convolutions_use_winograd():
    kernels = set()
    for seed in range(12):
        graph = single_pattern("three_by_three", None, seed)
        with noting(f"seed {seed}"):
            assert check(graph, _core.available_isas()) > 0
        profile = oarlock.Session(graph.model()).profile(graph.feeds[0], runs=1)
        kernels |= {row.kernel for row in profile.kernels}
    assert "conv.winograd" in kernels


@pytest.mark.parametrize(
    ("name", "flaw"),
    [(name, flaw) for name in IS_FUSED for flaw in (None, *PATTERNS[name].flaws)],
)
def test_a_pattern_fuses_unless_it_is_flawed(name, flaw):
    for seed in range(2 if flaw else 12):
        graph = single_pattern(name, flaw, seed)
        text = oarlock.compile(graph.model()).text()
        with noting(f"seed {seed}\n{text}"):
            assert IS_FUSED[name](text[text.index("main(") :]) == (flaw is None)
            assert check(graph, _core.available_isas()[:1]) > 0
