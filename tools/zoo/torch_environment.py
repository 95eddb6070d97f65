"""The environment that holds PyTorch, apart from the one that builds and tests Oarlock."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tools.paths import ROOT, cache_dir

REQUIREMENTS = Path(__file__).with_name("requirements.txt")


def _create(folder: Path, requirements: str) -> None:
    if shutil.which("micromamba"):
        # conda-forge's CPU build is a tenth of the size of PyPI's, which brings CUDA with it.
        torch = [line for line in requirements.splitlines() if line.startswith("torch")]
        packages = [
            "python=3.12",
            "pip",
            *(line.replace("torch>", "pytorch-cpu>") for line in torch),
        ]
        command = ["micromamba", "create", "-qy", "-p", str(folder), "-c", "conda-forge", *packages]
    else:
        command = [sys.executable, "-m", "venv", str(folder)]
    subprocess.run(command, check=True)


def _python() -> Path:
    folder = cache_dir() / "torch"
    python, installed = folder / "bin" / "python", folder / REQUIREMENTS.name
    requirements = REQUIREMENTS.read_text()
    if not (python.exists() and installed.exists() and installed.read_text() == requirements):
        print(f"Installing PyTorch and its exporters into {folder}", flush=True)
        shutil.rmtree(folder, ignore_errors=True)
        _create(folder, requirements)
        subprocess.run([python, "-m", "pip", "install", "-q", "-r", REQUIREMENTS], check=True)
        installed.write_text(requirements)
    return python


def run_module(module: str, *arguments: object) -> None:
    """Runs a module of the checkout there, and shows its copious output only if it fails."""
    python = _python()
    result = subprocess.run(
        [str(python), "-m", module, *map(str, arguments)],
        # Otherwise a wheel may load the system's libstdc++, which is too old for conda's PyTorch.
        env=os.environ | {"LD_LIBRARY_PATH": str(python.parent.parent / "lib")},
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    if result.returncode:
        print(result.stdout, file=sys.stderr)
    result.check_returncode()
