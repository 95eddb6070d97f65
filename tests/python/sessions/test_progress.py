"""Long work shows on a terminal, leaves nothing behind there, and is silent in a pipe."""

import contextlib
import fcntl
import os
import pty
import select
import struct
import subprocess
import sys
import termios
from pathlib import Path

import numpy as np
import pytest

from models import COUNTER, FOREVER, MLP, counter_feeds, parse
from oarlock import rpc
from processes import PACKAGES, PATIENCE, PROGRAM, run_cli


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("OARLOCK_PROGRESS", raising=False)
    monkeypatch.setenv("PYTHONPATH", str(PACKAGES))
    Path("mlp.onnx").write_bytes(MLP)


def watch(*command, until=None, columns=80):
    """What it writes to a terminal. Once that holds `until`, its standard input ends."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": theirs}
    seen = b""
    with subprocess.Popen(command, **streams) as process, contextlib.suppress(OSError):
        os.close(theirs)
        try:
            while select.select([ours], [], [], PATIENCE)[0]:
                seen += os.read(ours, 4096)
                if until and until.encode() in seen:
                    process.stdin.close() if command[0] == sys.executable else process.kill()
        finally:
            process.kill()
    os.close(ours)
    return seen.decode()


def left_on_screen(text):
    line = ""
    for part in text.split("\r"):
        line = part + line[len(part) :]
    return line.strip()


@pytest.mark.parametrize(
    ("arguments", "label"),
    [
        ("compile mlp.onnx -o mlp.oar", "saving mlp.oar:  66%"),
        ("compile mlp.onnx -o mlp.oar --weights apart", "saving apart:  66%"),
        ("bench mlp.onnx --runs 4", "timing:  25%"),
        ("weights pack mlp.onnx cache", "packing:  66%"),
    ],
)
def test_counted_work(arguments, label, monkeypatch):
    text = watch(PROGRAM, *arguments.split())
    assert label in text
    assert left_on_screen(text) == ""
    assert run_cli(*arguments.split()).stderr == ""
    monkeypatch.setenv("OARLOCK_PROGRESS", "0")
    assert watch(PROGRAM, *arguments.split()) == ""


def test_an_upload():
    with rpc.Server() as server:
        assert "uploading mlp.onnx: 100%" in watch(
            PROGRAM, "profile", "mlp.onnx", "--remote", server.address
        )


def test_a_long_label_does_not_wrap():
    text = watch(PROGRAM, "compile", "mlp.onnx", "-o", "é" * 60 + "\x1b.oar", columns=30)
    assert "\\x1b.oar:  66%" in text
    assert max(map(len, text.split("\r"))) < 30


def test_work_that_cannot_be_counted_shows_its_time():
    Path("counter.onnx").write_bytes(COUNTER)
    np.savez("feeds.npz", **counter_feeds(FOREVER))
    command = [PROGRAM, "compare", "counter.onnx", "-i", "feeds.npz", "--threads", "1"]
    assert "comparing: " in watch(*command, until=" s")


def test_python_shows_long_work():
    script = """
import sys, numpy, oarlock

def arrays():
    yield "w", numpy.zeros(3)
    sys.stdin.read()

oarlock.weights.save(arrays(), "cache")
"""
    text = watch(sys.executable, "-c", script, until="saving cache: ")
    assert "saving cache: " in text
    assert left_on_screen(text) == ""


def test_names_cannot_steer_a_terminal():
    model = parse('(float[1] "x@@@") => (float[1] "y@@@") { ["n@@@"] "y@@@" = Relu("x@@@") }')
    Path("model.onnx").write_bytes(model.replace(b"@@@", b"\x1b\xc2\x9b"))
    for command in ("inspect", "profile", "compare", "bench --runs 1", "run", "inspect --dot"):
        result = run_cli(*command.split(), "model.onnx", status=int(command == "run"))
        text = result.stdout + result.stderr
        assert "x\\x1b\\x9b" in text
        assert not {"\x1b", "\x9b"} & set(text)
