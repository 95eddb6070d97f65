"""Measurements that need a fresh process: memory and threads belong to all of one."""

import json
import pickle
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

from bench.engines import ENGINES, Arrays, Session
from tools.paths import ROOT

Figures = dict[str, float]
Probe = Callable[[Callable[[], Session], Arrays], Figures]

REPEATS = 3
SESSIONS = 100


def status(field: str) -> int:
    # Not getrusage: its peak survives exec, and so includes the parent's memory.
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))


def load(open_session: Callable[[], Session], feeds: Arrays) -> Figures:
    resident_kib, start = status("VmRSS"), time.perf_counter()
    session = open_session()
    opened = time.perf_counter()
    session.run(feeds)
    answered = time.perf_counter()
    session.run(feeds)  # An engine may lay out its arena only once it has seen a run.
    peak_kib = status("VmHWM")
    return {
        "open_ms": 1e3 * (opened - start),
        "first_answer_ms": 1e3 * (answered - start),
        "peak_mb": peak_kib * 1024 / 1e6,
        "growth_mb": (peak_kib - resident_kib) * 1024 / 1e6,
    }


def many_sessions(open_session: Callable[[], Session], feeds: Arrays) -> Figures:
    before = status("Threads")
    sessions, started = [], []
    for _ in range(SESSIONS):
        sessions.append(open_session())
        sessions[-1].run(feeds)
        started.append(status("Threads") - before)
    return {"one": started[0], "all": started[-1]}


def measure(probe: Probe, engine: str, model: Path | bytes, feeds: Arrays, threads: int) -> Figures:
    """The median of each of the probe's figures, over a few fresh processes."""
    request = pickle.dumps((probe, engine, model, feeds, threads))
    command = [sys.executable, "-m", "bench.probe"]
    runs = [
        json.loads(subprocess.check_output(command, input=request, cwd=ROOT))
        for _ in range(REPEATS)
    ]
    return {figure: statistics.median(run[figure] for run in runs) for figure in runs[0]}


def _serve() -> None:
    probe, engine, model, feeds, threads = pickle.load(sys.stdin.buffer)
    import_module(engine)  # Importing counts towards peak memory, but not towards any time.
    print(json.dumps(probe(lambda: ENGINES[engine](model, threads), feeds)))


if __name__ == "__main__":
    _serve()
