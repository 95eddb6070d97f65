"""The GPU that tests use: OpenCL and the double of CUDA, or the real one in OARLOCK_TEST_DEVICE."""

import os

import pytest

from processes import PROGRAM, run_python

DOUBLE = PROGRAM.parent / "tests" / "cuda_double" / "libcuda_double.so"
REAL = os.environ.get("OARLOCK_TEST_DEVICE")
GPU = REAL or "opencl:0"


PRELUDE = """
import os
import numpy as np
import pytest
import oarlock
from models import *

GPU = os.environ["GPU"]

def check_relu(session, size=100):
    x = random(size)
    np.testing.assert_array_equal(session.run({"x": x})["y"], np.maximum(x, 0))
"""


@pytest.fixture(params=[REAL] if REAL else ["opencl:0", "cuda:0"])
def on_gpu(request, monkeypatch):
    """Runs a script in a new process, where GPU names the device."""
    if not REAL:
        for library in ("CUDA", "NVRTC", "CUBLASLT"):
            monkeypatch.setenv(f"OARLOCK_{library}_LIBRARY", str(DOUBLE))
    monkeypatch.setenv("GPU", request.param)
    return lambda script: run_python(script, prelude=PRELUDE)


def moved(profile):
    """The number and the bytes of each kind of copy."""
    totals = {}
    for row in profile.kernels:
        if row.kernel in ("upload", "download", "device_copy"):
            calls, size = totals.get(row.kernel, (0, 0))
            totals[row.kernel] = (calls + row.calls, size + row.bytes)
    return totals
