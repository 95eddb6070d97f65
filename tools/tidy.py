"""Runs clang-tidy on each file that the build compiles, unless it has passed as it now stands."""

import argparse
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from tools.paths import ROOT, cache_dir

FOLDERS = ("src", "include", "python", "tests", "bench", "examples")
# Version 22 is much quicker than older ones, since it skips the system's headers.
CLANG_TIDY = shutil.which("clang-tidy-22") or "clang-tidy"
# The flags are g++'s, and so is the last word on warnings.
EXTRA_FLAGS = ("-w", "-Wno-error", "-Qunused-arguments")


@dataclass(frozen=True)
class Unit:
    """A source file and its compiler's command line, less the output."""

    path: Path
    folder: str
    command: tuple[str, ...]


@dataclass(frozen=True)
class Outcome:
    cached: bool = False
    complaints: str = ""


def read_units(root: Path) -> list[Unit]:
    units: dict[Path, Unit] = {}
    for entry in json.loads((root / "build/compile_commands.json").read_text()):
        path = Path(entry["file"])
        if any(path.is_relative_to(root / folder) for folder in FOLDERS):
            command = shlex.split(entry["command"])
            output = command.index("-o")
            del command[output : output + 2]
            units.setdefault(path, Unit(path, entry["directory"], tuple(command)))
    return list(units.values())


class Linter:
    """Checks units from any thread.

    A pass is recorded under the file's content, flags and configuration, together with the digest
    of each header that it read. No record names the checkout, so clones share them.
    """

    def __init__(self, root: Path, records: Path) -> None:
        self._root = root
        self._records = records
        self._digests: dict[Path, str] = {}
        records.mkdir(parents=True, exist_ok=True)
        version = subprocess.check_output([CLANG_TIDY, "--version"], text=True)
        self._version = [line for line in version.splitlines() if "version" in line]

    def check(self, unit: Unit) -> Outcome:
        record = self._record(unit)
        if self._still_holds(record):
            return Outcome(cached=True)
        # Taken first, so that an edit made while clang-tidy runs is not recorded as checked.
        headers = {name: self._digest(self._root / name) for name in self._headers(unit)}
        own_headers = f"^{re.escape(str(self._root))}/({'|'.join(FOLDERS)})/"
        flags = [flag for flag in unit.command[1:] if flag not in ("-c", str(unit.path))]
        tidy = [CLANG_TIDY, "--quiet", f"--header-filter={own_headers}", str(unit.path)]
        result = _run([*tidy, "--", *flags, *EXTRA_FLAGS], unit.folder)
        if result.returncode:
            return Outcome(complaints=result.stdout or result.stderr or f"{unit.path}: crashed")
        if headers:
            record.write_text(json.dumps(headers))
        return Outcome()

    def _digest(self, path: Path) -> str:
        if path not in self._digests:
            self._digests[path] = _sha256(path.read_bytes()) if path.exists() else ""
        return self._digests[path]

    def _record(self, unit: Unit) -> Path:
        folders = [folder for folder in unit.path.parents if folder.is_relative_to(self._root)]
        files = [unit.path, Path(__file__), *(folder / ".clang-tidy" for folder in folders)]
        command = [word.replace(str(self._root), ".") for word in unit.command]
        key = [self._version, command, [self._digest(file) for file in files]]
        return self._records / _sha256(json.dumps(key).encode())

    def _still_holds(self, record: Path) -> bool:
        try:
            headers = json.loads(record.read_text())
        except (FileNotFoundError, json.JSONDecodeError):
            return False
        return all(self._digest(self._root / name) == digest for name, digest in headers.items())

    def _headers(self, unit: Unit) -> list[str]:
        """What the unit reads, relative to the checkout when inside it. Empty if that fails."""
        result = _run([*unit.command, "-M", "-MT", "unit"], unit.folder)
        if result.returncode:
            return []
        names = shlex.split(result.stdout.replace("\\\n", " "))[1:]
        paths = (os.path.normpath(Path(unit.folder, name)) for name in names)
        return [path.removeprefix(f"{self._root}/") for path in paths]


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _run(command: list[str], folder: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.tidy", description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, default=[ROOT], help="files or folders")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    args = parser.parse_args()
    units = [
        unit
        for unit in read_units(ROOT)
        if any(unit.path.is_relative_to(path.resolve()) for path in args.paths)
    ]
    if not units:
        parser.error("the build compiles no file there")

    linter = Linter(ROOT, cache_dir() / "tidy")
    cached = failed = 0
    with ThreadPoolExecutor(args.jobs) as pool:
        for outcome in pool.map(linter.check, units):
            cached += outcome.cached
            if outcome.complaints:
                failed += 1
                print(outcome.complaints, flush=True)
    print(f"clang-tidy: {len(units)} files, {cached} unchanged, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
