"""What the tests of the farm share."""

import contextlib
import os
import secrets
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

from processes import PATIENCE, SEARCH_PATH

TOKEN = secrets.token_hex(16)


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def counts(summary, key):
    queue = summary["queue_info"].get(key, {"free": 0, "pending": 0})
    return queue["free"], queue["pending"]


def reach(tracker, key, free, pending):
    eventually(lambda: counts(tracker.summary(), key) == (free, pending))


def state_of(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except OSError:
        return "X"


def children_of(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def is_running(pid):
    return state_of(pid) not in "XZ"


def freeze(pid):
    os.kill(pid, signal.SIGSTOP)
    eventually(lambda: state_of(pid) == "T")


def thaw(pid):
    os.kill(pid, signal.SIGCONT)


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: not is_running(pid))


@contextlib.contextmanager
def python_process(script, *arguments):
    """Its output is to be read by the line. It is killed at the end."""
    prelude = "import os, sys, threading, time\nfrom oarlock import rpc\n"
    with subprocess.Popen(
        [sys.executable, "-u", "-c", prelude + textwrap.dedent(script), *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": SEARCH_PATH, "OPENBLAS_NUM_THREADS": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()
