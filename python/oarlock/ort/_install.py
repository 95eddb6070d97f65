"""Makes `import onnxruntime` give this package."""

import os
import sys
from collections.abc import Iterator, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from oarlock._placement import warn
from oarlock.ort import capi
from oarlock.ort._process import VERSION

if TYPE_CHECKING:
    from importlib.metadata import Distribution

_NAME = "onnxruntime"
_INNER_MODULES = ("onnxruntime_pybind11_state", "_pybind_state", "onnxruntime_inference_collection")
_STAND_IN_FOLDER = os.path.join(os.path.dirname(__file__), "_path")


def install() -> None:
    """From now on `import onnxruntime` gives `oarlock.ort`, in multiprocessing's children too.

    Call it before importing the libraries that use ONNX Runtime: those that have imported the real
    one keep it, and a warning says so. Calling it again does nothing.
    """
    package = sys.modules["oarlock.ort"]
    present = sys.modules.get(_NAME)
    if present is package:
        return
    if present is not None:
        warn(
            "onnxruntime was imported before oarlock.ort.install(), and the modules that imported "
            "it go on using it. Call install() first, or use `python -m oarlock.ort`."
        )
    for name in [name for name in sys.modules if name.startswith(f"{_NAME}.")]:
        del sys.modules[name]
    sys.modules[_NAME], sys.modules[f"{_NAME}.capi"] = package, capi
    sys.modules.update({f"{_NAME}.capi.{name}": getattr(capi, name) for name in _INNER_MODULES})

    # Programs take the first entry for their own folder, so go no further ahead than is needed.
    sys.path[:] = [entry for entry in sys.path if entry != _STAND_IN_FOLDER]
    position, real_folders = _find_real_package()
    sys.path.insert(position, _STAND_IN_FOLDER)
    sys.meta_path.insert(0, _Finder(real_folders))


def import_tool(name: str) -> ModuleType:
    """For `from onnxruntime import quantization`, which would look in this package's folder."""
    is_installed = sys.modules.get(_NAME) is sys.modules["oarlock.ort"]
    if is_installed and name.isidentifier() and name[0] != "_" and find_spec(f"{_NAME}.{name}"):
        return import_module(f"{_NAME}.{name}")
    raise AttributeError(f"oarlock.ort, which stands in for ONNX Runtime, has no {name!r}")


def _find_real_package() -> tuple[int, list[str]]:
    for position, entry in enumerate(sys.path):
        spec = PathFinder.find_spec(_NAME, [entry])
        if spec and spec.loader:  # A folder that merely has the name has no loader.
            return position, list(spec.submodule_search_locations or ())
    return len(sys.path), []


class _Finder:
    """Lends the real package's tools, which are plain Python, or else answers for its metadata."""

    def __init__(self, real_folders: list[str]) -> None:
        self._real_folders = real_folders

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.rpartition(".")[0] != _NAME:
            return None
        return PathFinder.find_spec(name, self._real_folders)

    def find_distributions(self, context: Any = None) -> Iterator["Distribution"]:
        wanted = getattr(context, "name", None) or _NAME
        if not self._real_folders and wanted.lower() == _NAME:
            yield _make_distribution()


def _make_distribution() -> "Distribution":
    from importlib.metadata import Distribution  # Slow to import, and rarely needed.

    files = {
        "METADATA": f"Metadata-Version: 2.1\nName: {_NAME}\nVersion: {VERSION}\n",
        "top_level.txt": f"{_NAME}\n",
    }

    class StandIn(Distribution):
        def read_text(self, filename: str) -> str | None:
            return files.get(filename)

        def locate_file(self, path: str | os.PathLike[str]) -> Path:
            return Path(_STAND_IN_FOLDER, path)

    return StandIn()
