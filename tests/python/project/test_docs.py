"""The manual and --help are true: their examples run, and their links lead somewhere."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import doc_examples
from doc_examples import Example, examples_in, localize
from oarlock import rpc
from processes import PACKAGES, PATIENCE, PROGRAM, commands_below, help_of
from tools.paths import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
WITH_EXAMPLES = [page for page in PAGES if examples_in(page.read_text())]


@pytest.fixture(scope="module")
def addresses():
    with (
        rpc.Tracker() as tracker,
        rpc.Server("jetson", tracker.address),
        rpc.Server() as server,
    ):
        yield tracker.address, server.address


@pytest.fixture
def run(addresses, tmp_path):
    doc_examples.write_files(tmp_path)
    programs = [str(PROGRAM.parent), str(Path(sys.executable).parent), os.environ["PATH"]]
    environment = {"PATH": os.pathsep.join(programs), "PYTHONPATH": str(PACKAGES)}

    def run(page, examples):
        local = [e._replace(code=localize(e.code, *addresses)) for e in examples if e.is_run]
        return subprocess.run(
            [sys.executable, doc_examples.__file__, page],
            input=json.dumps(local),
            cwd=tmp_path,
            env=os.environ | environment | {"OPENBLAS_NUM_THREADS": "1"},
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )

    return run


def check_without_running(example):
    if example.language == "python":
        compile(example.code, "example", "exec")
        return
    subprocess.run(["bash", "-n", "-c", example.code], check=True)
    code = re.sub(r"(^|\s)#.*", "", example.code.replace("\\\n", " "))
    for command, rest in re.findall(r"(?:^|\| )oarlock ((?:weights )?\w+)([^|\n]*)", code, re.M):
        options = re.findall(r"--[\w-]+", help_of(*command.split()).partition("Examples:")[0])
        assert tuple(command.split()) in commands_below()
        assert set(re.findall(r"--[\w-]+", rest)) <= set(options)
    for target in re.findall(r"^make ([a-z-]+)", code, re.MULTILINE):
        assert re.search(rf"^{target}:", (ROOT / "Makefile").read_text(), re.MULTILINE), target


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_the_examples_of_a_page(run, page):
    examples = examples_in(page.read_text())
    for example in examples:
        if not example.is_run:
            check_without_running(example)
    if any(example.is_run for example in examples):
        result = run(page, examples)
        assert result.returncode == 0, result.stderr


def test_every_command_has_examples_that_run(run):
    examples = []
    for command in commands_below():
        code = help_of(*command).partition("Examples:\n")[2].partition("\n\n")[0]
        assert " ".join(["oarlock", *command]) in code
        is_service = command in [("serve",), ("tracker",)]
        examples.append(Example(1, "sh", re.sub(r"(?m)^ +", "", code), not is_service))
        check_without_running(examples[-1])
    assert len(examples) > 10
    result = run("--help", examples)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    "text",
    [
        "```python\noarlock.Session('absent.onnx')\n```",
        "1. Step\n\n   ```sh\n   oarlock run absent.onnx | cat\n   true\n   ```",
    ],
)
def test_a_broken_example_is_noticed(run, text):
    result = run("page.md", examples_in(text))
    assert result.returncode != 0
    assert "page.md" in result.stderr


@pytest.mark.parametrize(
    "code",
    [
        "connect('rack:9090')",
        "connect('rack', 9090)",
        "--host 0.0.0.0",
        "oarlock serve",
        "oarlock query",
        "import ray",
    ],
)
def test_examples_stay_on_loopback(code):
    with pytest.raises(ValueError, match="not run"):
        localize(code, "127.0.0.1:1", "127.0.0.1:2")


def prose_of(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text())


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", prose_of(page))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    table = (ROOT / "README.md").read_text().partition("## Documentation")[2]
    names = [str(page.relative_to(ROOT)) for page in PAGES if page.name != "README.md"]
    assert [name for name in names if f"({name})" not in table] == []
