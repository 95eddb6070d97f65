"""A stale record would let faults through the linter unnoticed."""

import json

import pytest

from tools.tidy import Linter, Outcome, read_units

CONFIG = "Checks: '-*,modernize-use-nullptr{}'\nWarningsAsErrors: '*'\n"
HEADER = "typedef int Count;\n#ifdef OLD\ninline int* old() { return 0; }\n#endif\n"
FAULT = "inline int* none() { return 0; }\n"


def lint(root, flags="", source="", header="", checks=""):
    (root / "src").mkdir(parents=True, exist_ok=True)
    (root / "build").mkdir(exist_ok=True)
    (root / ".clang-tidy").write_text(CONFIG.format(checks))
    (root / "src/a.h").write_text(HEADER + header)
    (root / "src/a.cc").write_text('#include "a.h"\n' + source)
    command = f"g++ -I{root}/src {flags} -o a.o -c {root}/src/a.cc"
    entry = {"directory": f"{root}/build", "file": f"{root}/src/a.cc", "command": command}
    (root / "build/compile_commands.json").write_text(json.dumps([entry]))
    (unit,) = read_units(root)
    return Linter(root, root.parent / "records").check(unit)


def test_a_clone_in_another_folder_reuses_a_pass(tmp_path):
    assert lint(tmp_path / "one") == Outcome(cached=False)
    assert lint(tmp_path / "two") == Outcome(cached=True)


@pytest.mark.parametrize(
    "change",
    [{"source": FAULT}, {"header": FAULT}, {"flags": "-DOLD"}, {"checks": ",modernize-use-using"}],
    ids=lambda change: next(iter(change)),
)
def test_a_change_is_checked_again_and_keeps_failing(tmp_path, change):
    assert lint(tmp_path / "one") == Outcome()
    for _ in range(2):
        assert "modernize-use-" in lint(tmp_path / "two", **change).complaints
