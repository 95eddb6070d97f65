"""Python environments for heavy packages, apart from the one that builds and tests Oarlock."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tools.paths import cache_dir


@dataclass(frozen=True)
class Environment:
    """A folder of the cache, which is made again whenever its requirements change."""

    name: str
    requirements: Path
    # By default the one that runs this, so that it can import Oarlock's extension.
    python_version: str = f"{sys.version_info.major}.{sys.version_info.minor}"

    @property
    def folder(self) -> Path:
        return cache_dir() / self.name

    def python(self) -> Path:
        """The interpreter, after installing whatever is missing."""
        python, installed = self.folder / "bin" / "python", self.folder / "requirements.txt"
        wanted = self.requirements.read_text()
        if not (python.exists() and installed.exists() and installed.read_text() == wanted):
            print(f"Installing the packages of {self.requirements} into {self.folder}", flush=True)
            shutil.rmtree(self.folder, ignore_errors=True)
            self._create([line for line in wanted.splitlines() if line.startswith("torch")])
            pip = [str(python), "-m", "pip", "install", "-q", "--no-compile"]
            subprocess.run([*pip, "-r", self.requirements], check=True)
            installed.write_text(wanted)
        return python

    def variables(self) -> dict[str, str]:
        return os.environ | {
            # Otherwise a wheel may load the system's libstdc++, too old for conda's PyTorch.
            "LD_LIBRARY_PATH": str(self.folder / "lib"),
            # Modules are compiled on first use, since few of them are ever imported.
            "PYTHONDONTWRITEBYTECODE": "",
        }

    def _create(self, torch: list[str]) -> None:
        if torch and shutil.which("micromamba"):
            # conda-forge's CPU build is a tenth of the size of PyPI's, which brings CUDA with it.
            command = ["micromamba", "create", "-qy", "--no-pyc", "-p", str(self.folder)]
            command += ["-c", "conda-forge", f"python={self.python_version}", "pip"]
            command += [line.replace("torch>", "pytorch-cpu>") for line in torch]
        else:
            command = [sys.executable, "-m", "venv", str(self.folder)]
        subprocess.run(command, check=True)
