"""The example that runs a session on oneTBB's threads."""

import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from models import parse, random

EXAMPLE = Path(__file__).parents[2] / "build" / "examples" / "tbb_pool" / "tbb_pool"


def test_every_request_gets_the_right_answer(tmp_path):
    x, w = random(256, 256), random(256, 256, seed=1)
    graph = """(float[n, 256] x) => (float y) {
        product = MatMul(x, w)
        sizes = Abs(product)
        y = ReduceMean<keepdims = 0>(sizes)
    }"""
    (tmp_path / "model.onnx").write_bytes(parse(graph, weights={"w": w}))
    onnx.save_tensor(onnx.numpy_helper.from_array(x), tmp_path / "x.pb")

    output = subprocess.check_output([EXAMPLE, "model.onnx", "x.pb"], cwd=tmp_path, timeout=120)

    answers = [float(line.split()[-1]) for line in output.splitlines()]
    assert answers == pytest.approx([np.abs(x @ w).mean()] * 8, rel=1e-5)
