"""`pip install .` gives a package and a program that need nothing from the checkout."""

import os
import subprocess
import sys

import numpy as np
import pytest

from bench.graphs import one_node
from tools.paths import ROOT

pytestmark = pytest.mark.slow

SCRIPT = """
import sys, numpy, oarlock
assert oarlock.__file__.startswith(sys.prefix), oarlock.__file__
numpy.save("from_python.npy", oarlock.Session("relu.onnx").run({"x": numpy.load("x.npy")})["y"])
"""


def test_pip_install_into_a_fresh_environment(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(*command):
        subprocess.run(command, cwd=tmp_path, env=environment, check=True)

    programs = tmp_path / "venv/bin"
    run(sys.executable, "-m", "venv", programs.parent)
    run(programs / "pip", "install", ROOT)

    (tmp_path / "relu.onnx").write_bytes(one_node().model)
    np.save(tmp_path / "x.npy", np.array([-1, 2, -3, 4], np.float32))
    run(programs / "python", "-c", SCRIPT)
    run(programs / "oarlock", "run", "relu.onnx", "--input", "x=x.npy", "--output-dir", ".")
    assert np.load(tmp_path / "from_python.npy").tolist() == [0, 2, 0, 4]
    assert np.load(tmp_path / "y.npy").tolist() == [0, 2, 0, 4]
