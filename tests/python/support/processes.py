"""Child processes for tests. One that hangs fails its test instead of the whole run."""

import functools
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import oarlock

PACKAGES = Path(oarlock.__file__).parent.parent
PROGRAM = PACKAGES.parent / "oarlock"
TESTS = Path(__file__).parents[1]
SEARCH_PATH = os.pathsep.join([str(PACKAGES), str(TESTS / "support")])
# tools/test_sanitized.sh names the build that it means to test.
IS_SANITIZED = "OARLOCK_TEST_SANITIZED" in os.environ
assert not IS_SANITIZED or PACKAGES.parent.samefile(os.environ["OARLOCK_TEST_SANITIZED"]), PACKAGES
PATIENCE = 600 if IS_SANITIZED else 120

_PRELUDE = """
import os, signal, sys, threading, time
from concurrent.futures import ThreadPoolExecutor
import numpy as np
import oarlock
from models import *

def thread_count():
    return len(os.listdir("/proc/self/task"))
"""


def run_python(script, prelude=_PRELUDE):
    """Gives what the script prints. It must succeed, and say nothing on standard error."""
    result = subprocess.run(
        [
            sys.executable,
            "-W",
            "ignore::DeprecationWarning",
            "-c",
            prelude + textwrap.dedent(script),
        ],
        env=os.environ | {"PYTHONPATH": SEARCH_PATH, "OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def run_cli(*arguments, status=0):
    result = subprocess.run(
        [PROGRAM, *map(str, arguments)], capture_output=True, text=True, timeout=PATIENCE
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result


@functools.cache
def help_of(*command):
    return run_cli(*command, "--help").stdout


def commands_below(*command):
    listed = help_of(*command).partition("Subcommands:\n")[2].partition("\n\n")[0]
    yield command
    for name in re.findall(r"^  (\w+)", listed, re.MULTILINE):
        yield from commands_below(*command, name)
