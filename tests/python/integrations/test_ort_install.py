"""`oarlock.ort.install()` and `python -m oarlock.ort`, each in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from processes import PACKAGES, PATIENCE, run_python

IMPORTS = """
import importlib.metadata, importlib.util
import oarlock.ort

oarlock.ort.install()
path, finders = list(sys.path), list(sys.meta_path)
oarlock.ort.install()
assert (path, finders) == (sys.path, sys.meta_path)

import onnxruntime
import onnxruntime.capi._pybind_state as state
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
from onnxruntime.capi.onnxruntime_pybind11_state import NoSuchFile

assert onnxruntime is oarlock.ort and InferenceSession is oarlock.ort.InferenceSession
assert state.NoSuchFile is NoSuchFile and issubclass(NoSuchFile, oarlock.Error)
assert importlib.util.find_spec("onnxruntime") is not None
assert importlib.util.find_spec("onnxruntime.training") is None
assert not hasattr(onnxruntime, "training")
assert importlib.metadata.version("onnxruntime").startswith("1.")
assert "onnxruntime_pybind11_state" not in open("/proc/self/maps").read()
"""


@pytest.fixture
def python(tmp_path):
    """Runs an interpreter that has Oarlock and numpy, and no ONNX Runtime."""
    (tmp_path / "packages").mkdir()
    for folder in Path(np.__file__).parent.parent.glob("numpy*"):
        (tmp_path / "packages" / folder.name).symlink_to(folder)

    def run(*arguments, status=0):
        result = subprocess.run(
            [sys.executable, "-S", *arguments],
            env=os.environ | {"PYTHONPATH": f"{PACKAGES}:{tmp_path / 'packages'}"},
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        assert result.returncode == status, result.stderr
        return result

    return run


def test_imports_without_onnx_runtime(python):
    listing = 'assert importlib.metadata.packages_distributions()["onnxruntime"] == ["onnxruntime"]'
    python("-c", f"import sys\n{IMPORTS}\n{listing}")


def test_imports_beside_onnx_runtime_whose_tools_still_work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_python(f"""{IMPORTS}
import logging
from onnxruntime import quantization
from onnxruntime.quantization import CalibrationDataReader

class Samples(CalibrationDataReader):
    feeds = iter([{{"x": random(50, 64)}}])
    def get_next(self):
        return next(self.feeds, None)

logging.disable(logging.WARNING)
open("model.onnx", "wb").write(MLP)
quantization.quantize_static("model.onnx", "small.onnx", Samples())
[y] = InferenceSession("small.onnx").run(None, {{"x": random(50, 64)}})
assert 0 < abs(y - mlp(random(50, 64))).max() < 0.2
""")


def test_installing_late_warns_and_leaves_the_real_one_working():
    run_python("""
        import onnxruntime as real, pytest
        with pytest.warns(UserWarning, match="imported before") as seen:
            oarlock.ort.install()
        assert seen[0].filename == "<string>"
        import onnxruntime
        assert onnxruntime is oarlock.ort
        assert real.InferenceSession(RELU).run(None, {"x": [-1.0]})[0].tolist() == [0]
        with pytest.raises(TypeError, match="oarlock.ort's SessionOptions"):
            onnxruntime.InferenceSession(RELU, real.SessionOptions())
    """)


PROGRAM = """
import multiprocessing, sys
import onnxruntime

def engine():
    return onnxruntime.__name__

if __name__ == "__main__":
    import neighbour
    print(engine(), *sys.argv[1:])
    for method in ("spawn", "forkserver"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            print(pool.apply(engine))
    sys.exit(3)
"""


def test_a_script_and_its_children_run_on_oarlock(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "neighbour.py").touch()
    result = subprocess.run(
        [sys.executable, "-m", "oarlock.ort", tmp_path / "program.py", "-m", "--help"],
        env=os.environ | {"PYTHONPATH": str(PACKAGES)},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert (result.returncode, result.stderr) == (3, "")
    assert result.stdout.splitlines() == ["oarlock.ort -m --help", "oarlock.ort", "oarlock.ort"]


def test_a_module_runs_on_oarlock(python, tmp_path):
    (tmp_path / "tool.py").write_text(
        "import onnxruntime as o, sys; print(o.__name__, sys.argv[1:])"
    )
    assert python("-m", "oarlock.ort", "-m", "tool", "a").stdout == "oarlock.ort ['a']\n"


def test_wrong_usage(python):
    assert "usage" in python("-m", "oarlock.ort", status=2).stderr
    assert "'absent.py'" in python("-m", "oarlock.ort", "absent.py", status=2).stderr
