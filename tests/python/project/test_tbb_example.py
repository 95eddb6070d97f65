"""The example that runs a session on oneTBB's threads."""

import subprocess

import numpy as np
import pytest

from models import parse, random
from processes import PROGRAM

EXAMPLE = PROGRAM.parent / "examples" / "tbb_pool" / "tbb_pool"


@pytest.mark.unsanitized  # The system's oneTBB hands work over unseen, so all of it seems to race.
def test_every_request_gets_the_right_answer(tmp_path):
    w = random(256, 256, seed=1)
    graph = """(float[256, 256] x) => (float y) {
        product = MatMul(x, w)
        sizes = Abs(product)
        y = ReduceMean<keepdims = 0>(sizes)
    }"""
    (tmp_path / "model.onnx").write_bytes(parse(graph, weights={"w": w}))

    output = subprocess.check_output([EXAMPLE, "model.onnx"], cwd=tmp_path, timeout=120)

    answers = [float(line.split()[-1]) for line in sorted(output.splitlines())]
    assert answers == pytest.approx(np.arange(8) * np.abs(w.sum(0)).mean(), rel=1e-4)
