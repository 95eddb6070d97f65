import pytest

from tools.layering import violations


def check(root, files):
    for name, headers in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("".join(f"#include {header}\n" for header in headers))
    return violations(root)


def test_accepts_the_intended_dependencies(tmp_path):
    files = {
        "src/base/a.h": ["<vector>", "<fmt/core.h>", '"hwy/highway.h"', '"base/b.h"'],
        "src/compiler/passes/a.cc": ['"compiler/ir/a.h"', '"program/a.h"', '"base/a.h"'],
        "src/backends/cpu/a.cc": ['"runtime/device/a.h"', '"backends/reference/a.h"'],
        "src/api/a.cc": ['"compiler/a.h"', '"runtime/a.h"', '"backends/a.h"', "<oarlock/a.h>"],
        "include/oarlock/a.hpp": ['"oarlock/a.h"'],
        "python/a.cc": ['"api/a.h"', '"runtime/sched/a.h"'],
        "tests/base/a.cc": ['"api/a.h"'],
    }
    assert check(tmp_path, files) == []


@pytest.mark.parametrize(
    ("file", "header", "reason"),
    [
        ("src/base/a.h", '"core/a.h"', "base/ may not depend on core/"),
        ("src/core/a.h", "<program/a.h>", "core/ may not depend on program/"),
        ("src/compiler/ir/a.cc", '"runtime/vm/a.h"', "compiler/ may not depend on runtime/"),
        ("src/runtime/vm/a.cc", '"compiler/ir/a.h"', "runtime/ may not depend on compiler/"),
        ("src/runtime/vm/a.cc", '"backends/cpu/a.h"', "runtime/ may not depend on backends/"),
        ("python/a.cc", '"cli/a.h"', "python/ may not depend on cli/"),
        ("src/cli/a.cc", '"backends/cpu/a.h"', "only api/ may name a back end"),
        ("include/oarlock/a.h", '"base/a.h"', "a public header may include only public headers"),
        ("src/base/a.cc", '"../api/a.h"', "write the path relative to src/"),
    ],
)
def test_names_the_line_and_the_rule(tmp_path, file, header, reason):
    found = check(tmp_path, {file: ["<vector>", header]})
    assert found == [f"{file}:2: includes {header[1:-1]}: {reason}"]


def test_compiler_and_runtime_may_not_meet_even_in_different_files(tmp_path):
    files = {"src/cli/a.cc": ['"compiler/a.h"'], "src/cli/b.cc": ['"runtime/a.h"']}
    (found,) = check(tmp_path, files)
    assert found.startswith("src/cli/a.cc:1:")
    assert "only api/ may name both" in found


def test_a_new_folder_needs_a_rank(tmp_path):
    (found,) = check(tmp_path, {"src/utils/a.h": []})
    assert "belongs to no layer" in found
