"""Builds the sdist, and from that a wheel which holds every library that Linux may lack."""

import argparse
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from tools.paths import ROOT


def _run(module: str, *arguments: str | Path) -> None:
    # auditwheel looks for patchelf on PATH.
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    command = [sys.executable, "-m", module, *map(str, arguments)]
    subprocess.run(command, env=os.environ | {"PATH": path}, check=True)


def build_packages(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        # Isolation would put the headers of nanobind and numpy where ccache has never seen them.
        _run("build", "--no-isolation", "--outdir", scratch, ROOT)
        [wheel], [sdist] = Path(scratch).glob("*.whl"), Path(scratch).glob("*.tar.gz")
        _run("auditwheel", "repair", "--wheel-dir", folder, wheel)
        shutil.copy(sdist, folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to put them")
    build_packages(parser.parse_args().folder)
