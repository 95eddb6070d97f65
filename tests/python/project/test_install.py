"""The wheel and `pip install git+file://...`, outside the checkout and in a clean environment."""

import os
import re
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import oarlock
from models import MLP, mlp, random
from tools.paths import ROOT
from tools.wheel import build_packages

pytestmark = pytest.mark.slow

X = random(3, 64)
NO_GPUS = {f"OARLOCK_{name}_LIBRARY": "absent" for name in ("OPENCL", "CUDA")}
# What every Linux has, by the manylinux standard.
SYSTEM_LIBRARY = r"ld-linux.*|linux-vdso.*|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|z)\.so.*"


class Installation:
    def __init__(self, folder, requirement):
        self.folder = folder
        self.programs = folder / "venv/bin"
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "venv"], check=True)
        self.install(requirement)
        [self.packages] = folder.glob("venv/lib/python3*/site-packages")
        self.names = {path.name.split("-")[0] for path in self.packages.glob("*.dist-info")}
        (folder / "model.onnx").write_bytes(MLP)
        np.save(folder / "x.npy", X)

    def install(self, *requirements):
        pip = [sys.executable, "-m", "pip", "--python", self.programs / "python"]
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        command = [*pip, "install", "--no-compile", *requirements]
        subprocess.run(command, cwd=self.folder, env=environment, check=True)

    def run(self, *command):
        """With nothing else on PATH, so no compiler either."""
        environment = {"PATH": str(self.programs), "ORT_DISABLE_TELEMETRY": "1"} | NO_GPUS
        return subprocess.check_output(
            command, cwd=self.folder, env=environment, text=True, timeout=120
        )

    def check_result(self, name):
        assert_allclose(np.load(self.folder / name), mlp(X), atol=1e-4)
        (self.folder / name).unlink()


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    build_packages(folder)
    return folder


@pytest.fixture(scope="module")
def wheel(dist):
    [found] = dist.glob("*.whl")
    return found


@pytest.fixture(scope="module")
def from_wheel(wheel, tmp_path_factory):
    return Installation(tmp_path_factory.mktemp("from_wheel"), wheel)


@pytest.fixture(scope="module")
def from_git(tmp_path_factory):
    """Of the working tree, so that it tests what has not been committed too."""
    repository = tmp_path_factory.mktemp("repository")
    subprocess.run(["git", "init", "--quiet", repository], check=True)
    git = ["git", f"--git-dir={repository}/.git", f"--work-tree={ROOT}"]
    git += ["-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    subprocess.run([*git, "add", "--all"], cwd=ROOT, check=True)
    subprocess.run([*git, "commit", "--quiet", "--message=Test"], cwd=ROOT, check=True)
    return Installation(tmp_path_factory.mktemp("from_git"), f"git+{repository.as_uri()}")


@pytest.fixture(params=["from_wheel", "from_git"])
def installation(request):
    return request.getfixturevalue(request.param)


def test_the_wheel_is_small_and_whole(wheel):
    assert "-manylinux_" in wheel.name
    assert wheel.stat().st_size < 15_000_000
    names = set(zipfile.ZipFile(wheel).namelist())
    assert {"oarlock/_core.pyi", "oarlock/py.typed", "oarlock/_bin/oarlock"} <= names
    licenses = {Path(name).stem for name in names if "/licenses/" in name}
    assert {"LICENSE", "NOTICE", "fmt", "hwy", "nanobind", "openssl", "re2"} <= licenses


def test_the_sdist_holds_sources_alone(dist):
    """That it holds enough is shown by the wheel, which is built from it."""
    with tarfile.open(dist / f"oarlock-{oarlock.__version__}.tar.gz") as sdist:
        names = [name.partition("/")[2] for name in sdist.getnames()]
    assert "include/oarlock/oarlock.h" in names
    assert [name for name in names if re.search(r"^(build|dist)|\.(so|o|onnx|pyc)$", name)] == []


def test_the_wheel_brings_its_own_libraries(from_wheel):
    package = from_wheel.packages / "oarlock"
    for binary in (package / "_bin/oarlock", *package.glob("_core.*.so")):
        lines = subprocess.check_output(["ldd", binary], env={}, text=True).splitlines()
        names = [Path(line.split()[0]).name for line in lines if str(package) not in line]
        assert "libc.so.6" in names
        assert [name for name in names if not re.fullmatch(SYSTEM_LIBRARY, name)] == []


def test_it_needs_two_packages(installation):
    assert installation.names == {"oarlock", "numpy", "ml_dtypes"}


def test_python_runs_a_model_here_and_on_a_server(installation):
    script = """if True:
        import sys, numpy, oarlock
        assert oarlock.__file__.startswith(sys.prefix), oarlock.__file__
        assert oarlock.devices() == ["cpu"]
        feeds = {"x": numpy.load("x.npy")}
        oarlock.compile("model.onnx").save("model.oar")
        numpy.save("here.npy", oarlock.Session("model.oar").run(feeds)["y"])
        token = "a secret for the test alone"
        with oarlock.rpc.Server(token=token) as server:
            with oarlock.rpc.connect(server.address, token=token) as remote:
                numpy.save("there.npy", remote.load("model.onnx").run(feeds)["y"])
    """
    installation.run("python", "-c", script)
    installation.check_result("here.npy")
    installation.check_result("there.npy")


def test_the_program_runs_a_model(installation):
    assert oarlock.__version__ in installation.run("oarlock", "--version")
    installation.run("oarlock", "run", "model.onnx", "--input", "x=x.npy", "--output-dir", ".")
    installation.check_result("y.npy")
    with pytest.raises(subprocess.CalledProcessError, match="status 1"):
        installation.run("oarlock", "run", "model.onnx", "--input", "x=x.npy", "--device", "cuda:0")


def test_it_shares_a_process_with_onnx_and_onnxruntime(installation):
    """They have a protobuf and an RE2 of their own, and Python has an OpenSSL."""
    lines = (ROOT / "tools/requirements.txt").read_text().splitlines()
    installation.install(*(line for line in lines if line.startswith("onnx")))
    script = """if True:
        import numpy
        model, feeds = onnx.load("model.onnx"), {"x": numpy.load("x.npy")}
        onnx.checker.check_model(model)
        data = model.SerializeToString()
        numpy.save("theirs.npy", onnxruntime.InferenceSession(data).run(None, feeds)[0])
        numpy.save("ours.npy", oarlock.Session(data).run(feeds)["y"])
        ssl.create_default_context()
    """
    for order in ("oarlock, onnx, onnxruntime, ssl", "ssl, onnxruntime, onnx, oarlock"):
        installation.run("python", "-c", f"import {order}\n{script}")
        installation.check_result("theirs.npy")
        installation.check_result("ours.npy")
