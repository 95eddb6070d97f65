"""Where the checkout is, and where whatever outlives it is kept."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def cache_dir() -> Path:
    """The folder for environments, models and lint results. The Makefile has the same rule."""
    if chosen := os.environ.get("OARLOCK_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "oarlock"
