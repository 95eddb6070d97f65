"""Nothing recurses on the depth of a graph. `python -m bench compile` shows the times."""

import subprocess
import sys
import threading

import numpy as np
import pytest

import oarlock
from large_graphs import SHAPES

# Too small for a call for each node.
STACK_BYTES = 256 << 10


def compile_run_and_destroy(name, count):
    model, feeds, expected = SHAPES[name](count)
    # The pool's threads have stacks of their own, so one thread does it all.
    *_, actual = oarlock.Session(model, threads=1).run(feeds).values()
    np.testing.assert_array_equal(actual, expected)
    print(name, flush=True)


@pytest.mark.parametrize("count", [5_000, pytest.param(100_000, marks=pytest.mark.slow)])
def test_large_graphs_need_little_stack(count):
    """In a process of its own, since an overflow kills it."""
    script = f"import sys; sys.path = {sys.path}; import {__name__} as t; t.main({count})"
    child = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert child.stdout.split() == list(SHAPES), child.stderr
    assert child.returncode == 0


def main(count):
    threading.stack_size(STACK_BYTES)
    for name in SHAPES:
        thread = threading.Thread(target=compile_run_and_destroy, args=(name, count))
        thread.start()
        thread.join()
