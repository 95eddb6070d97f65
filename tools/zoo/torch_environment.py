"""The environment that holds PyTorch, apart from the one that builds and tests Oarlock."""

import subprocess
import sys
from pathlib import Path

from tools.environments import Environment
from tools.paths import ROOT

TORCH = Environment("torch", Path(__file__).with_name("requirements.txt"), python_version="3.12")


def run_module(module: str, *arguments: object) -> None:
    """Runs a module of the checkout there, and shows its copious output only if it fails."""
    result = subprocess.run(
        [str(TORCH.python()), "-m", module, *map(str, arguments)],
        env=TORCH.variables(),
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    if result.returncode:
        print(result.stdout, file=sys.stderr)
    result.check_returncode()
